package queue

import (
	"context"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/message"
)

// A Cursor is a place in each lane of a queue. The zero Cursor is the start.
type Cursor struct{ at [laneRanks]uint64 }

// Append appends the cursor's place in the persistent lanes. Transient ones start afresh with the unit.
func (c *Cursor) Append(b []byte) []byte {
	for rank := 0; rank < laneRanks; rank += 2 {
		b = binenc.AppendUint(b, c.at[rank])
	}
	return b
}

// ReadCursor reads what Append wrote.
func ReadCursor(in *binenc.Reader) (c Cursor) {
	for rank := 0; rank < laneRanks; rank += 2 {
		c.at[rank] = in.Uint()
	}
	return c
}

// End returns the cursor after everything that has been appended to q.
func (tx *ReadTx) End(q *Queue) (c Cursor) {
	for _, l := range q.lanes {
		c.at[l.rank()] = l.end
	}
	return c
}

// segmentWith is segmentFrom among the segments that have one of the terms. With no terms it takes any.
func (l *lane) segmentWith(terms []term, seq uint64) *segment {
	for seq = max(seq, l.head); seq < l.visible; {
		if len(terms) == 0 {
			return l.segmentFrom(seq)
		}
		if i := l.cacheIndex(seq); i < len(l.cached) && l.cached[i].first <= seq && l.cached[i].hasAny(terms) {
			return l.cached[i]
		}
		last := l.visible
		for _, t := range terms {
			for _, found := range l.area().keys(key(termPrefix, uint64(t), l.id), key(termPrefix, uint64(t), l.id, seq), 1) {
				last = min(last, keyNumber(found, 2))
			}
		}
		if s := l.segmentFrom(last); s != nil && s.first <= last {
			return s
		}
		seq = last + 1 // the index may outlive a segment
	}
	return nil
}

func (s *segment) hasAny(terms []term) bool {
	return slices.ContainsFunc(terms, func(t term) bool {
		_, found := slices.BinarySearch(s.terms, t)
		return found
	})
}

// walk visits the records after the cursor that match, by priority, with h decoded. The cursor passes a record when
// visit returns true. walk reports whether it came to the end.
func (q *Queue) walk(c *Cursor, selector message.Selector, stop int, h *message.Header, visit func(ref) bool) bool {
	terms := selectorTerms(selector)
	for i := 0; i < len(q.lanes); i++ { // visit may add a lane
		l := q.lanes[i]
		for at := &c.at[l.rank()]; *at < l.visible; {
			if q.unit.loads > stop {
				return false
			}
			s := l.segmentWith(terms, *at)
			if s == nil {
				*at = l.visible
				break
			}
			for *at = max(*at, s.first); *at < s.end(); *at++ {
				r := ref{s, *at}
				if r.slot().done {
					continue
				}
				r.header(h)
				if selector.Matches(h) && !visit(r) {
					return false
				}
			}
		}
	}
	return true
}

// Stored is a message in its lane, as Browse shows it. It is valid only during the visit, except for Entry.
type Stored struct {
	message.Entry
	Header message.Header
	Leased bool
	Bound  bool          // it may have reached the next node
	DueIn  time.Duration // what is left of its delay or its wait for a retry
	ref    ref
}

// Browse visits the unexpired messages after the cursor that match, by priority, and moves the cursor past each for
// which visit returns true. It stops early rather than hold the lock for long, and reports whether it came to the end.
func (tx *ReadTx) Browse(q *Queue, c *Cursor, selector message.Selector, visit func(*Stored) bool) bool {
	u := tx.unit
	var m Stored
	stop := u.loadLimit()
	u.browsing++
	defer func() { u.browsing-- }()
	return q.walk(c, selector, stop, &m.Header, func(r ref) bool {
		l, sl := r.seg.lane, r.slot()
		if sl.expired(u.now) {
			return true
		}
		m.Entry, m.ref, m.Leased, m.DueIn = r.entry(), r, l.leases.get(r.seq) != nil, max(sl.due, u.now).sub(u.now)
		m.Bound = l.flow != nil && r.seq < l.flow.reach
		return visit(&m)
	})
}

// Remove takes a message that Browse is showing out of its queue, even if it is leased.
func (tx *Tx) Remove(m *Stored) {
	if m.ref.slot().done {
		return
	}
	l := m.ref.seg.lane
	l.finish(m.ref)
	if l.flow != nil {
		l.flow.removed = tx.unit.commits
	}
}

// Sweep offers take the matching messages that q holds now, except leased ones, over as many commits as it needs.
// Each one that take accepts is removed in the same commit as whatever take did with it. An error ends the sweep.
// It returns how many messages were removed, once that is synced.
func (q *Queue) Sweep(ctx context.Context, selector message.Selector, take func(*Tx, *Stored) (bool, error)) (int64, error) {
	var cursor, end Cursor
	var removed int64
	err := q.unit.View(func(tx *ReadTx) { end = tx.End(q) })
	if err == nil {
		err = q.unit.Sync(ctx)
	}
	for finished := false; !finished && err == nil; {
		var failed error
		err = q.unit.UpdateWait(ctx, func(tx *Tx) error {
			finished = tx.Browse(q, &cursor, selector, func(m *Stored) (taken bool) {
				if tx.Full() {
					return false
				}
				if m.Leased || m.ref.seq >= end.at[m.ref.seg.lane.rank()] {
					return true
				}
				taken, failed = take(tx, m)
				if taken {
					tx.Remove(m)
					removed += m.Header.Count()
				}
				return failed == nil
			})
			return nil
		})
		if err == nil {
			err = failed
		}
	}
	return removed, err
}
