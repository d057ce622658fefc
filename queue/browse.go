package queue

import (
	"context"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
)

// Stored is a message in its lane, as Browse shows it. It is valid only during the visit, except for Entry.
type Stored struct {
	message.Entry
	Header    message.Header
	Leased    bool
	Bound     bool          // it may have reached the next node
	Confirmed bool          // it is a copy in custody, and has arrived
	DueIn     time.Duration // what is left of its delay or its wait for a retry
	ref       ref
}

// Browse visits the unexpired messages after the cursor that match, by priority, and moves the cursor past each for
// which visit returns true. It stops early rather than hold the lock for long, and reports whether it came to the end.
func (tx *ReadTx) Browse(q *Queue, c *Cursor, selector message.Selector, visit func(*Stored) bool) bool {
	u := tx.unit
	var m Stored
	b, terms, now := u.startRead(), selectorTerms(selector), u.clock.now
	confirmedBelow := q.confirmedBelow()
	u.cache.freeze() // visit may start another read
	defer u.cache.thaw()
	show := func(r ref) bool {
		sl, flow := r.slot(), r.seg.lane.flow
		r.header(&m.Header)
		if sl.expired(now) || !selector.Matches(&m.Header) {
			return true
		}
		m.Entry, m.ref, m.Leased, m.DueIn = r.entry(), r, r.leased(), max(sl.due, now).sub(now)
		m.Bound = flow != nil && r.seq < flow.sentEnd
		m.Confirmed = m.Header.Custody.Number < confirmedBelow
		return visit(&m)
	}
	for i := 0; i < len(q.lanes); i++ { // visit may add a lane
		if l := q.lanes[i]; !l.walk(&c.at[l.rank()], l.visible, terms, b, show) {
			return false
		}
	}
	return true
}

// Remove takes a message that Browse is showing out of its queue, even if it is leased.
func (tx *Tx) Remove(m *Stored) {
	if m.ref.slot().done {
		return
	}
	l := m.ref.seg.lane
	l.finish(m.ref)
	if l.flow != nil {
		l.flow.removedIn = tx.unit.committer.number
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
