package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wire"
)

// keepFrameBytes is the largest buffer that a slot keeps for its next request.
const keepFrameBytes = 4 << 10

// A window holds the numbered requests from the oldest unanswered one on, so that they can be sent again.
// Requests are counted from 0 for the client's life; the node knows request i as number i-base+1 of source.
type window struct {
	slots        []slot // request i lies at i modulo the length
	oldest, next uint64
	bytes        int // of the unanswered frames
	source       message.Source
	base         uint64
}

type slot struct {
	frame   []byte   // empty once answered
	pending *Pending // nil for a one-way put
	resent  bool
}

func (w *window) at(i uint64) *slot { return &w.slots[i%uint64(len(w.slots))] }
func (w *window) empty() bool       { return w.oldest == w.next }
func (w *window) full() bool {
	return w.next-w.oldest == uint64(len(w.slots)) || w.bytes >= wire.MaxWindowBytes
}

func (w *window) resend(conn *wire.Conn) {
	for i := w.oldest; i < w.next; i++ {
		if s := w.at(i); len(s.frame) > 0 {
			s.resent = true
			conn.Queue(s.frame)
		}
	}
}

// A Pending is a put that awaits its confirmation.
type Pending struct {
	client *Client
	result
	id     string // if it is not the one that source and number imply
	source message.Source
	number uint64
}

// Wait returns the message's id once it is confirmed. If ctx ends first the error is ErrUnknown too, but the put goes
// on, and Wait may be called again.
func (p *Pending) Wait(ctx context.Context) (id string, err error) {
	p.client.mu.Lock()
	err = p.client.await(ctx, &p.result)
	done := p.done
	p.client.mu.Unlock()
	switch {
	case !done:
		return "", fmt.Errorf("%w: the node has not yet confirmed, and still may: %w", ErrUnknown, err)
	case err != nil:
		return "", err
	case p.id != "":
		return p.id, nil
	}
	return p.source.ID(p.number), nil
}

// Ready reports whether Wait would return at once.
func (p *Pending) Ready() bool {
	p.client.mu.Lock()
	defer p.client.mu.Unlock()
	return p.done
}

// submit waits for room, numbers a request and sends it. encode runs with the client locked, and may write over buf.
func (c *Client) submit(ctx context.Context, p *Pending, encode func(buf []byte, n uint64) ([]byte, error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	w := &c.window
	l, err := c.connected(ctx)
	for err == nil && w.full() {
		err = c.wait(ctx, &c.changed)
		if err == nil {
			l, err = c.connected(ctx)
		}
	}
	if err != nil {
		return err
	}
	s, n := w.at(w.next), w.next-w.base+1
	frame, err := encode(s.frame, n)
	if err != nil {
		return err
	}
	if p != nil {
		p.client, p.source, p.number = c, w.source, n
	}
	s.frame, s.pending = frame, p
	w.next++
	w.bytes += len(frame)
	l.conn.Queue(frame)
	return nil
}

// confirm applies the node's answer to a numbered request. c is locked.
func (c *Client) confirm(a wire.Answer) {
	w := &c.window
	i := w.base + a.ID - 1
	if i < w.oldest || i >= w.next || len(w.at(i).frame) == 0 {
		return
	}
	// A unit that is out of service cannot look up whether it had stored a request the first time.
	if errors.Is(a.Err, fault.Internal) || errors.Is(a.Err, fault.Closed) || w.at(i).resent && errors.Is(a.Err, fault.Damaged) {
		a.Err = fmt.Errorf("%w: %w", ErrUnknown, a.Err)
	}
	c.finish(w.at(i), string(a.Result), a.Err)
	for !w.empty() && len(w.at(w.oldest).frame) == 0 {
		w.oldest++
	}
	c.changed.broadcast()
}

func (c *Client) finish(s *slot, id string, err error) {
	if s.pending != nil {
		s.pending.id = id
		s.pending.set(err)
	} else {
		c.deferError(err)
	}
	c.window.bytes -= len(s.frame)
	*s = slot{frame: s.frame[:0]}
	if cap(s.frame) > keepFrameBytes {
		s.frame = nil
	}
}

// deferError keeps a failure that has no caller waiting, for Flush.
func (c *Client) deferError(err error) {
	if c.deferred == nil {
		c.deferred = err
	}
}

// abandon gives up the unanswered requests, and starts to number afresh. c is locked and has no link.
func (c *Client) abandon(cause error) {
	w := &c.window
	if !w.empty() {
		// The cause is only quoted: ErrUnreachable would promise that nothing was stored.
		err := fmt.Errorf("%w: %s did not confirm, and may or may not have stored it: %s; "+
			"a put with its own id is safe to repeat", ErrUnknown, c.node.Node, cause.Error())
		for ; !w.empty(); w.oldest++ {
			if s := w.at(w.oldest); len(s.frame) > 0 {
				c.finish(s, "", err)
			}
		}
	}
	w.source, w.base = message.NewSource(), w.next
	c.changed.broadcast()
}

// Flush waits until every earlier put and AckAsync has been answered. It returns the first failure of a Send or an
// AckAsync since the last Flush; a Pending reports its own.
func (c *Client) Flush(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	puts := c.window.next
	acks := map[*stream]int{}
	if c.link != nil {
		for _, s := range c.link.streams {
			acks[s] = s.acksQueued
		}
	}
	for {
		for s, queued := range acks {
			if s.acksAnswered >= queued {
				delete(acks, s)
			}
		}
		if c.window.oldest >= puts && len(acks) == 0 {
			break
		}
		if err := c.wait(ctx, &c.changed); err != nil {
			return fmt.Errorf("%w: the node has not yet confirmed everything, and still may: %w", ErrUnknown, err)
		}
	}
	err := c.deferred
	c.deferred = nil
	return err
}
