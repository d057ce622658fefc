package stomp

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/session"
)

// An ack is an ACK or a NACK. It names a delivery by its tag or by the message's id.
type ack struct {
	of      *subscription // nil if that has ended
	outcome message.Outcome
	tag     uint64
	member  int
	id      string
}

var errNotPending = fault.New(fault.LeaseLost, "the message is not waiting for an acknowledgement on this connection").
	WithRemedy("acknowledge each once, before unsubscribing, and not with ack:auto")

func ackID(subscription int, tag uint64, member int) string {
	return strconv.Itoa(subscription) + "-" + strconv.FormatUint(tag, 10) + "-" + strconv.Itoa(member)
}

func parseAckID(id string) (subscription int, tag uint64, member int, ok bool) {
	parts := strings.SplitN(id, "-", 3)
	if len(parts) != 3 {
		return 0, 0, 0, false
	}
	var errs [3]error
	subscription, errs[0] = strconv.Atoi(parts[0])
	tag, errs[1] = strconv.ParseUint(parts[1], 10, 64)
	member, errs[2] = strconv.Atoi(parts[2])
	return subscription, tag, member, errors.Join(errs[:]...) == nil
}

func (c *connection) ackOf(f *frame) (a ack, err error) {
	if f.command == "NACK" {
		requeue, err := f.flag("requeue", true)
		if err != nil {
			return a, err
		}
		a.outcome = message.Reject
		if requeue {
			a.outcome = message.Nack
		}
	}
	if number, tag, member, ok := parseAckID(f.get("id")); ok && c.version == v12 && c.byNumber[number] != nil {
		a.of, a.tag, a.member = c.byNumber[number], tag, member
		return a, nil
	}
	a.id = cmp.Or(f.get("message-id"), f.get("id"))
	if a.id == "" {
		return a, invalid("%s names no message", f.command).WithRemedy("give the MESSAGE's ack header as id, or its message-id")
	}
	if id := f.get("subscription"); id != "" {
		a.of = c.subscriptions[id]
		return a, nil
	}
	for _, s := range c.subscriptions {
		if (a.of == nil || s.number < a.of.number) && s.has(&a) {
			a.of = s
		}
	}
	return a, nil
}

func (s *subscription) has(a *ack) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.pending, a.names)
}

// acknowledge lets a late acknowledgement pass unless it asks for a receipt. The message is delivered again anyway.
func (c *connection) acknowledge(f *frame) error {
	a, err := c.ackOf(f)
	if err != nil {
		return err
	}
	if f.get("transaction") != "" {
		return c.addToTransaction(f, session.OperationBytes, func(t *transaction) { t.acks = append(t.acks, a) })
	}
	tags, found := a.take()
	var done func(error)
	switch receipt := f.get("receipt") != ""; {
	case !found && receipt:
		return errNotPending
	case !found:
		return nil
	case receipt:
		done = c.answer(f)
	}
	a.of.consumer.Settle(tags, a.outcome, "", done)
	a.of.consumer.Grant(len(tags))
	return nil
}

// take removes the deliveries that a settles from the pending ones. A group is acknowledged by its last member, and
// returned by any.
func (a *ack) take() (tags []uint64, found bool) {
	s := a.of
	if s == nil {
		return nil, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	at := slices.IndexFunc(s.pending, a.names)
	if at < 0 {
		return nil, false
	}
	start, end := at, at+1
	if p := s.pending[at]; a.outcome == message.Ack && p.members > 0 && a.member != p.members && a.id != message.MemberID(p.id, p.members) {
		end = at
	}
	if s.mode == ackCumulative {
		start = 0
	}
	tags = tagsOf(s.pending[start:end])
	if start == 0 {
		s.pending = s.pending[end:]
	} else {
		s.pending = slices.Delete(s.pending, start, end)
	}
	// A client that is working through what it was sent keeps the rest, which it has had no time to look at.
	if s.lease > 0 && time.Since(s.renewed) > s.lease/8 {
		s.renewed = time.Now()
		s.consumer.Extend()
	}
	s.progressed = true
	if start == 0 && len(s.pending) > 0 {
		s.consumer.Hold(s.pending[0].tag)
	}
	return tags, true
}

func (a *ack) names(p sent) bool {
	if a.id == "" {
		return p.tag == a.tag
	}
	return p.members == 0 && p.id == a.id || p.members > 0 && p.id == message.GroupOf(a.id)
}

func tagsOf(deliveries []sent) []uint64 {
	tags := make([]uint64, len(deliveries))
	for i, d := range deliveries {
		tags[i] = d.tag
	}
	return tags
}
