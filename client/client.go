package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wire"
)

const (
	defaultReconnect = 30 * time.Second
	defaultWindow    = 2048
	firstBackoff     = 10 * time.Millisecond
	maxBackoff       = 500 * time.Millisecond
	closeTimeout     = 5 * time.Second
)

var (
	errClientClosed = fault.New(fault.Closed, "the client is closed; dial again")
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
	wanted  chan struct{} // asks for a new round of attempts, after one has failed

	// mu guards what follows, and the state of every link, receiver, delivery and pending put.
	mu       sync.Mutex
	link     *link // nil while disconnected
	node     wire.Welcome
	closed   bool
	failures int    // rounds of attempts that have failed
	failure  error  // of the last one
	changed  signal // of the link, or by an answer to a numbered request or an asynchronous acknowledgement
	lastID   uint64 // of a request; never used twice, so that one from an earlier link names nothing
	window   window
	deferred error // the first failure for Flush to report
	checkers map[string]chan *Delivery
}

// Dial connects to the first node that answers among addresses, a list such as "a:7401,b:7401". An empty list means
// 127.0.0.1:7401. Each is tried once, and if none answers the error is ErrUnreachable. ctx governs only the dialling.
func Dial(ctx context.Context, addresses string, o Options) (*Client, error) {
	if o.Window < 0 || o.Window > wire.MaxWindow {
		return nil, fault.New(fault.Invalid, "a window of %d puts is not possible; use 1 to %d", o.Window, wire.MaxWindow)
	}
	c := &Client{
		target:    wire.Target{Addresses: addresses, User: o.User, Password: o.Password, CAFile: o.CAFile, TLS: o.TLS},
		reconnect: cmp.Or(o.Reconnect, defaultReconnect),
		wanted:    make(chan struct{}, 1),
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
	c.changed.fire()
	c.mu.Unlock()

	c.stop()
	c.workers.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.abandon(errClientClosed)
	return err
}

// A signal wakes the goroutines that wait for a change under the client's lock. It costs nothing while none does.
type signal struct{ c chan struct{} }

func (s *signal) fire() {
	if s.c != nil {
		close(s.c)
		s.c = nil
	}
}

// wait unlocks c until s fires or ctx ends.
func (c *Client) wait(ctx context.Context, s *signal) error {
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

// connected returns the link, waiting for at most one round of attempts. c is locked.
func (c *Client) connected(ctx context.Context) (*link, error) {
	for failures := c.failures; ; {
		switch {
		case c.closed:
			return nil, errClientClosed
		case c.link != nil:
			return c.link, nil
		case c.failures != failures:
			return nil, c.failure
		}
		select {
		case c.wanted <- struct{}{}:
		default:
		}
		if err := c.wait(ctx, &c.changed); err != nil {
			return nil, fmt.Errorf("%w: the connection to %s was lost and is not yet restored: %w",
				ErrUnreachable, c.node.Node, err)
		}
	}
}

// attach puts a new connection to use, and sends again what the last one left unanswered.
func (c *Client) attach(conn *wire.Conn, node wire.Welcome) *link {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !sameNode(node, c.node) {
		c.abandon(fmt.Errorf("%s has been started with other data", node.Node))
	}
	l := &link{conn: conn, calls: map[uint64]answerFunc{}, streams: map[uint64]*stream{}}
	c.link, c.node = l, node
	conn.Send(&wire.Producer{Source: string(c.window.source)})
	c.window.resend(conn)
	for producer := range c.checkers {
		conn.Send(&wire.Checks{ID: c.nextID(), Producer: producer})
	}
	c.changed.fire()
	return l
}

func sameNode(a, b wire.Welcome) bool { return a.Node == b.Node && a.Store == b.Store }

func (c *Client) detach(l *link, cause error) {
	l.conn.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.link, l.lost = nil, true
	for _, answer := range l.calls {
		answer(nil, errLost)
	}
	l.calls = nil
	if wire.IsRefusal(cause) && !errors.Is(cause, fault.Closed) {
		c.abandon(cause) // Sending the same frames again would be refused again.
	}
	c.changed.fire()
}

// redial returns the next link, or nil once the client is closed.
func (c *Client) redial() *link {
	for {
		l, err := c.round()
		if err == nil {
			return l
		}
		c.mu.Lock()
		c.failures, c.failure = c.failures+1, err
		c.abandon(err)
		select {
		case <-c.wanted: // Whoever asked is answered by this failure.
		default:
		}
		var again <-chan time.Time
		if len(c.checkers) > 0 { // They make no calls that would ask for a connection.
			again = time.After(time.Second)
		}
		c.mu.Unlock()
		select {
		case <-c.wanted:
		case <-again:
		case <-c.ctx.Done():
			return nil
		}
	}
}

// round tries to connect until the reconnect window ends. While requests are in doubt only their node will do.
func (c *Client) round() (*link, error) {
	deadline := time.Now().Add(c.reconnect)
	for backoff := firstBackoff; ; backoff = min(2*backoff, maxBackoff) {
		c.mu.Lock()
		closed, inDoubt, last := c.closed, !c.window.empty(), c.node
		c.mu.Unlock()
		if closed {
			return nil, errClientClosed
		}
		select {
		case <-time.After(min(backoff/2+rand.N(backoff/2), max(time.Until(deadline), firstBackoff))):
		case <-c.ctx.Done():
			return nil, errClientClosed
		}
		another := false
		conn, node, err := wire.Dial(c.ctx, c.target, func(node wire.Welcome) error {
			if inDoubt && node.Node != last.Node {
				another = true
				return fmt.Errorf("this is %s, and only %s knows what it has stored", node.Node, last.Node)
			}
			return nil
		})
		switch {
		case err == nil:
			return c.attach(conn, node), nil
		case errors.Is(err, fault.Login):
			return nil, err
		case time.Now().Before(deadline):
		case another: // Give up what is in doubt, so that the other node can take new work.
			c.mu.Lock()
			c.abandon(err)
			c.mu.Unlock()
		default:
			return nil, err
		}
	}
}

// A link is one connection, and the requests that end with it.
type link struct {
	conn    *wire.Conn
	lost    bool
	calls   map[uint64]answerFunc
	streams map[uint64]*stream
}

// An answerFunc runs once, with the client locked. It must copy what it keeps of result.
type answerFunc func(result []byte, err error)

func (c *Client) nextID() uint64 {
	c.lastID++
	return c.lastID
}

// call sends the request with the given id. The client is locked.
func (l *link) call(id uint64, request wire.Frame, answer answerFunc) {
	if l.lost {
		answer(nil, errLost)
		return
	}
	l.calls[id] = answer
	l.conn.Send(request)
}

// ask sends a request and waits for its outcome. c is locked.
func (c *Client) ask(ctx context.Context, l *link, id uint64, request wire.Frame) error {
	var reply result
	l.call(id, request, func(_ []byte, err error) { reply.set(err) })
	return c.await(ctx, &reply)
}

// A result is an outcome that is set once, under the client's lock.
type result struct {
	done  bool
	err   error
	ready signal
}

func (r *result) set(err error) {
	r.done, r.err = true, err
	r.ready.fire()
}

// await returns r's outcome, or ctx's error if that comes first. c is locked.
func (c *Client) await(ctx context.Context, r *result) error {
	for !r.done {
		if err := c.wait(ctx, &r.ready); err != nil && !r.done {
			return err
		}
	}
	return r.err
}

// read handles the node's frames until the connection ends.
func (c *Client) read(l *link) error {
	defer context.AfterFunc(c.ctx, func() { l.conn.Fail(errClientClosed) })()
	var batch message.Batch
	for {
		t, payload, err := l.conn.Read()
		if err != nil {
			return err
		}
		switch t {
		case wire.TypeConfirm, wire.TypeReply:
			err = c.answered(l, t, payload)
		case wire.TypeDeliver:
			err = c.delivered(l, bytes.Clone(payload), &batch)
		case wire.TypeCheck:
			err = c.asked(payload)
		case wire.TypeRefusal:
			err = wire.DecodeRefusal(payload)
		default:
			err = wire.Malformed(t)
		}
		if err != nil {
			return err
		}
	}
}

func (c *Client) answered(l *link, t wire.Type, payload []byte) error {
	a, err := wire.DecodeAnswer(payload)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if t == wire.TypeConfirm {
		c.confirm(a)
	} else if answer := l.calls[a.ID]; answer != nil {
		delete(l.calls, a.ID)
		answer(a.Result, a.Err)
	}
	return nil
}
