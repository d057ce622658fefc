// Package client is the Go library for applications that use a Postroad node.
//
// When Put returns nil, a persistent message is on the node's disk. A lost connection is restored by itself, and
// unconfirmed puts are sent again in order without being stored twice. Only if the same node cannot be reached in
// time is the outcome left open, as ErrUnknown.
//
// A received message is leased until it is acknowledged. If the lease or the connection ends first, the message is
// delivered again, so consumers must tolerate repeats.
//
// A Client and its receivers are safe for concurrent use.
package client

import (
	"crypto/tls"
	"errors"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wire"
)

// Errors to test for with errors.Is. The error that a call returns gives the cause and the remedy.
var (
	// ErrUnreachable means that no node answered. The call changed nothing.
	ErrUnreachable = wire.ErrUnreachable
	// ErrUnknown means that a change may or may not have been stored. A put with its own ID is safe to repeat.
	ErrUnknown = errors.New("outcome unknown")
	// ErrNoMessage is TryReceive's answer when nothing is available, and any receiver's once it has had its Limit.
	ErrNoMessage = errors.New("no message")
	// ErrChanged means that a file changed while it was being read. Nothing was put.
	ErrChanged = errors.New("source changed")

	ErrInvalid   error = fault.Invalid   // the request is malformed or past a limit
	ErrNotFound  error = fault.NotFound  // no such queue, node or message
	ErrTooLarge  error = fault.TooLarge  // the message can never fit
	ErrFull      error = fault.Full      // there is no room now
	ErrDenied    error = fault.Denied    // the user may not do this
	ErrLogin     error = fault.Login     // the user name or password is wrong or missing
	ErrConflict  error = fault.Conflict  // the request contradicts what is stored
	ErrLeaseLost error = fault.LeaseLost // the message is no longer held, and will be delivered again
	ErrClosed    error = fault.Closed    // the client or the receiver is closed
	ErrDamaged   error = fault.Damaged   // data failed its checksum
)

// Forever is the Options.Reconnect of a client that never gives up.
const Forever = message.MaxDuration

// Options tunes a Client. The zero value suits a node on the same machine.
type Options struct {
	User, Password string
	// CAFile names the network's ca.crt, and turns TLS on.
	CAFile string
	// TLS turns TLS on with the caller's own settings, instead of CAFile.
	TLS *tls.Config
	// Reconnect is how long a lost connection is tried again before waiting calls fail: 30 s if zero, and one
	// attempt if negative. A later call tries afresh. A worker that should outlast any outage uses Forever.
	Reconnect time.Duration
	// Window is how many puts may be unconfirmed at once: 2,048 if zero, and at most 8,192.
	Window int
}

// A Message is something to put. Set Queue or Topic, and at most one of Body, File and Group.
// No call retains the message or its body.
type Message struct {
	Queue string // "orders", or "orders@hq"
	Topic string // makes it a publication

	Body     []byte
	File     string // the path of a file to send
	FileName string // the file's name at the receiver, with forward slashes; by default the last part of File
	Group    *Group

	// ID is the producer's own id. The node confirms a repeat of it without storing it again.
	ID        string
	Priority  *int          // 0 to 9, as in new(9); 4 if nil
	TTL       time.Duration // lifetime, counted from the put; no end if zero
	Delay     time.Duration // earliest delivery
	Retries   *int          // deliveries allowed after the first; the queue's limit if nil
	Transient bool          // kept in memory only

	Name, Type, Key string
	Headers         map[string]string
	Producer        string // producer group
	CorrelationID   string
	ReplyTo         string // the queue for replies, which may be a PrivateQueue; or /topic/NAME
	Receipt         string // the queue to which each queue that the message reaches reports

	// Progress is called on the putting goroutine while a large body is sent. The first call says where it resumes.
	Progress func(sent, total int64)

	senderID string // the id that AMQP receivers see
}

// A Delivery is a received message: bytes, a file, a group, or one member of a group.
type Delivery struct {
	ID     string
	Origin string // the node that took the put
	Queue  string // the queue it was received from; empty for a subscription
	Topic  string

	// Body is the content of a byte message. Read a file with Open, and a group with Members.
	Body []byte
	Size int64

	Priority  int
	Transient bool
	PutAt     time.Time // by the origin's clock
	TTL       time.Duration
	Attempts  int // 1 at the first delivery

	Name, Type, Key string
	Headers         map[string]string
	Producer        string
	CorrelationID   string
	ReplyTo         string
	SenderID        string // the id that an AMQP client gave it, or the correlation id of a Request

	File  *FileInfo   // set for a file
	Group *GroupInfo  // set for a group and for its members
	Dead  *DeadLetter // set for a dead letter

	held
}

// FileInfo describes a received file.
type FileInfo struct {
	Name       string // a relative path with forward slashes and no ".." parts
	ModTime    time.Time
	Executable bool
	BLAKE3     string // in hex; empty for a member, which its group's hash covers
}

// GroupInfo places a delivery in its group.
type GroupInfo struct {
	ID    string
	Index int // counted from 1; 0 for the group as a whole
	Count int
}

// DeadLetter says why a message was given up, and where it was going.
type DeadLetter struct {
	Reason, Queue string
}

// ReceiveOptions tunes a receiver of a queue.
type ReceiveOptions struct {
	// Prefetch is how many messages are fetched ahead: 64 if zero, and at most 32,768.
	// With 1, a message is fetched only when it is asked for.
	Prefetch int
	// Limit, if positive, is how many messages the receiver hands out in all. It fetches no more than that.
	// A message that is cut off while its content is read does not count.
	Limit int
	// Peek reads copies and leaves the messages in the queue.
	Peek bool
	// Only messages that match all of these, where set, are received.
	ID, Key, Name, CorrelationID string
	// Where is a selector that they must match too, such as "region = 'north' AND amount > 100".
	Where string
}

// SubscribeOptions tunes a subscription.
type SubscribeOptions struct {
	// Prefetch and Limit are as in ReceiveOptions.
	Prefetch, Limit int
	// Consumer names a durable consumer group, whose members share the messages and must acknowledge them.
	Consumer string
	// Retries is the consumer group's retry limit; the node's default if nil.
	Retries *int
	// From is where a new subscription starts.
	From Start
	// Where is as in ReceiveOptions. A consumer group keeps the selector with which it was made.
	Where string
}

// Start is where a new subscription begins. The zero value is FromNew().
type Start struct {
	from message.From
	at   time.Time
}

// A Decision answers the node's question about an undecided two-phase put.
type Decision uint8

const (
	Undecided Decision = iota // ask again later
	Commit
	Rollback
)

// A Transaction is puts and acknowledgements that commit together. All must lie in one unit, and there may be 256.
type Transaction struct {
	Puts []Message
	Acks []*Delivery
}
