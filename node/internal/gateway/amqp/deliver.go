package amqp

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/gateway"
	"github.com/postroad-mq/postroad/node/internal/gateway/amqp/codec"
)

// errSettled ends the sending of a group that the client has already given back.
var errSettled = errors.New("the delivery is settled")

// deliver writes a message, or each member of a group.
func (l *sender) deliver(d *delivery) error {
	stored := message.Delivery{Tag: d.tag, Entry: d.entry}
	var whole message.Header
	if err := stored.Record.Decode(&whole); err != nil {
		return fmt.Errorf("read a message: %w", err)
	}
	if !d.begin(&whole) {
		d.settle(message.Release, "", nil)
		return nil
	}
	m := outgoing{from: l.consumer, tag: d.tag, entry: &stored.Entry, whole: &whole, node: l.session.conn.Node.View().Self.Name}
	err := gateway.Unpack(l.consumer, &stored, &whole, func(h *message.Header, body io.Reader) error {
		m.header, m.body = h, body
		m.index++
		encoded, size, err := m.encode()
		if err != nil {
			return err
		}
		if l.maxBytes != 0 && uint64(size) > l.maxBytes {
			return fault.New(fault.TooLarge, "message %s has %d bytes, and the link takes at most %d", h.ID, size, l.maxBytes).
				WithRemedy("raise the client's max-message-size")
		}
		return l.transfer(d, encoded, size)
	})
	if errors.Is(err, errSettled) {
		return nil
	} else if errors.Is(err, fault.LeaseLost) { // It has left its queue, or its body cannot be read now.
		d.forget()
		return nil
	}
	return err
}

// transfer writes one AMQP message, in as many frames as it needs.
func (l *sender) transfer(d *delivery, encoded io.Reader, size int64) error {
	s := l.session
	if err := l.awaitCredit(); err != nil {
		return err
	}
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-l.ctx.Done():
		return l.ctx.Err()
	}
	t := codec.Transfer{Handle: l.handle, Settled: l.presettled}
	for first := true; first || size > 0; first = false {
		n := int(min(size, int64(s.conn.maxFrame-codec.MaxTransferBytes)))
		l.scratch = slices.Grow(l.scratch[:0], n)[:n]
		if _, err := io.ReadFull(encoded, l.scratch); err != nil {
			if !first { // The client has a part of the message, so the link cannot go on.
				return fault.New(fault.Internal, "a message was cut short: %v", err).WithRemedy("attach again")
			}
			return fmt.Errorf("read a message's body: %w", err)
		}
		size -= int64(n)
		t.More = size > 0
		if err := l.writeTransfer(d, &t, first, l.scratch); err != nil {
			return err
		}
	}
	return nil
}

func (l *sender) awaitCredit() error {
	for {
		l.session.mu.Lock()
		credit := l.credit
		l.session.mu.Unlock()
		if credit > 0 {
			return nil
		}
		// A drain that the last message has completed must be answered before the client gives more.
		err := l.session.send(func(out *bufio.Writer) error {
			return l.session.writeFlow(out, func(flow *codec.Flow) bool {
				complete := l.draining && l.credit == 0
				l.draining = l.draining && !complete
				return complete && l.describeLocked(flow, true)
			})
		})
		if err != nil {
			return err
		}
		select {
		case <-l.credited:
		case <-l.ctx.Done():
			return l.ctx.Err()
		}
	}
}

// writeTransfer writes one frame, once the session's window allows that.
func (l *sender) writeTransfer(d *delivery, t *codec.Transfer, first bool, payload []byte) error {
	s := l.session
	for l.ctx.Err() == nil {
		var admitted, settled bool
		err := s.conn.Write(func(out *bufio.Writer) error {
			admitted, settled = l.admitFrame(d, t, first)
			if !admitted {
				return out.Flush()
			}
			if _, err := out.Write(codec.AppendFrame(out.AvailableBuffer(), codec.FrameAMQP, s.channel, *t, len(payload))); err != nil {
				return err
			}
			_, err := out.Write(payload)
			return err
		})
		if err != nil || admitted {
			return err
		} else if settled {
			return errSettled
		}
		select {
		case <-s.windowOpened:
		case <-l.ctx.Done():
		}
	}
	return l.ctx.Err()
}

// admitFrame counts a frame that is about to be written, and gives a first one its delivery id.
func (l *sender) admitFrame(d *delivery, t *codec.Transfer, first bool) (admitted, settled bool) {
	s := l.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if first && d.settled || s.remoteWindow == 0 {
		return false, first && d.settled
	}
	s.remoteWindow--
	s.nextOutgoing++
	if first {
		t.DeliveryID, d.sent = s.nextDelivery, true
		s.nextDelivery++
		l.count++
		l.credit -= min(l.credit, 1) // The client may just have taken it back, and must allow for what is on its way.
		if !l.presettled {
			s.unsettled[t.DeliveryID] = d
		}
	}
	return true, false
}
