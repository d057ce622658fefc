package amqp

import (
	"slices"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/gateway/amqp/codec"
)

const (
	// maxCopyAttempts is how often a publication is sent to a subscriber that has no queue and keeps giving it back.
	maxCopyAttempts = 17
	// maxReleased is how many released messages a link remembers.
	maxReleased = 4096
)

// A delivery is a message that a sender has from its consumer, until it is settled. A group is one delivery, which the
// client gets as one AMQP message for each member. The fields after tag are guarded by the session's mu.
type delivery struct {
	sender *sender
	tag    uint64

	entry       message.Entry // kept after it is sent only if it has no lease, so that it can be sent again
	copyBytes   int           // reserved for that
	id          string
	unaccepted  int64 // of its AMQP messages
	sent        bool
	settled     bool
	transaction *transaction // the latest open one that has an outcome for it
}

// begin reports false if the delivery should go back to its queue, because the client has no credit for it.
func (d *delivery) begin(h *message.Header) bool {
	l := d.sender
	l.session.mu.Lock()
	defer l.session.mu.Unlock()
	d.id, d.unaccepted = h.ID, h.Count()
	l.inHand--
	if size := len(d.entry.Record); !l.leased && !l.presettled && (d.copyBytes > 0 || l.copies.TryReserve(size)) {
		d.copyBytes = size
	} else {
		d.entry = message.Entry{}
	}
	return l.credit > 0 || !l.leased
}

// forgetLocked reports false if the delivery was settled before.
func (d *delivery) forgetLocked() bool {
	if d.settled {
		return false
	}
	l, limited := d.sender, len(d.sender.deliveries) > maxUnsettled-maxAsked
	d.settled = true
	delete(l.deliveries, d.tag)
	if !l.stopped {
		l.copies.Release(d.copyBytes)
	}
	if limited {
		l.askLocked()
	}
	return true
}

// forget drops a delivery whose lease has been ended in some other way.
func (d *delivery) forget() {
	d.sender.session.mu.Lock()
	defer d.sender.session.mu.Unlock()
	d.forgetLocked()
}

// settle ends the delivery, unless that has been done. done may be nil.
func (d *delivery) settle(outcome message.Outcome, reason string, done func(error)) {
	l := d.sender
	l.session.mu.Lock()
	again := outcome != message.Ack && outcome != message.Reject && d.sendAgainLocked(outcome)
	ended := !again && d.forgetLocked()
	l.acknowledged = l.acknowledged || ended && l.leased && outcome == message.Ack
	l.session.mu.Unlock()
	if ended {
		l.consumer.Settle([]uint64{d.tag}, outcome, reason, done)
	} else if done != nil {
		done(nil)
	}
}

// sendAgainLocked queues the copy of a publication that has no lease, if it has kept one.
func (d *delivery) sendAgainLocked(outcome message.Outcome) bool {
	l, entry := d.sender, d.entry
	if outcome != message.Release {
		entry.Attempts = max(entry.Attempts, 1) + 1
	}
	if d.settled || d.copyBytes == 0 || l.stopped || entry.Attempts > maxCopyAttempts {
		return false
	}
	again := &delivery{sender: l, tag: d.tag, entry: entry, copyBytes: d.copyBytes}
	d.settled, l.deliveries[d.tag], l.returned = true, again, append(l.returned, again)
	l.askLocked()
	return true
}

// enlist keeps the delivery's consumer open until the transaction leaves it. It reports false for a repeat.
func (d *delivery) enlist(t *transaction) bool {
	l := d.sender
	l.session.mu.Lock()
	defer l.session.mu.Unlock()
	if d.transaction == nil {
		l.enlisted++
	}
	first := d.transaction != t
	d.transaction = t
	return first
}

func (d *delivery) leave(t *transaction) {
	l := d.sender
	l.session.mu.Lock()
	if d.transaction == t {
		d.transaction = nil
		l.enlisted--
	}
	l.session.mu.Unlock()
	l.closeIfUnused()
}

// acknowledge removes the messages of deliveries that are not yet settled.
func (l *sender) acknowledge(deliveries []*delivery) {
	tags := make([]uint64, 0, len(deliveries))
	l.session.mu.Lock()
	for _, d := range deliveries {
		if d.forgetLocked() {
			tags = append(tags, d.tag)
		}
	}
	l.acknowledged = l.acknowledged || l.leased && len(tags) > 0
	l.session.mu.Unlock()
	l.consumer.Settle(tags, message.Ack, "", nil)
}

// acceptances gathers a run of accepted deliveries of one link, so that its queue is locked once for all.
type acceptances struct{ run []*delivery }

func (a *acceptances) add(d *delivery) {
	if len(a.run) > 0 && a.run[0].sender != d.sender || len(a.run) == maxAsked {
		a.flush()
	}
	a.run = append(a.run, d)
}

func (a *acceptances) flush() {
	if len(a.run) > 0 {
		a.run[0].sender.acknowledge(a.run)
		a.run = slices.Delete(a.run, 0, len(a.run))
	}
}

// disposition takes the client's outcomes for a range of deliveries.
func (s *amqpSession) disposition(f *codec.Frame) error {
	theirs, err := codec.ReadDisposition(f.Fields)
	if err != nil || !theirs.Receiver {
		return err
	}
	outcome, reason, terminal := outcomeOf(theirs.State)
	if !terminal && !theirs.Settled {
		return nil
	}
	c := s.conn
	t := c.transactions[theirs.State.Transaction]
	if t == nil && theirs.State.Transaction != "" { // It has been rolled back, or was never declared.
		outcome = message.Retry
	}
	for _, id := range s.unsettledIn(theirs.First, theirs.Last) {
		planned := s.take(id, outcome)
		planned.reason = reason
		var done func(error)
		if !theirs.Settled { // The client waits for the node to settle first.
			done = c.answers.expect(answer{session: s, id: id, state: theirs.State})
		}
		switch {
		case t != nil:
			c.settleInTransaction(t, planned)
		case planned.final && planned.outcome == message.Ack && done == nil:
			c.accepted.add(planned.delivery)
		case planned.final:
			planned.delivery.settle(planned.outcome, reason, done)
			continue
		}
		if done != nil {
			done(nil)
		}
	}
	return nil
}

// outcomeOf reports false for a state that is no outcome. Settling with one counts as a failed attempt.
func outcomeOf(state codec.State) (_ message.Outcome, reason string, terminal bool) {
	switch state.Outcome {
	case codec.IsAccepted:
		return message.Ack, "", true
	case codec.IsRejected:
		if state.Error != nil {
			reason = state.Error.Condition + ": " + state.Error.Description
		}
		return message.Reject, reason[:min(len(reason), message.MaxTextBytes)], true
	case codec.IsReleased:
		return message.Release, "", true
	case codec.IsModified:
		if state.Failed || state.UndeliverableHere {
			return message.Nack, "", true
		}
		return message.Release, "", true
	}
	return message.Nack, "", false
}

// unsettledIn returns the ids in a range that may wrap around, in order. A wide range costs no more than a full one.
func (s *amqpSession) unsettledIn(first, last uint32) (ids []uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	span := last - first
	if uint64(span) < uint64(len(s.unsettled)) {
		for offset := range span + 1 {
			if s.unsettled[first+offset] != nil {
				ids = append(ids, first+offset)
			}
		}
		return ids
	}
	for id := range s.unsettled {
		if id-first <= span {
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, func(a, b uint32) int { return int(int64(a-first) - int64(b-first)) })
	return ids
}

// take removes an id from the unsettled ones, and returns what the client's outcome means for its delivery.
func (s *amqpSession) take(id uint32, outcome message.Outcome) plannedOutcome {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.unsettled[id]
	delete(s.unsettled, id)
	l := d.sender
	// Qpid JMS releases a message whose listener has thrown, which would bring it back for ever. In a transacted
	// session it releases only what it had fetched ahead.
	if outcome == message.Release && !s.transacted && !d.settled {
		if _, repeat := l.released[d.id]; repeat {
			outcome = message.Nack
		} else if len(l.released) == maxReleased {
			clear(l.released)
		}
		l.released[d.id] = struct{}{}
	}
	d.unaccepted--
	return plannedOutcome{delivery: d, outcome: outcome, final: outcome != message.Ack || d.unaccepted == 0}
}
