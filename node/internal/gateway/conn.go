// Package gateway is what the gateways have in common. A gateway translates one protocol into calls on a session.
// Those that read frames from a stream use a Conn, which has the goroutines, the limits on time and memory, and the
// outcomes of requests in order.
//
// Nothing is buffered for a client that does not read. Its writer blocks, and its messages stay in the store.
package gateway

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/node/internal/accept"
	"github.com/postroad-mq/postroad/node/internal/gateway/memory"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/session"
)

// Limits on time.
const (
	// GreetingTime is how long a connection may last without a session.
	GreetingTime = 30 * time.Second
	// FrameSilence is how long a client may pause within a frame.
	FrameSilence = time.Minute
	// StallTime is how long a client may leave its output unread.
	StallTime = 10 * time.Minute

	lingerTime  = time.Second // for a final refusal to be written and read
	bufferBytes = 16 << 10
)

// A Node is what a gateway needs of its node.
type Node struct {
	Sessions *session.Service
	View     func() *router.View // the current network file
	Memory   *memory.Budget
	Log      *slog.Logger
}

// Serving returns a function that has serve run each connection of a port. That returns once its context has ended
// and every connection is closed.
func (n Node) Serving(serve func(*Conn) error) func(context.Context, *accept.Port) {
	return func(ctx context.Context, port *accept.Port) {
		accept.Serve(ctx, port, func(ctx context.Context, raw net.Conn) error {
			return serve(n.NewConn(ctx, raw, raw.RemoteAddr().String(), accept.Refusal(raw)))
		})
	}
}

// A Conn is one client's connection. Only the function given to Run reads from it; any goroutine may write.
type Conn struct {
	Node    Node
	In      *Reader
	Memory  *memory.Account  // for the reading goroutine
	Session *session.Session // nil until Login
	Ctx     context.Context  // ends with the connection

	remote   string
	refusal  error // why it is not served at all, or nil
	raw      io.ReadWriteCloser
	end      context.CancelCauseFunc
	workers  sync.WaitGroup
	expected chan expectation
	warning  rate.Sometimes

	transactionBytes int // of all that are open; the reader's own

	greeting, silence, stall *time.Timer
	maxSilence               time.Duration // of the current read; 0 is no limit

	writing chan struct{} // the lock on out; unlike with a mutex, a wait for it can be given up
	out     *bufio.Writer // nil once nothing more may be written
}

// NewConn takes over raw. The caller must call Run, which only tells the client of refusal if that is not nil.
func (n Node) NewConn(ctx context.Context, raw io.ReadWriteCloser, remote string, refusal error) *Conn {
	c := &Conn{
		Node: n, remote: remote, refusal: refusal, raw: raw, maxSilence: FrameSilence,
		expected: make(chan expectation, maxExpected), writing: make(chan struct{}, 1),
		warning: rate.Sometimes{First: 10, Interval: 10 * time.Second},
	}
	c.Ctx, c.end = context.WithCancelCause(ctx)
	c.Memory = n.Memory.Open(func() { c.end(memory.ErrStalled) })
	c.In, c.out = NewReader(c.Ctx, timed{c}, c.Memory), bufio.NewWriterSize(timed{c}, bufferBytes)
	c.greeting, c.silence, c.stall = c.timer(errNoGreeting), c.timer(errSilent), c.timer(errStalled)
	c.greeting.Reset(GreetingTime)
	return c
}

var (
	errNoGreeting = fault.New(fault.Closed, "the client did not log in within %s", GreetingTime).
			WithRemedy("connect again")
	errSilent = fault.New(fault.Closed, "the client fell silent within a frame or missed its heartbeats").
			WithRemedy("connect again")
	errStalled = fault.New(fault.Closed, "the client has read nothing for %s", StallTime).
			WithRemedy("connect again")
)

// timer returns a stopped timer that ends the connection.
func (c *Conn) timer(cause error) *time.Timer {
	t := time.AfterFunc(time.Hour, func() { c.end(cause) })
	t.Stop()
	return t
}

// Run calls read, and returns the cause once that or a goroutine of the connection has failed and all have ended.
// If the cause is a refusal, writeRefusal tells the client.
func (c *Conn) Run(read func() error, writeRefusal func(out *bufio.Writer, refusal error) error) error {
	reading := make(chan struct{})
	c.Go(c.handleOutcomes)
	c.Go(func() error {
		defer close(reading)
		err := c.refusal
		if err == nil {
			err = read()
		}
		c.Wait() // A client that has closed its sending side is still owed its answers.
		c.end(err)
		return nil
	})
	<-c.Ctx.Done()
	cause := context.Cause(c.Ctx)

	defer time.AfterFunc(lingerTime, func() { c.raw.Close() }).Stop()
	_, refused := errors.AsType[fault.Code](cause)
	c.writing <- struct{}{}
	if c.out != nil {
		if refused {
			cause = errors.Join(cause, writeRefusal(c.out, cause))
		}
		c.out.Flush()
		c.out = nil
	}
	<-c.writing
	// Closing with input unread resets the connection, which can destroy what the client has yet to read.
	if half, ok := c.raw.(interface{ CloseWrite() error }); ok && !errors.Is(cause, context.Canceled) && half.CloseWrite() == nil {
		<-reading
		_, _ = io.Copy(io.Discard, c.raw) // it ends with the client's close, or with ours
	}
	c.raw.Close()
	c.workers.Wait()
	c.greeting.Stop()
	c.Memory.Close()
	if c.Session != nil {
		c.Session.Close()
	}
	return cause
}

// Go runs work, which must return once Ctx has ended. An error ends the connection.
func (c *Conn) Go(work func() error) {
	c.workers.Go(func() {
		if err := work(); err != nil {
			c.end(err)
		}
	})
}

// End ends the connection, unless that has happened.
func (c *Conn) End(cause error) { c.end(cause) }

// Beat sends a heartbeat frame from now on. It does so twice in each interval, since some clients allow no slack.
func (c *Conn) Beat(interval time.Duration, frame []byte) {
	c.Go(func() error {
		for ticks := time.Tick(interval / 2); ; {
			select {
			case <-ticks:
				if err := c.Send(frame); err != nil {
					return err
				}
			case <-c.Ctx.Done():
				return nil
			}
		}
	})
}

// Login opens the connection's session.
func (c *Conn) Login(user, password string) (err error) {
	c.Session, err = c.Node.Sessions.Open(c.Ctx, session.Login{User: user, Password: password, Remote: c.remote})
	if err == nil {
		c.greeting.Stop()
	}
	return err
}

// MaxBody returns the node's max_message_size.
func (c *Conn) MaxBody() int { return int(c.Node.Sessions.Info().MaxMessageSize) }

// GrowTransaction makes room for size more bytes in one of the client's open transactions, which share a limit.
func (c *Conn) GrowTransaction(size int) error {
	if err := c.Node.Sessions.CheckTransaction(c.transactionBytes + size); err != nil {
		return err
	}
	if err := c.Memory.Reserve(c.Ctx, size); err != nil {
		return err
	}
	c.transactionBytes += size
	return nil
}

// EndTransaction frees the room of a transaction that had grown to size bytes.
func (c *Conn) EndTransaction(size int) {
	c.transactionBytes -= size
	c.Memory.Release(size)
}

// ClearTemporary removes what the client has left in the private queue with this secret name.
func (c *Conn) ClearTemporary(name string) {
	if err := c.Session.ClearPrivate(name); err != nil {
		c.Warn("the messages of a temporary queue stay until they expire", err)
	}
}

// Warn logs what the protocol has no way to tell the client. A flood of warnings is thinned out.
func (c *Conn) Warn(what string, cause error) {
	c.warning.Do(func() { c.Node.Log.Warn(what, "remote", c.remote, "cause", cause) })
}

// Await waits for the first byte of a frame. With an idle time of 0 it waits for as long as the peer is there.
func (c *Conn) Await(idle time.Duration) error {
	if err := c.Ctx.Err(); err != nil {
		return err
	}
	c.In.endFrame()
	c.maxSilence = idle
	_, err := c.In.Peek(1)
	c.maxSilence = FrameSilence
	return err
}

// Write buffers whole frames. Write errors stick to out, so frames need only return others.
// After any error nothing more is written, because a frame may have been cut short.
func (c *Conn) Write(frames func(out *bufio.Writer) error) error {
	select {
	case c.writing <- struct{}{}:
		defer func() { <-c.writing }()
	case <-c.Ctx.Done():
		return net.ErrClosed
	}
	if c.out == nil || c.Ctx.Err() != nil {
		return net.ErrClosed
	}
	err := frames(c.out)
	if err == nil {
		_, err = c.out.Write(nil)
	}
	if err != nil {
		c.out = nil
		c.end(err)
	}
	return err
}

// Flush sends what is buffered.
func (c *Conn) Flush() error { return c.Write((*bufio.Writer).Flush) }

// Send writes one frame and flushes.
func (c *Conn) Send(frame []byte) error {
	return c.Write(func(out *bufio.Writer) error {
		if _, err := out.Write(frame); err != nil {
			return err
		}
		return out.Flush()
	})
}

// timed applies the limits on time to the raw connection.
type timed struct{ *Conn }

func (t timed) Read(p []byte) (int, error) {
	if t.maxSilence > 0 {
		t.silence.Reset(t.maxSilence)
		defer t.silence.Stop()
	}
	n, err := t.Memory.Read(t.raw, p)
	if t.Ctx.Err() != nil {
		return 0, net.ErrClosed
	}
	return n, err
}

func (t timed) Write(p []byte) (int, error) {
	t.stall.Reset(StallTime)
	defer t.stall.Stop()
	return t.raw.Write(p)
}
