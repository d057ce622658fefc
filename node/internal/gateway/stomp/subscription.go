package stomp

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/gateway"
	"github.com/postroad-mq/postroad/node/internal/session"
)

const (
	defaultPrefetch = 128
	maxPrefetch     = 4096
	maxIDBytes      = 256 // of a subscription or a transaction
)

type ackMode string

const (
	ackAuto       ackMode = "auto"
	ackCumulative ackMode = "client"
	ackIndividual ackMode = "client-individual"
)

// A subscription sends a client messages ahead of its need. Only the oldest that is not acknowledged counts as being at
// work, and so costs an attempt if the client fails. The others go back as they were.
type subscription struct {
	id          string
	number      int    // in ack headers; unlike id, it is never used again
	destination string // as the client wrote it
	implicit    bool   // the node has made it, for replies
	mode        ackMode
	consumer    session.Consumer
	lease       time.Duration // 0 if deliveries have no leases
	stop        func()        // returns once nothing more is sent

	mu         sync.Mutex // guards the rest
	progressed bool       // the client has settled a delivery
	pending    []sent     // not yet acknowledged, oldest first
	renewed    time.Time
}

// sent is a delivery that the client has.
type sent struct {
	tag     uint64
	id      string
	members int // 0 unless it is a group
}

func (c *connection) subscribe(f *frame) error {
	if earlier := c.subscriptions[f.get("destination")]; earlier != nil && earlier.implicit {
		c.cancel(earlier)
	}
	if c.version == v10 && f.get("id") == "" {
		f.add("id", f.get("destination"))
	}
	id, err := newID(f, "id")
	if err != nil {
		return err
	} else if c.subscriptions[id] != nil {
		return invalid("the subscription id %q is in use", id).
			WithRemedy("choose another, or unsubscribe first")
	}
	mode := cmp.Or(ackMode(f.get("ack")), ackAuto)
	if mode != ackAuto && mode != ackCumulative && mode != ackIndividual {
		return invalid("ack is %.40q", mode).WithRemedy("write auto, client or client-individual")
	}
	prefetch, err := prefetchOf(f)
	if err != nil {
		return err
	}
	reading, err := readingOf(f, c.clientID, c.Node.View().StrictNames)
	if err == nil {
		reading.Queue, err = c.resolveTemporary(reading.Queue)
	}
	if err != nil {
		return err
	}
	consumer, err := c.Session.Consume(reading)
	if err != nil {
		return err
	}

	c.lastNumber++
	ctx, stop := context.WithCancel(c.Ctx)
	stopped := make(chan struct{})
	s := &subscription{
		id: id, number: c.lastNumber, destination: f.get("destination"), mode: mode, consumer: consumer, lease: consumer.LeaseTime(),
		stop: func() { stop(); <-stopped },
	}
	c.subscriptions[id], c.byNumber[s.number] = s, s
	if topics, ok := consumer.(session.Subscription); ok && f.get("receipt") != "" {
		err = topics.Known(ctx)
	}
	c.answer(f)(err)
	// Messages follow the receipt, but the reader does not wait for either.
	answered := make(chan struct{})
	c.Expect(func(error) error { close(answered); return nil })(nil)
	c.Go(func() error {
		defer close(stopped)
		select {
		case <-answered:
		case <-ctx.Done():
			return nil
		}
		consumer.Grant(prefetch)
		return c.deliver(ctx, s)
	})
	return nil
}

func newID(f *frame, header string) (string, error) {
	id, err := f.need(header)
	if len(id) > maxIDBytes {
		return "", invalid("the %s of %s has %d bytes and the limit is %d", header, f.command, len(id), maxIDBytes).
			WithRemedy("shorten it")
	}
	return id, err
}

func (c *connection) unsubscribe(f *frame) error {
	id := f.get("id")
	s := c.subscriptions[id]
	if id == "" {
		s = c.subscriptionTo(f.get("destination"))
	}
	if s == nil {
		return fault.New(fault.NotFound, "no subscription has the id %.40q", id).
			WithRemedy("use the id of its SUBSCRIBE")
	}
	c.cancel(s)
	c.answer(f)(nil)
	return nil
}

func (c *connection) subscriptionTo(destination string) *subscription {
	for _, s := range c.subscriptions {
		if s.destination == destination {
			return s
		}
	}
	return nil
}

// cancel ends a subscription. Later receipts wait until its automatic acknowledgements are on disk.
func (c *connection) cancel(s *subscription) {
	s.stop()
	if s.progressed && len(s.pending) > 0 { // The client has done what it came for, and has not failed at the next.
		s.consumer.Settle(tagsOf(s.pending[:1]), message.Release, "", nil)
	}
	s.consumer.Settle(nil, message.Ack, "", c.answer(&frame{}))
	s.consumer.Close()
	delete(c.subscriptions, s.id)
	delete(c.byNumber, s.number)
}

func (c *connection) deliver(ctx context.Context, s *subscription) error {
	for ctx.Err() == nil {
		batch, err := s.consumer.Next(ctx)
		if err != nil && ctx.Err() != nil {
			break
		} else if err != nil {
			return err
		}
		c.NoteMissed(&batch)
		tags := make([]uint64, len(batch.Deliveries))
		for i, d := range batch.Deliveries {
			tags[i] = d.Tag
		}
		for i := range batch.Deliveries {
			if err := c.deliverOne(s, &batch.Deliveries[i]); err != nil {
				return err
			}
		}
		if err := c.Flush(); err != nil {
			return err
		}
		if s.mode == ackAuto {
			s.consumer.Settle(tags, message.Ack, "", nil)
			s.consumer.Grant(len(tags))
		}
	}
	return nil
}

// deliverOne writes a MESSAGE, or one for each member of a group.
func (c *connection) deliverOne(s *subscription, d *message.Delivery) error {
	var whole message.Header
	if err := d.Record.Decode(&whole); err != nil {
		return fmt.Errorf("read a message: %w", err)
	}
	index, renewed := 0, time.Now()
	err := gateway.Unpack(s.consumer, d, &whole, func(h *message.Header, body io.Reader) error {
		index++
		if index == 1 && s.mode != ackAuto {
			s.mu.Lock()
			s.pending = append(s.pending, sent{d.Tag, whole.ID, whole.Members})
			if len(s.pending) == 1 {
				s.consumer.Hold(d.Tag)
			}
			s.mu.Unlock()
		}
		f := frame{command: "MESSAGE", headers: make([]message.Field, 0, 16)}
		f.add("subscription", s.id)
		f.add("destination", s.destinationOf(h))
		if s.mode != ackAuto {
			f.add("ack", ackID(s.number, d.Tag, index))
		}
		if whole.Kind == message.Group {
			f.add("group-id", whole.ID)
			f.add("group-index", strconv.Itoa(index))
			f.add("group-count", strconv.Itoa(whole.Members))
		}
		describe(&f, h, &d.Entry)
		if whole.Spooled && s.lease > 0 {
			body = renewing{body, s, &renewed}
		}
		if c.websocket != nil {
			return c.sendAsOneMessage(f.appendHead(nil, c.version), body, h.Size, func() (bool, error) {
				if whole.Kind == message.Group {
					return false, nil
				}
				return gateway.IsSpooledText(s.consumer, d.Tag)
			})
		}
		return c.Write(func(out *bufio.Writer) error {
			return writeMessage(out, f.appendHead(out.AvailableBuffer(), c.version), body, h.Size)
		})
	})
	if errors.Is(err, fault.LeaseLost) { // The client was too slow to be sent it, and it has gone back.
		if s.mode != ackAuto {
			s.consumer.Grant(1)
		}
		return nil
	}
	return err
}

// destinationOf returns a MESSAGE's destination, in the style of the subscription's.
func (s *subscription) destinationOf(h *message.Header) string {
	pattern, topic := strings.CutPrefix(s.destination, session.TopicPrefix)
	switch {
	case !topic || gateway.Topic(pattern) == h.Topic:
		return s.destination
	case strings.Contains(pattern, "/"):
		return session.TopicPrefix + strings.ReplaceAll(h.Topic, ".", "/")
	}
	return session.TopicPrefix + h.Topic
}

func writeMessage(out *bufio.Writer, head []byte, body io.Reader, size int64) error {
	if _, err := out.Write(head); err != nil {
		return err
	}
	if _, err := io.CopyN(out, body, size); err != nil {
		return err
	}
	return out.WriteByte(0)
}

// renewing keeps leases alive for as long as a large body is moving.
type renewing struct {
	body io.Reader
	of   *subscription
	last *time.Time
}

func (r renewing) Read(p []byte) (int, error) {
	if time.Since(*r.last) > r.of.lease/4 {
		*r.last = time.Now()
		r.of.consumer.Extend()
	}
	return r.body.Read(p)
}
