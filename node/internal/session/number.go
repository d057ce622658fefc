package session

import (
	"cmp"
	"errors"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/ranges"
	"github.com/postroad-mq/postroad/queue"
)

// A Number makes a request safe to send again after a lost connection: a repeat gets the first outcome and changes
// nothing. A producer numbers its requests from 1 and sends them in order. The zero Number turns this off.
type Number struct {
	Source message.Source
	N      uint64
}

// maxNumber keeps the ends of a mark's ranges from overflowing.
const maxNumber uint64 = 1 << 62

// keepTransientMarks is shorter than for marks on disk, because it bounds what crashed producers leave in memory.
const keepTransientMarks = 24 * time.Hour

// A mark is the numbers of a producer's recent requests that one unit has applied. It is a set and not just the last
// number, because a refused request must not pass for an applied one when it is sent again.
type mark struct {
	notes   queue.NoteWriter
	name    string
	applied ranges.Set
}

func (s *Session) markName(source message.Source) string {
	return string(source) + s.user
}

func (s *Session) mark(tx *queue.Tx, source message.Source, transient bool) mark {
	m := mark{notes: tx.Notes(transient), name: s.markName(source)}
	m.applied, _ = queue.ProducerTable.Get(m.notes, m.name)
	return m
}

func (m *mark) add(n int64, transient bool) {
	m.applied.Add(n, n+1)
	for m.applied[0].End < n-MaxUnconfirmed {
		m.applied = m.applied[1:]
	}
	keep := queue.KeepMarks
	if transient {
		keep = keepTransientMarks
	}
	queue.ProducerTable.SetFor(m.notes, m.name, m.applied, keep)
}

// apply runs change in the unit unless request n has been applied before. done gets the outcome.
func (s *Session) apply(n Number, u *queue.Unit, transient bool, change func(*queue.Tx) error, done func(error)) {
	if n.N > maxNumber {
		done(fault.New(fault.Invalid, "request number %d is past the limit of %d", n.N, maxNumber).
			WithRemedy("number requests from 1"))
		return
	}
	err := u.Update(func(tx *queue.Tx) error {
		if n.N == 0 {
			return change(tx)
		}
		m, number := s.mark(tx, n.Source, transient), int64(n.N)
		if m.applied.Has(number) {
			return nil
		}
		if number < m.applied.End() {
			return fault.New(fault.Conflict, "the request was refused just before the connection was lost, and later ones have been stored since").
				WithRemedy("send it again")
		}
		if err := change(tx); err != nil {
			return err
		}
		m.add(number, transient)
		return nil
	}, done)
	if err != nil {
		done(err)
	}
}

// refuse fails a request that reached no unit, unless it is the repeat of one that was applied. The file, the leases
// or the upload that it needed may be gone by now.
func (s *Session) refuse(n Number, refusal error, done func(error)) {
	if n.N == 0 {
		s.refuseIfCurrent(refusal, done)
		return
	}
	for _, u := range s.service.units.All() {
		err := u.Update(func(tx *queue.Tx) error {
			if s.mark(tx, n.Source, false).applied.Has(int64(n.N)) || s.mark(tx, n.Source, true).applied.Has(int64(n.N)) {
				return nil
			}
			return fault.NotFound
		}, done)
		if err == nil {
			return
		}
		// It cannot be known here. A unit may stay out of service for long, and so does not hide a mistake in the request.
		mistake := errors.Is(refusal, fault.NotFound) || errors.Is(refusal, fault.Denied) || errors.Is(refusal, fault.TooLarge)
		if code := fault.CodeOf(err); code == fault.Closed || code == fault.Damaged && !mistake {
			refusal = err
		}
	}
	s.refuseIfCurrent(refusal, done)
}

// refuseIfCurrent holds a refusal back until it is known that no other replica had taken over when it was decided.
func (s *Session) refuseIfCurrent(refusal error, done func(error)) {
	for _, u := range s.service.units.All() {
		if u.AskReplicas(func(err error) { done(cmp.Or(err, refusal)) }) {
			return
		}
	}
	done(refusal)
}

// Forget drops what the node remembers about a producer that has had every answer and will not return.
func (s *Session) Forget(source message.Source) {
	for _, u := range s.service.units.All() {
		u.UpdateIfOpen(func(tx *queue.Tx) { // otherwise it lapses in time
			for _, transient := range []bool{false, true} {
				if m := s.mark(tx, source, transient); m.applied != nil {
					queue.ProducerTable.Delete(m.notes, m.name)
				}
			}
		})
	}
}
