package client

import (
	"errors"
	"fmt"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wire"
)

var (
	errLeaseEnded = fault.New(fault.LeaseLost, "the connection was lost or the receiver closed, so the message has gone back to its queue").
			WithRemedy("receive it again")
	errSettleUnknown = fmt.Errorf("%w: the connection was lost before the node confirmed the acknowledgement; "+
		"the message may be delivered again", ErrUnknown)
)

// A stream is a receiver's consumer at the node. It lasts as long as its link. The client's lock guards it.
type stream struct {
	receiver *Receiver
	link     *link
	id       uint64
	lease    time.Duration // 0 if deliveries need no acknowledgement
	ended    error         // why no more will come

	owed    int // credit that the node has not used
	handed  int // deliveries given to the application
	probing bool
	drains  int // probes answered

	// Asynchronous acknowledgements go one batch at a time. Those made meanwhile form the next batch, and notices
	// of holding wait with them, so that a fast consumer sends a few large frames.
	holds, acks              []uint64
	acking                   bool
	acksQueued, acksAnswered int
}

func (s *stream) sendHolds() {
	if len(s.holds) > 0 {
		s.link.conn.Send(&wire.Hold{Consumer: s.id, Tags: s.holds})
		s.holds = s.holds[:0]
	}
}

// hold tells the node that the application has a delivery.
func (s *stream) hold(tag uint64) {
	s.holds = append(s.holds, tag)
	if !s.acking || len(s.holds) == wire.MaxList {
		s.sendHolds()
	}
}

// release gives deliveries back without waiting for an answer.
func (s *stream) release(tags ...uint64) {
	if s.ended == nil {
		s.link.conn.Send(&wire.Settle{Consumer: s.id, Outcome: message.Release, Tags: tags})
	}
}

func (s *stream) ack(tag uint64) {
	if last := len(s.holds) - 1; last >= 0 && s.holds[last] == tag {
		s.holds = s.holds[:last]
	}
	s.acks = append(s.acks, tag)
	s.acksQueued++
	if !s.acking {
		s.sendAcks()
	}
}

func (s *stream) sendAcks() {
	c := s.receiver.client
	s.sendHolds()
	n := min(len(s.acks), wire.MaxList)
	s.acking = n > 0
	if !s.acking {
		return
	}
	id, tags := c.nextID(), s.acks[:n]
	s.acks = s.acks[n:]
	s.link.call(id, &wire.Settle{ID: id, Consumer: s.id, Tags: tags}, func(_ []byte, err error) {
		s.acksAnswered += n
		c.deferError(s.settleError(err))
		c.changed.broadcast()
		s.sendAcks()
	})
}

// settleError says what the node's answer to a Settle means for the application.
func (s *stream) settleError(err error) error {
	switch {
	case s.lease == 0:
		return nil // Nothing will be delivered again.
	case errors.Is(err, errLost):
		return errSettleUnknown
	case errors.Is(err, fault.Internal):
		return fmt.Errorf("%w: %w", ErrUnknown, err)
	}
	return err
}

// end notes that the node has let go of every delivery. Prefetched ones are dropped unless this is their only copy.
func (s *stream) end(cause error) {
	r := s.receiver
	s.ended = cause
	kept := r.buffer[:0]
	for _, d := range r.buffer {
		if d.stream.lease == 0 && !d.header.Spooled {
			kept = append(kept, d)
		} else if d.stream.lease == 0 {
			r.missed++
		}
	}
	clear(r.buffer[len(kept):])
	r.buffer = kept
	r.changed.broadcast()
}

// delivered takes in a Deliver frame. The deliveries keep payload.
func (c *Client) delivered(l *link, payload []byte, batch *message.Batch) error {
	id, err := wire.DecodeDeliver(payload, batch)
	if err != nil {
		return err
	}
	now := time.Now()
	deliveries := make([]Delivery, len(batch.Deliveries))
	for i := range deliveries {
		d := &deliveries[i]
		if d.decode(c, "", &batch.Deliveries[i].Entry) != nil {
			return wire.Malformed(wire.TypeDeliver)
		}
		d.tag, d.arrived = batch.Deliveries[i].Tag, now
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	s := l.streams[id]
	if s == nil || s.ended != nil {
		return nil
	}
	r := s.receiver
	for i := range deliveries {
		d := &deliveries[i]
		d.stream, d.Queue = s, r.request.Queue
		r.buffer = append(r.buffer, d)
	}
	s.owed = max(s.owed-len(deliveries), 0)
	r.arrivals += len(deliveries)
	r.missed += batch.Missed
	if batch.Drained {
		s.probing = false
		s.drains++
	}
	r.changed.broadcast()
	return nil
}
