package client

import (
	"context"
	"io"
	"iter"
	"time"
)

type Client struct{}
type held struct{}

// Dial connects to the first that answers of the comma-separated addresses ("" is 127.0.0.1:7401). It tries each once.
func Dial(ctx context.Context, addresses string, o Options) (*Client, error) { panic("pending") }

// Node returns the name of the node last connected to.
func (c *Client) Node() string { panic("pending") }

// MaxMessageSize returns the node's limit on a byte message.
func (c *Client) MaxMessageSize() int64 { panic("pending") }

// Close waits a few seconds at most for outstanding confirmations, and hangs up.
func (c *Client) Close() error { panic("pending") }

// Put stores a message or publication, and returns its id once confirmed.
func (c *Client) Put(ctx context.Context, m Message) (string, error) { panic("pending") }

// PutAsync blocks only while the window is full or a large body is sent. Keep the results in a FIFO for input order.
func (c *Client) PutAsync(ctx context.Context, m Message) (*Pending, error) { panic("pending") }

// Send is a one-way put. Flush reports a refusal.
func (c *Client) Send(ctx context.Context, m Message) error { panic("pending") }

// Flush waits for all earlier puts and AckAsync calls, and returns the first failure of a Send or an AckAsync.
func (c *Client) Flush(ctx context.Context) error { panic("pending") }

type Pending struct{}

func (p *Pending) Wait(ctx context.Context) (id string, err error) { panic("pending") }

// Ready reports whether Wait would return at once.
func (p *Pending) Ready() bool { panic("pending") }

// A Group collects members for Message.Group, in a temporary file if they are many. The zero value is ready.
type Group struct{}

// Add takes m's Body or File, FileName, Name, Type, Key, CorrelationID and Headers.
func (g *Group) Add(m Message) error { panic("pending") }
func (g *Group) Len() int            { panic("pending") }
func (g *Group) Close() error        { panic("pending") }

// MemberID returns the id of a group's nth member, counted from 1.
func MemberID(group string, n int) string { panic("pending") }

// Request puts m and waits for the reply in the queue m.ReplyTo, which must be on this node. A byte reply comes
// back acknowledged; a file or group must be read and then acknowledged. A second Ack is harmless.
func (c *Client) Request(ctx context.Context, m Message) (*Delivery, error) { panic("pending") }

// Commit applies a transaction, and returns the ids of its puts.
func (c *Client) Commit(ctx context.Context, t Transaction) ([]string, error) { panic("pending") }

func (c *Client) Prepare(ctx context.Context, m Message) (string, error)  { panic("pending") }
func (c *Client) Decide(ctx context.Context, id string, d Decision) error { panic("pending") }
func (c *Client) AnswerChecks(ctx context.Context, producer string, check func(context.Context, *Delivery) Decision) error {
	panic("pending")
}

type Receiver struct{}

func (c *Client) Receiver(ctx context.Context, queue string, o ReceiveOptions) (*Receiver, error) {
	panic("pending")
}

// Receive waits for a message. If ctx ends first it returns ctx.Err(). ctx does not govern the delivery afterwards.
func (r *Receiver) Receive(ctx context.Context) (*Delivery, error) { panic("pending") }

// TryReceive returns ErrNoMessage if the node has nothing to deliver now.
func (r *Receiver) TryReceive(ctx context.Context) (*Delivery, error) { panic("pending") }

// Buffered returns how many prefetched messages are waiting.
func (r *Receiver) Buffered() int { panic("pending") }

// Handle runs handler for each message and keeps its lease alive. nil acknowledges, an error nacks.
func (r *Receiver) Handle(ctx context.Context, handler func(context.Context, *Delivery) error) error {
	panic("pending")
}
func (r *Receiver) Close() error { panic("pending") }

type Subscription struct{ *Receiver }

func FromNew() Start             { panic("pending") }
func FromRetained() Start        { panic("pending") }
func FromFirst() Start           { panic("pending") }
func FromTime(t time.Time) Start { panic("pending") }

func (c *Client) Subscribe(ctx context.Context, patterns []string, o SubscribeOptions) (*Subscription, error) {
	panic("pending")
}

// Known waits until every broker in reach knows the patterns.
func (s *Subscription) Known(ctx context.Context) error { panic("pending") }
func (s *Subscription) Add(ctx context.Context, from Start, patterns ...string) error {
	panic("pending")
}
func (s *Subscription) Remove(ctx context.Context, patterns ...string) error { panic("pending") }

// Missed returns how many publications retention has removed unread, in all.
func (s *Subscription) Missed() int64 { panic("pending") }

// IsGroup reports whether d is a whole group, to be read with Members.
func (d *Delivery) IsGroup() bool { panic("pending") }

// Ack and the others are harmless for peeks and plain subscribers; call one anyway, to let go of a large body.
func (d *Delivery) Ack(ctx context.Context) error                   { panic("pending") }
func (d *Delivery) AckAsync()                                       { panic("pending") }
func (d *Delivery) Nack(ctx context.Context, reason string) error   { panic("pending") }
func (d *Delivery) Reject(ctx context.Context, reason string) error { panic("pending") }

// Release returns the message at once, with no attempt counted.
func (d *Delivery) Release(ctx context.Context) error { panic("pending") }
func (d *Delivery) Extend() error                     { panic("pending") }

// KeepAlive extends the lease again and again, until the delivery is settled.
func (d *Delivery) KeepAlive() { panic("pending") }

// Open streams the content of bytes, a file or a member. The last Read fails with ErrDamaged if the hash differs.
// Reading extends the lease. If the connection is lost, Read fails with ErrLeaseLost: receive again and Resume.
func (d *Delivery) Open(ctx context.Context) (io.ReadCloser, error) { panic("pending") }

// Resume is Open for a caller that has the start of the content: it reads have to its end, and streams the rest.
func (d *Delivery) Resume(ctx context.Context, have io.Reader) (io.ReadCloser, error) {
	panic("pending")
}

// Members walks through a group. A member's file can be read until the next step. Settle the group, not a member.
func (d *Delivery) Members(ctx context.Context) iter.Seq2[*Delivery, error] { panic("pending") }

// Reply puts m to d.ReplyTo with the matching correlation id.
func (d *Delivery) Reply(ctx context.Context, m Message) (string, error) { panic("pending") }
