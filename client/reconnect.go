package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/wire"
)

const (
	firstBackoff = 10 * time.Millisecond
	maxBackoff   = 500 * time.Millisecond
)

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
		c.wanted.Notify()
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
	l := &link{conn: conn, calls: map[uint64]answerFunc{}, streams: map[uint64]*stream{}, results: map[uint64]*bytes.Buffer{}}
	c.link, c.node = l, node
	conn.Send(&wire.Producer{Source: string(c.window.source)})
	c.window.resend(conn)
	for producer := range c.checkers {
		conn.Send(&wire.Checks{ID: c.nextID(), Producer: producer})
	}
	c.changed.broadcast()
	return l
}

func sameNode(a, b wire.Welcome) bool { return a.Node == b.Node && a.Store == b.Store }

func (c *Client) detach(l *link, cause error) {
	l.conn.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.link, l.lost = nil, true
	if c.node.Replicated {
		c.target = c.target.Avoiding(l.conn)
	}
	for _, answer := range l.calls {
		answer(nil, errLost)
	}
	l.calls = nil
	if wire.IsRefusal(cause) && !errors.Is(cause, fault.Closed) {
		c.abandon(cause) // Sending the same frames again would be refused again.
	}
	c.changed.broadcast()
}

// redial returns the next link, or nil once the client is closed.
func (c *Client) redial() *link {
	for {
		l, err := c.dialUntilDeadline()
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

// dialUntilDeadline tries to connect until the reconnect window ends. While requests are in doubt only their node will do.
func (c *Client) dialUntilDeadline() (*link, error) {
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
