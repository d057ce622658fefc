package queue

import "time"

const (
	// stallAfter is how long a consumer may wait beside a message that is due before the queue counts as stalled.
	stallAfter = 10 * time.Second
	// forgetWaitAfter keeps a wait going across the gaps of a consumer that polls.
	forgetWaitAfter = time.Minute
)

// progress is the time for which a queue's plain consumers have waited without a delivery. Each delivery resets it.
type progress struct {
	waitingSince, lastWaiting instant
	checkedAt                 instant
	stalled                   bool
}

func (p *progress) stalledFor(now instant) time.Duration {
	if !p.stalled {
		return 0
	}
	return now.sub(p.waitingSince)
}

// watchProgress runs every second, and notices a queue that does not deliver what it should.
func (q *Queue) watchProgress() {
	p, now := &q.progress, q.unit.clock.now
	switch {
	case q.paused || q.held.Messages == 0:
		*p = progress{}
	case q.nextReady() == nil:
		if now.sub(p.lastWaiting) > forgetWaitAfter {
			*p = progress{}
		}
	case p.waitingSince == 0:
		*p = progress{waitingSince: now, lastWaiting: now, checkedAt: now}
	default:
		p.lastWaiting = now
		if now.sub(p.checkedAt) >= stallAfter {
			p.checkedAt = now
			q.dispatch() // a delivery that was only about to happen resets p
			p.stalled = p.waitingSince != 0 && q.hasOverdue()
		}
	}
}

// hasOverdue looks for a record that should have been delivered. It does not trust the readers, and so that it costs
// little, it looks only at the first segment of each lane and on both sides of its reader.
func (q *Queue) hasOverdue() bool {
	q.unit.trimCache()
	for _, l := range q.lanes {
		for _, from := range [...]uint64{l.head, l.next - 1, l.next} {
			s := l.segmentFrom(from)
			for i := 0; s != nil && i < len(s.slots); i++ {
				if q.overdue(ref{s, s.first + uint64(i)}) {
					return true
				}
			}
		}
	}
	return false
}

// overdue does not count a record that waits behind its own key, or for a busy owner, as those are meant to.
func (q *Queue) overdue(r ref) bool {
	sl, now := r.slot(), q.unit.clock.now
	if sl.done || sl.expired(now) || r.leased() || now.sub(max(sl.born, sl.due)) < stallAfter {
		return false
	}
	if q.turns[sl.key] != nil && !q.turns.heldBy(r) {
		return false
	}
	owner := q.owners.of(sl.key)
	return owner == nil || owner.ready()
}
