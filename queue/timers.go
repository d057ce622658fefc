package queue

// fireTimers visits the segments that have a delay, retry or lifetime due. Timers are only written when a batch is
// sealed, and this runs between commits, so the index is complete.
func (u *Unit) fireTimers() {
	for i := range u.areas {
		a := &u.areas[i]
		if a.nextTimer == 0 || a.nextTimer > u.now {
			continue
		}
		const perTurn = 256
		var keys []string
		// Starting at nextTimer avoids a walk over the tombstones of timers that have fired.
		a.Scan(timerPrefix, key(timerPrefix, uint64(a.nextTimer)), func(key string) bool {
			keys = append(keys, key)
			return len(keys) < perTurn && instant(keyNumber(key, 0)) <= u.now
		})
		a.nextTimer = 0
		stop := u.loadLimit()
		for n, timerKey := range keys {
			due := instant(keyNumber(timerKey, 0))
			if due > u.now || n == perTurn-1 || u.loads > stop || u.batchFull() {
				a.nextTimer = due
				break
			}
			u.fire(a, timerKey, due)
		}
	}
}

func (u *Unit) fire(a *area, timerKey string, due instant) {
	a.Delete(timerKey)
	l, last := u.lanes[keyNumber(timerKey, 1)], keyNumber(timerKey, 2)
	if l == nil {
		return
	}
	s := l.segmentFrom(last)
	if s == nil || s.end()-1 != last {
		return
	}
	if s.timer == due {
		s.timer = 0
	}
	since := s.seen
	s.seen, s.changed = u.now, true
	u.open.totals = u.open.totals || !l.transient // so that the clock never restarts before seen
	s.touch()
	l.touch()
	for i := range s.slots {
		switch sl, seq := &s.slots[i], s.first+uint64(i); {
		case sl.done || l.leases.get(seq) != nil:
		case sl.expired(u.now):
			if !u.batchFull() { // otherwise the segment's next timer is due at once
				l.queue.expire(ref{s, seq})
			}
		case sl.due > since && sl.due <= u.now:
			l.reconsider(seq)
		}
	}
}

func (s *slot) expired(now instant) bool { return s.expires != 0 && s.expires <= now }

// loadLimit starts a read that may be long. It returns the value of u.loads at which to give up the lock.
func (u *Unit) loadLimit() int {
	u.trimCache()
	return u.loads + laneRanks + 4 // choosing one delivery may take a segment of every lane
}
