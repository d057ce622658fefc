package client

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wire"
)

// maxWaitingChecks bounds the questions that wait for a checker. The node asks again about those that are dropped.
const maxWaitingChecks = 1024

// Commit applies a transaction whole or not at all, and returns the ids of its puts. Errors are as for Put.
// After ErrLeaseLost its messages will be delivered again; after another refusal they are still held.
func (c *Client) Commit(ctx context.Context, t Transaction) (ids []string, err error) {
	if n := len(t.Puts) + len(t.Acks); n > wire.MaxTransaction {
		return nil, fault.New(fault.Invalid, "the transaction has %d puts and acknowledgements and the limit is %d",
			n, wire.MaxTransaction).WithRemedy("split it, or put a group")
	}
	frame := wire.Commit{Puts: make([]wire.Put, len(t.Puts))}
	for _, d := range t.Acks {
		if d.client != c || d.stream == nil || d.stream.lease == 0 {
			return nil, fault.New(fault.Invalid, "message %q is not leased to this client", d.ID).
				WithRemedy("acknowledge only whole messages that it received from a queue or a consumer group")
		}
		frame.Acks = append(frame.Acks, wire.Lease{Consumer: d.stream.id, Tag: d.tag})
	}

	source := message.NewSource()
	var uploads []*upload
	var uploaded []*wire.Put
	room := int64(wire.MaxFrameBytes / 2)
	for i := range t.Puts {
		var h message.Header
		large, body, err := t.Puts[i].load(&h, min(room, message.MaxInline))
		if err != nil {
			return nil, err
		}
		h.OwnID = h.ID != ""
		if !h.OwnID {
			h.ID = source.ID(uint64(i + 1))
		}
		ids = append(ids, h.ID)
		put := &frame.Puts[i]
		put.To = t.Puts[i].Queue
		if large != nil {
			large.header.ID, large.header.OwnID, large.token = h.ID, h.OwnID, rand.Text() // The same file may be in it twice.
			uploads, uploaded = append(uploads, large), append(uploaded, put)
		} else {
			put.Record, err = message.Encode(&h, body)
			if err != nil {
				return nil, err
			}
		}
		room -= int64(len(body))
	}

	err = c.withUploads(ctx, uploads, func() (err error) {
		for i, u := range uploads {
			uploaded[i].Upload = u.id
			uploaded[i].Record, err = message.Encode(&u.header, nil)
			if err != nil {
				return err
			}
		}
		return c.change(ctx, &frame, &frame.N)
	})
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, d := range t.Acks {
		d.markSettled()
	}
	return ids, nil
}

// change sends a numbered request, whose number is at n, and waits for the outcome.
func (c *Client) change(ctx context.Context, request wire.Frame, n *uint64) error {
	p := new(Pending)
	err := c.submit(ctx, p, func(_ []byte, number uint64) ([]byte, error) {
		*n = number
		frame := wire.Encode(request)
		if len(frame) > wire.MaxFrameBytes {
			return nil, fault.New(fault.Invalid, "the request takes %d bytes and the limit is %d",
				len(frame), wire.MaxFrameBytes).WithRemedy("split it, or shorten its headers")
		}
		return frame, nil
	})
	if err == nil {
		_, err = p.Wait(ctx)
	}
	return err
}

// Prepare stores a message without delivering it, until Decide is called with the id. m.Producer must be set.
// If the decision does not come, the node asks that producer group about it: see AnswerChecks.
func (c *Client) Prepare(ctx context.Context, m Message) (id string, err error) {
	p := new(Pending)
	if err := c.put(ctx, wire.TypePrepare, &m, p); err != nil {
		return "", err
	}
	return p.Wait(ctx)
}

// Decide commits or rolls back a prepared message. Undecided changes nothing.
func (c *Client) Decide(ctx context.Context, id string, d Decision) error {
	switch d {
	case Undecided:
		return nil
	case Commit, Rollback:
		frame := wire.Decide{Message: id, Commit: d == Commit}
		return c.change(ctx, &frame, &frame.N)
	}
	return fault.New(fault.Invalid, "decision %d does not exist", d).WithRemedy("use Commit or Rollback")
}

// AnswerChecks makes the client a member of a producer group until it is closed, and returns at once. check is then
// called, one message at a time, about the group's prepared messages that have stayed undecided. It gets their
// header, and their body if that is bytes of at most 256 KiB. Its context ends when the client closes, and
// Close waits for it.
func (c *Client) AnswerChecks(ctx context.Context, producer string, check func(context.Context, *Delivery) Decision) error {
	if producer == "" || len(producer) > message.MaxTextBytes {
		return fault.New(fault.Invalid, "a producer group's name must have 1 to %d bytes", message.MaxTextBytes)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.checkers[producer] != nil {
		return fault.New(fault.Conflict, "this client already answers for producer group %q", producer).
			WithRemedy("call AnswerChecks once")
	}
	questions := make(chan *Delivery, maxWaitingChecks)
	c.checkers[producer] = questions
	l, err := c.connected(ctx)
	if err == nil {
		id := c.nextID()
		err = c.ask(ctx, l, id, &wire.Checks{ID: id, Producer: producer})
	}
	if c.closed {
		err = errClientClosed
	}
	if err != nil && !errors.Is(err, errLost) { // The next connection makes the offer again.
		delete(c.checkers, producer)
		return err
	}
	c.workers.Go(func() {
		for {
			select {
			case d := <-questions:
				// Either someone else has decided, or the node will ask again.
				_ = c.Decide(c.ctx, d.ID, check(c.ctx, d))
			case <-c.ctx.Done():
				return
			}
		}
	})
	return nil
}

func (c *Client) asked(payload []byte) error {
	var check wire.Check
	if err := wire.Decode(payload, &check); err != nil {
		return err
	}
	in := binenc.NewReader(bytes.Clone(check.Entry))
	entry := message.ReadEntry(&in)
	d := new(Delivery)
	if in.Err() != nil || d.decode(c, entry.For, &entry) != nil {
		return wire.Malformed(wire.TypeCheck)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case c.checkers[d.Producer] <- d:
	default:
	}
	return nil
}
