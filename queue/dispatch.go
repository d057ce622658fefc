package queue

import (
	"slices"

	"github.com/postroad-mq/postroad/internal/message"
)

// maxRevisits bounds lane.revisit. Past it the reader simply goes back and looks at everything again.
const maxRevisits = 1 << 16

// reconsider has the reader look at a record again.
func (l *lane) reconsider(seq uint64) {
	l.queue.alertAllSelectors()
	if l.queue.name.Kind == Topic {
		l.queue.notify()
	}
	if seq >= l.next {
		return
	}
	if len(l.revisit) == maxRevisits {
		l.next, l.revisit = min(seq, l.revisit[0]), nil
	} else if i, found := slices.BinarySearch(l.revisit, seq); !found {
		l.revisit = slices.Insert(l.revisit, i, seq)
	}
}

// dispatch leases what it can to the queue's consumers, in turn. If that takes long, the committer goes on with it.
func (q *Queue) dispatch() {
	u := q.unit
	if len(q.plain)+len(q.alerted)+len(q.probing) == 0 {
		return
	}
	if q.keysLost {
		q.resetKeys()
	}
	if !q.paused {
		stop := u.loadLimit()
		q.serveSelectors(stop)
		q.recallForOwners()
		for c := q.nextHungry(); c != nil; c = q.nextHungry() {
			r := q.nextDeliverable(stop)
			if !r.ok() {
				break
			}
			q.ownerOf(r, c).lease(r)
			q.turn++
		}
		if u.loads > stop {
			u.backlog[q] = struct{}{}
			u.signal()
			return
		}
	}
	for c := range q.probing {
		if c.credit == 0 || c.hungry() {
			delete(q.probing, c)
			c.out.Drained = true
			c.signal()
		}
	}
}

func (u *Unit) dispatchBacklog() {
	if len(u.backlog) == 0 {
		return
	}
	backlog := u.backlog
	u.backlog = map[*Queue]struct{}{}
	for q := range backlog {
		q.dispatch()
	}
}

func (q *Queue) nextHungry() *Consumer {
	for i := range q.plain {
		if at := (q.turn + i) % len(q.plain); q.plain[at].hungry() {
			q.turn = at
			return q.plain[at]
		}
	}
	return nil
}

// nextDeliverable returns the record of the highest priority, and of two such the older.
func (q *Queue) nextDeliverable(stop int) (best ref) {
	for _, l := range q.lanes {
		if best.ok() && l.priority < best.seg.lane.priority {
			break
		}
		r := l.nextDeliverable(stop)
		if q.unit.loads > stop {
			return ref{}
		}
		if r.ok() && (!best.ok() || r.slot().born < best.slot().born) {
			best = r
		}
	}
	return best
}

// nextDeliverable moves the reader up to a deliverable record, and returns it.
func (l *lane) nextDeliverable(stop int) ref {
	u, q := l.unit(), l.queue
	for ; len(l.revisit) > 0 && u.loads <= stop; l.revisit = l.revisit[1:] {
		if r := l.at(l.revisit[0]); r.ok() && q.deliverable(r) {
			return r
		}
	}
	for l.next < l.visible && u.loads <= stop {
		s := l.segmentFrom(l.next)
		if s == nil {
			l.next = l.visible
			break
		}
		for l.next = max(l.next, s.first); l.next < s.end(); l.next++ {
			if len(q.keys) >= maxBusyKeys {
				return ref{}
			}
			if r := (ref{s, l.next}); q.deliverable(r) {
				return r
			}
		}
	}
	return ref{}
}

// deliverable reports whether a record may be leased now. Whatever makes it so later calls reconsider.
func (q *Queue) deliverable(r ref) bool {
	sl, now := r.slot(), q.unit.now
	switch {
	case sl.done || sl.expired(now) || r.seg.lane.leases.get(r.seq) != nil:
		return false
	case sl.due > now:
		if sl.retried {
			q.claimKey(r) // a message that waits for its retry holds back its key; a delayed one does not
		}
		return false
	}
	return q.claimKey(r) && q.ownerReady(r)
}

// alertSelectors marks the consumers that may want a record with one of these terms.
func (q *Queue) alertSelectors(terms []term) {
	if len(q.selecting) == 0 {
		return
	}
	for _, t := range terms {
		for _, c := range q.selecting[t] {
			q.alerted[c] = struct{}{}
		}
	}
}

func (q *Queue) alertAllSelectors() {
	for _, consumers := range q.selecting {
		for _, c := range consumers {
			c.cursor = Cursor{}
			q.alerted[c] = struct{}{}
		}
	}
}

func (q *Queue) serveSelectors(stop int) {
	var h message.Header
	for c := range q.alerted {
		if !c.hungry() {
			continue
		}
		finished := q.walk(&c.cursor, c.selector, stop, &h, func(r ref) bool {
			if !c.hungry() {
				return false
			}
			if q.deliverable(r) {
				c.lease(r)
			}
			return true
		})
		if finished {
			delete(q.alerted, c)
		}
	}
}
