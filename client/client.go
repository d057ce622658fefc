package client

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/internal/wire"
)

const (
	defaultReconnect = 30 * time.Second
	defaultWindow    = 2048
	closeTimeout     = 5 * time.Second
)

var (
	errClientClosed = fault.New(fault.Closed, "the client is closed").WithRemedy("dial again")
	// errLost ends the requests of a connection. Each caller turns it into a new attempt, or into what it means.
	errLost = errors.New("the connection was lost")
)

// A Client is one connection to a node, restored whenever it is lost. Share one within a program.
type Client struct {
	target    wire.Target
	reconnect time.Duration

	ctx     context.Context // ends with Close
	stop    context.CancelFunc
	workers sync.WaitGroup
	wanted  wake.Signal // asks for a new round of attempts, after one has failed

	// mu guards what follows, and the state of every link, receiver, delivery and pending put.
	mu       sync.Mutex
	link     *link // nil while disconnected
	node     wire.Welcome
	closed   bool
	failures int       // rounds of attempts that have failed
	failure  error     // of the last one
	changed  condition // of the link, or by an answer to a numbered request or an asynchronous acknowledgement
	lastID   uint64    // of a request; never used twice, so that one from an earlier link names nothing
	window   window
	deferred error // the first failure for Flush to report
	checkers map[string]chan *Delivery
}

// Dial connects to the first node that answers among addresses, a list such as "a:7401,b:7401". An empty list means
// 127.0.0.1:7401. Each is tried once, and if none answers the error is ErrUnreachable. ctx governs only the dialling.
func Dial(ctx context.Context, addresses string, o Options) (*Client, error) {
	if o.Window < 0 || o.Window > wire.MaxWindow {
		return nil, fault.New(fault.Invalid, "a window of %d puts is not possible", o.Window).
			WithRemedy("use 1 to %d", wire.MaxWindow)
	}
	c := &Client{
		target:    wire.Target{Addresses: addresses, User: o.User, Password: o.Password, CAFile: o.CAFile, TLS: o.TLS},
		reconnect: cmp.Or(o.Reconnect, defaultReconnect),
		wanted:    wake.New(),
		window:    window{slots: make([]slot, cmp.Or(o.Window, defaultWindow))},
		checkers:  map[string]chan *Delivery{},
	}
	conn, node, err := wire.Dial(ctx, c.target, nil)
	if err != nil {
		return nil, err
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	first := c.attach(conn, node)
	c.workers.Go(func() {
		for l := first; l != nil; l = c.redial() {
			c.detach(l, c.read(l))
		}
	})
	return c, nil
}

// Node returns the name of the node that the client is, or last was, connected to.
func (c *Client) Node() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.node.Node
}

// MaxMessageSize returns that node's limit on a byte message.
func (c *Client) MaxMessageSize() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.node.MaxMessageSize
}

// Close waits up to five seconds for what Flush waits for, reports the same failures, and hangs up.
// Unacknowledged messages go back to their queues. Calling it twice is safe.
func (c *Client) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	err := c.Flush(ctx)

	c.mu.Lock()
	if l := c.link; l != nil && !c.closed {
		c.closed = true
		for _, s := range l.streams {
			s.sendHolds()
		}
		if c.window.empty() {
			l.conn.Send(&wire.Bye{})
			for c.link != nil && c.wait(ctx, &c.changed) == nil { // for the node to hang up
			}
		}
	}
	c.closed = true
	c.changed.broadcast()
	c.mu.Unlock()

	c.stop()
	c.workers.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.abandon(errClientClosed)
	return err
}

// A condition is like sync.Cond on the client's lock, except that a context can end the wait.
type condition struct{ c chan struct{} }

func (s *condition) broadcast() {
	if s.c != nil {
		close(s.c)
		s.c = nil
	}
}

// wait unlocks c until the next broadcast of s, or the end of ctx.
func (c *Client) wait(ctx context.Context, s *condition) error {
	if s.c == nil {
		s.c = make(chan struct{})
	}
	fired := s.c
	c.mu.Unlock()
	defer c.mu.Lock()
	select {
	case <-fired:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
