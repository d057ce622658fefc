package queue

// dispatch leases what it can to the queue's consumers. If that takes long, the unit's goroutine goes on with it.
func (q *Queue) dispatch() {
	if len(q.plain)+len(q.selections.alerted)+len(q.probing) == 0 {
		return
	}
	if !q.paused {
		b := q.unit.startRead()
		q.selections.serve(b)
		q.servePlain(b)
		if b.spent() {
			q.unit.toDispatch.add(q)
			q.unit.committer.commitNow()
			return
		}
	}
	for c := range q.probing {
		if c.credit == 0 || c.ready() {
			delete(q.probing, c)
			c.out.Drained = true
			c.wake.Notify()
		}
	}
}

func (u *Unit) resumeDispatch() {
	if len(u.toDispatch) == 0 {
		return
	}
	queues := u.toDispatch
	u.toDispatch = set[*Queue]{}
	for q := range queues {
		q.dispatch()
	}
}

// servePlain leases records to the consumers without a selector, in turn.
func (q *Queue) servePlain(b budget) {
	q.recallForOwners()
	for c := q.nextReady(); c != nil; c = q.nextReady() {
		r := q.nextDeliverable(b)
		if !r.ok() {
			return
		}
		q.ownerOf(r, c).lease(r)
		q.nextPlain++
	}
}

func (q *Queue) nextReady() *Consumer {
	for i := range q.plain {
		if at := (q.nextPlain + i) % len(q.plain); q.plain[at].ready() {
			q.nextPlain = at
			return q.plain[at]
		}
	}
	return nil
}

// nextDeliverable returns the record of the highest priority, and of two such the older.
func (q *Queue) nextDeliverable(b budget) (best ref) {
	for _, l := range q.lanes {
		if best.ok() && l.priority < best.seg.lane.priority {
			break
		}
		r := l.nextDeliverable(b)
		if b.spent() {
			return ref{}
		}
		if r.ok() && (!best.ok() || r.slot().born < best.slot().born) {
			best = r
		}
	}
	return best
}

// nextDeliverable moves the lane's reader up to a deliverable record, and returns it.
func (l *lane) nextDeliverable(b budget) ref {
	q := l.queue
	deliverable := func(r ref) bool { return q.claim(r, nil) == claimed }
	if r := l.findRevisit(l, l.next, b, deliverable); r.ok() {
		return r
	}
	for l.next < l.visible && !b.spent() {
		s := l.segmentFrom(l.next)
		if s == nil {
			l.next = l.visible
			break
		}
		for l.next = max(l.next, s.first); l.next < s.end(); l.next++ {
			r := ref{s, l.next}
			if q.turns.tooManyFor(r) {
				// The reader must wait here. Records further on that have their turns already will make the room.
				return l.findRevisit(l, l.visible, b, func(r ref) bool { return q.turns.heldBy(r) && deliverable(r) })
			}
			if deliverable(r) {
				return r
			}
		}
	}
	return ref{}
}

type claimResult uint8

const (
	claimed     claimResult = iota // it may be leased now
	unavailable                    // reconsider is called if that changes
	keyBusy                        // another record has its key's turn
)

// claim says whether a record may be leased now. In an ordered queue it takes the key's turn, or notes who waits for
// it: a selection, or with nil the plain consumers.
func (q *Queue) claim(r ref, by *selection) claimResult {
	sl, now := r.slot(), q.unit.clock.now
	switch {
	case sl.done || sl.expired(now) || r.leased():
		return unavailable
	case sl.due > now && !sl.retried: // a delayed message does not hold back its key, as one that waits for a retry does
		return unavailable
	case !q.turns.take(r, by):
		return keyBusy
	case sl.due > now || !q.ownerReady(r):
		return unavailable
	}
	return claimed
}

// reconsider tells the readers that a record may have become deliverable.
func (q *Queue) reconsider(r ref) {
	if q.name.Kind == Topic {
		q.notify()
	}
	q.selections.reconsider(r)
	if l := r.seg.lane; r.seq < l.next || q.turns.heldBy(r) {
		l.addRevisit(r.seq)
	}
}

// addRevisit never drops the records that have their keys' turns, because the reader may be unable to come to them.
func (l *lane) addRevisit(seq uint64) {
	if turns := l.queue.turns; len(l.revisits) >= maxRevisits+len(turns) {
		l.rewind(seq)
		l.revisits = turns.holdersIn(l)
	}
	l.revisit(seq)
}
