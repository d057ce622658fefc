package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wire"
)

// held is the library's part of a Delivery.
type held struct {
	client  *Client
	stream  *stream // nil for a group's member, and for the subject of a check
	tag     uint64
	header  bodyHeader
	inline  []byte
	member  *member
	age     time.Duration // when it arrived
	arrived time.Time
	last    bool // its receiver closes once it is settled

	// Guarded by the client's lock.
	settled   bool
	uncounted bool
	keeper    *time.Timer
}

// bodyHeader is what reading a body needs of its header.
type bodyHeader struct {
	Kind    message.Kind
	Spooled bool
	record  message.Record
}

func (d *Delivery) decode(c *Client, queue string, e *message.Entry) error {
	var h message.Header
	if err := e.Record.Decode(&h); err != nil {
		return err
	}
	d.describe(&h)
	d.Queue, d.Attempts = queue, e.Attempts
	d.client, d.age, d.inline = c, e.Age, e.Record.Body()
	d.header = bodyHeader{Kind: h.Kind, Spooled: h.Spooled, record: e.Record}
	if h.Kind == message.Bytes && !h.Spooled {
		d.Body = d.inline
	}
	if e.Dead != "" {
		d.Dead = &DeadLetter{Reason: e.Dead, Queue: e.For}
	}
	return nil
}

func (d *Delivery) describe(h *message.Header) {
	d.ID, d.Origin, d.Topic, d.Size = h.ID, h.Origin, h.Topic, h.Size
	d.Priority, d.Transient, d.PutAt, d.TTL = int(h.Priority), h.Transient, h.PutAt, h.TTL
	d.Name, d.Type, d.Key, d.Producer = h.Name, h.Type, h.Key, h.Producer
	d.CorrelationID, d.ReplyTo, d.SenderID = h.CorrelationID, h.ReplyTo, h.SenderID
	if len(h.Fields) > 0 {
		d.Headers = make(map[string]string, len(h.Fields))
		for _, f := range h.Fields {
			d.Headers[f.Name] = f.Value
		}
	}
	switch h.Kind {
	case message.Group:
		d.Group = &GroupInfo{ID: h.ID, Count: h.Members}
	case message.File:
		d.File = &FileInfo{Name: h.Path, ModTime: h.ModTime, Executable: h.Executable}
		if h.Hash != (message.Hash{}) {
			d.File.BLAKE3 = h.Hash.String()
		}
	}
}

// IsGroup reports whether d is a whole group, to be read with Members.
func (d *Delivery) IsGroup() bool { return d.header.Kind == message.Group }

// Ack removes the message, and returns once that is on the node's disk. ErrLeaseLost means that the message will be
// delivered again, and ErrUnknown that it may be.
//
// Only the first settling of a delivery counts, and later ones return nil. For a peek or a plain subscriber, each way
// of settling just lets go of a large body.
func (d *Delivery) Ack(ctx context.Context) error { return d.settle(ctx, message.Ack, "") }

// Nack counts a failed attempt. The message is retried after the queue's delay, or becomes a dead letter with the
// given reason if it has no retries left. A reason is cut to 1,024 bytes.
func (d *Delivery) Nack(ctx context.Context, reason string) error {
	return d.settle(ctx, message.Nack, reason)
}

// Reject makes the message a dead letter at once.
func (d *Delivery) Reject(ctx context.Context, reason string) error {
	return d.settle(ctx, message.Reject, reason)
}

// Release returns the message at once, with no attempt counted.
func (d *Delivery) Release(ctx context.Context) error { return d.settle(ctx, message.Release, "") }

func (d *Delivery) errNoLease() error {
	return fault.New(fault.Invalid, "message %q has no lease of its own", d.ID).
		WithRemedy("for a member, settle its group")
}

// claim settles d on this side, and reports whether the node must be told. The client is locked.
func (d *Delivery) claim() (tell bool, err error) {
	s := d.stream
	switch {
	case s == nil:
		return false, d.errNoLease()
	case d.settled:
		return false, nil
	}
	d.markSettled()
	if s.lease == 0 {
		return d.header.Spooled && s.ended == nil, nil
	}
	if s.ended != nil {
		return false, errLeaseEnded
	}
	return true, nil
}

func (d *Delivery) markSettled() {
	d.settled = true
	if d.keeper != nil {
		d.keeper.Stop()
	}
	if d.last && !d.client.closed {
		// Close waits for the lock, and so comes after the frame that settles d.
		d.client.workers.Go(func() { d.stream.receiver.Close() })
	}
}

func (d *Delivery) settle(ctx context.Context, outcome message.Outcome, reason string) error {
	c := d.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if tell, err := d.claim(); !tell {
		return err
	}
	if len(reason) > wire.MaxReasonBytes {
		reason = strings.ToValidUTF8(reason[:wire.MaxReasonBytes], "")
	}
	s, id := d.stream, c.nextID()
	s.sendHolds()
	err := c.ask(ctx, s.link, id,
		&wire.Settle{ID: id, Consumer: s.id, Outcome: outcome, Reason: reason, Tags: []uint64{d.tag}})
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return fmt.Errorf("%w: the node has not yet confirmed, and still may: %w", ErrUnknown, err)
	}
	return s.settleError(err)
}

// AckAsync is Ack without the wait. Acknowledgements are sent in batches, and the client's Flush and Close wait for
// them and report the first failure.
func (d *Delivery) AckAsync() {
	d.client.mu.Lock()
	defer d.client.mu.Unlock()
	tell, err := d.claim()
	if tell {
		d.stream.ack(d.tag)
	}
	d.client.deferError(err)
}

// Extend starts the lease afresh. It does not wait for the node, so a lease that has already timed out is reported
// only when the delivery is settled.
func (d *Delivery) Extend() error {
	d.client.mu.Lock()
	defer d.client.mu.Unlock()
	return d.extend()
}

func (d *Delivery) extend() error {
	switch s := d.stream; {
	case s == nil:
		return d.errNoLease()
	case s.lease == 0 || d.settled:
	case s.ended != nil:
		return errLeaseEnded
	default:
		s.hold(d.tag)
		s.sendHolds()
	}
	return nil
}

// KeepAlive extends the lease again and again, until the delivery is settled or its receiver closes.
func (d *Delivery) KeepAlive() {
	c := d.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if d.stream == nil || d.stream.lease == 0 || d.settled || d.keeper != nil {
		return
	}
	every := d.stream.lease / 3
	d.keeper = time.AfterFunc(every, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !d.settled && d.extend() == nil {
			d.keeper.Reset(every)
		}
	})
}
