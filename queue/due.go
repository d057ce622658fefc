package queue

import "time"

const (
	// expiryRound lets messages that expire close together be removed in one commit.
	expiryRound instant = 100

	// Each visit to a segment of a long lane reads it from the store. So the longer the lane, the longer an expired
	// message may wait for others of its segment: 2 s for each 100,000 records. None is delivered in the meantime.
	expiryWaitPerRecord = 20 * time.Microsecond
	maxExpiryWait       = time.Minute
)

// fireTimers visits the segments that have a delay, retry or lifetime due. Timers are only added when a batch is
// sealed, and this runs between commits, so it sees them all.
func (u *Unit) fireTimers() {
	for _, a := range [...]*area{u.onDisk, u.inMemory} {
		if !a.timers.anyDue(u.clock.now) {
			continue
		}
		b := u.startRead()
		a.timers.fire(u.clock.now, func(t timer) bool {
			if b.spent() || u.committer.full() {
				return false
			}
			if l := u.catalog.lanes[t.lane]; l != nil {
				l.onTimer(t)
			}
			return true
		})
	}
}

// onTimer expires the records of a segment whose lifetime has ended, and offers again those that have come due.
func (l *lane) onTimer(t timer) {
	s := l.segmentFrom(t.last)
	if s == nil || s.end()-1 != t.last {
		return
	}
	u := l.unit()
	now, before := u.clock.now, s.visitedAt
	if s.timer == t.due {
		s.timer = 0
	}
	s.visitedAt, s.stateChanged = now, true
	if !l.transient {
		u.committer.open.totals = true // so that the clock never restarts before visitedAt
	}
	s.touch()
	l.touch()
	for i := range s.slots {
		switch sl, r := &s.slots[i], (ref{s, s.first + uint64(i)}); {
		case sl.done || r.leased():
		case sl.expired(now):
			if !u.committer.full() { // otherwise the segment's next timer is due at once
				l.queue.expire(r)
			}
		case sl.due > before && sl.due <= now:
			l.queue.reconsider(r)
		}
	}
}

// nextTimer returns when the segment next needs a visit, or zero.
func (s *segment) nextTimer() instant {
	var next, firstExpiry instant
	for i := range s.slots {
		sl := &s.slots[i]
		if sl.done {
			continue
		}
		if sl.due > s.visitedAt {
			next = earliest(next, sl.due)
		}
		if sl.expired(s.visitedAt) && (ref{s, s.first + uint64(i)}).leased() {
			// It expires when its lease ends. A restart ends leases unnoticed, so it keeps a timer.
			next = earliest(next, s.visitedAt.add(time.Second))
		} else {
			firstExpiry = earliest(firstExpiry, sl.expires)
		}
	}
	if firstExpiry == 0 {
		return next
	}
	expiry, latest := firstExpiry, firstExpiry.add(s.lane.expiryWait())
	for i := range s.slots {
		if sl := &s.slots[i]; !sl.done && sl.expires <= latest {
			expiry = max(expiry, sl.expires)
		}
	}
	return earliest(next, (expiry+expiryRound-1)/expiryRound*expiryRound)
}

// expiryWait goes by the span of the lane's numbers, because its segments stay until their last records have gone.
func (l *lane) expiryWait() time.Duration {
	records := min(int64(l.end-l.head), 32*l.held.Messages) // one old message does not make a lane long
	return min(time.Duration(records)*expiryWaitPerRecord, maxExpiryWait)
}

func (s *segment) setTimer(due instant) {
	if due == s.timer {
		return
	}
	timers := s.lane.area().timers
	if s.timer != 0 {
		timers.remove(timer{s.timer, s.lane.id, s.end() - 1})
	}
	if due != 0 {
		timers.add(timer{due, s.lane.id, s.end() - 1})
	}
	s.timer, s.stateChanged = due, true
}
