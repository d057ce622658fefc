package custodian

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/postroad-mq/postroad/internal/custody"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

// A stream runs the protocol for one stream of copies. Its methods do nothing with a unit that has failed.
type stream struct {
	*Parts
	unit    *queue.Unit
	id      uint64
	to      plan.Address
	machine *custody.Stream

	way           string // as the links last showed it
	resent        int64  // since the last event
	releasedBelow int64
	ended         bool
}

func openStream(parts *Parts, tx *queue.ReadTx, id uint64) *stream {
	copies := queue.CopiesOf(tx, id)
	to, _ := plan.ParseAddress(copies.To) // custody is only ever on for an address
	return &stream{
		Parts: parts, unit: tx.Unit(), id: id, to: to,
		machine: custody.NewStream(copies.Record(tx), 1+rand.Int64N(1<<60)),
	}
}

// tend releases the copies whose time is up, sends a probe if one is due, and ends a stream that has no copies.
// It returns how long it is until the next probe.
func (s *stream) tend() (next time.Duration, err error) {
	s.machine.Keep = s.Router.View().CustodyOf(s.to).Keep
	if err := s.releaseKept(); err != nil {
		return 0, err
	}
	way, up := s.Links.Way(s.to.Node)
	if way != s.way {
		s.way = way
		s.machine.Hurry()
	}
	next = longestRest
	err = s.unit.Update(func(tx *queue.Tx) error {
		copies, known := queue.CopiesOf(tx.ReadTx, s.id), s.Destinations.supportOf(s.to.Node) == supported
		switch {
		case copies.Count(tx.ReadTx) == 0:
			if probe, wanted := s.machine.LastProbe(copies.End); wanted && known {
				copies.SendProbe(tx, s.sendQueue(tx, copies), probe)
			}
			copies.Delete(tx)
			s.ended = true
		case !known:
			s.Destinations.waitFor(s.to.Node)
		case up:
			next = s.machine.ProbeIn(tx.Now(), copies.End)
			if next == 0 {
				copies.SendProbe(tx, s.sendQueue(tx, copies), s.machine.NextProbe(tx.Now(), copies.End))
			}
		}
		return nil
	}, nil)
	return next, err
}

// sendQueue returns where the stream's messages wait for the current route.
func (s *stream) sendQueue(tx *queue.Tx, copies queue.Copies) *queue.Queue {
	return tx.Queue(s.Links.Routes().QueueFor(s.to, copies.Cluster))
}

// releaseKept removes the confirmed copies that have been kept for long enough, or whose room is needed. A destination
// of an earlier release will never confirm any, so its copies all go.
func (s *stream) releaseKept() error {
	var below int64
	var crowded bool
	err := s.unit.View(func(tx *queue.ReadTx) {
		below, crowded = s.machine.ReleasableBelow(tx.Now(), s.machine.Keep), tx.KeptCopiesMustGiveWay()
	})
	if s.Destinations.supportOf(s.to.Node) == unsupported {
		below = math.MaxInt64
	} else if err != nil || below == s.releasedBelow && !crowded {
		return err
	}
	s.releasedBelow = below
	return queue.WalkCopies(s.unit, s.id, 0, func(tx *queue.Tx, _ queue.Copies, m *queue.Stored) bool {
		release := m.Header.Custody.Number < below || m.Confirmed && tx.KeptCopiesMustGiveWay()
		if release {
			tx.Remove(m)
		}
		return release
	})
}

// hear acts on a report. One that cannot be read is passed over, as the next probe asks again.
func (s *stream) hear(r report) error {
	if r.Role != message.CustodyAnswer {
		return s.settle(r)
	}
	answer, err := custody.ReadAnswer(r.body)
	if err == nil && s.machine.Hear(answer) {
		return s.review()
	}
	return nil
}

// settle removes the copy of a message that has ended on its way. One that was refused becomes a dead letter here.
func (s *stream) settle(r report) error {
	return queue.WalkCopies(s.unit, s.id, r.Number, func(tx *queue.Tx, copies queue.Copies, m *queue.Stored) bool {
		switch {
		case m.Header.Custody.Number != r.Number:
		case r.Role == message.CustodyRefused:
			copies.DeadLetter(tx, m, string(r.body))
		default:
			tx.Remove(m)
		}
		return false
	})
}

// review has the protocol judge the copies after an answer, and does as it says.
func (s *stream) review() error {
	s.machine.Keep = s.Router.View().CustodyOf(s.to).Keep
	err := queue.WalkCopies(s.unit, s.id, s.machine.Floor, func(tx *queue.Tx, copies queue.Copies, m *queue.Stored) bool {
		switch s.machine.Judge(m.Header.Custody.Number, int64(len(m.Record))) {
		case custody.Stop:
			return false
		case custody.Release:
			tx.Remove(m)
		case custody.Resend:
			tx.Append(s.sendQueue(tx, copies), &m.Entry, &m.Header)
		case custody.GiveUp:
			copies.DeadLetter(tx, m, fmt.Sprintf("it was sent to %s %d times, and a node on the way dropped it each time; "+
				"look at the dead letters of the relays", s.to, 1+custody.MaxResends))
		}
		return true
	})
	if err != nil {
		return err
	}
	return s.unit.Update(func(tx *queue.Tx) error {
		resent := s.machine.Reviewed(tx.Now())
		queue.CopiesOf(tx.ReadTx, s.id).SetRecord(tx, s.machine.Record)
		s.resent += resent
		if resent == 0 && s.resent > 0 {
			s.Events.Record(event.Event{Kind: event.Resent, Queue: s.to.String(),
				Text: fmt.Sprintf("custody sent %d again, which %s did not have", s.resent, s.to)})
			s.resent = 0
		}
		return nil
	}, nil)
}
