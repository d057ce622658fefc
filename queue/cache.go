package queue

import (
	"errors"
	"slices"
	"sort"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/store"
)

func (s *segment) cacheBytes() int {
	return cap(s.data) + cap(s.slots)*slotBytes + cap(s.terms)*termBytes + segmentOverhead
}

// cacheIndex returns the place of the first cached segment that ends after seq.
func (l *lane) cacheIndex(seq uint64) int {
	return sort.Search(len(l.cached), func(i int) bool { return l.cached[i].end() > seq })
}

func (u *Unit) addToCache(s *segment) {
	l := s.lane
	l.cached = slices.Insert(l.cached, l.cacheIndex(s.first), s)
	s.element = u.cache.PushBack(s)
	u.cached += s.cacheBytes()
}

func (u *Unit) dropFromCache(s *segment) {
	l := s.lane
	i := l.cacheIndex(s.first)
	l.cached = slices.Delete(l.cached, i, i+1)
	u.cache.Remove(s.element)
	u.cached -= s.cacheBytes()
}

// trimCache must not run while a ref is in use. So it runs after a commit, and at the start of a long read that is not
// inside a visit of Browse.
func (u *Unit) trimCache() {
	for e := u.cache.Front(); e != nil && u.cached > u.maxCached && u.browsing == 0; {
		s := e.Value.(*segment)
		e = e.Next()
		if s.batch < u.settled {
			u.dropFromCache(s)
		}
	}
}

// segmentFrom returns the visible segment that holds seq, or else the next one, or nil.
func (l *lane) segmentFrom(seq uint64) *segment {
	u := l.unit()
	for seq = max(seq, l.head); seq < l.visible; {
		if i := l.cacheIndex(seq); i < len(l.cached) && l.cached[i].first <= seq {
			u.cache.MoveToBack(l.cached[i].element)
			return l.cached[i]
		}
		keys := l.area().keys(key(segmentPrefix, l.id), key(segmentPrefix, l.id, seq), 1)
		if len(keys) == 0 {
			l.skipGap(seq, l.visible)
			return nil
		}
		in := binenc.NewReader([]byte(keys[0][17:]))
		end, records := keyNumber(keys[0], 1)+1, in.Uint()
		if first := end - records; first > seq {
			l.skipGap(seq, min(first, l.visible))
			seq = first
		} else if s := l.loadSegment(keys[0], first, int(records), readLoad(&in)); s != nil {
			return s
		} else {
			seq = end
		}
	}
	return nil
}

// at returns the record with this number if the lane still holds it.
func (l *lane) at(seq uint64) ref {
	if seq < l.head {
		return ref{}
	}
	if s := l.segmentFrom(seq); s != nil && s.first <= seq && !s.slots[seq-s.first].done {
		return ref{s, seq}
	}
	return ref{}
}

// skipGap passes over numbers that no segment holds. Below l.holes, segments were finished out of turn. Above it,
// the store has lost some.
func (l *lane) skipGap(from, to uint64) {
	if to > l.holes {
		l.reportDamage(max(from, l.holes), to, "they are missing from the store")
		l.holes = to
	}
	if from <= l.head {
		l.moveHead(to)
	}
}

// loadSegment reads a segment into the cache. A damaged one is reported and removed, and the result is nil.
func (l *lane) loadSegment(segmentKey string, first uint64, records int, held Load) *segment {
	u, a := l.unit(), l.area()
	s := &segment{lane: l, first: first, key: segmentKey}
	end := first + uint64(records)
	stateKey := key(statePrefix, l.id, end-1)
	state, stateErr := a.Get(stateKey)
	var err error
	s.data, err = a.Get(segmentKey)
	if err == nil {
		err = s.decode(records)
	}
	if err != nil {
		if state != nil {
			in := binenc.NewReader(state)
			held = readLoad(&in)
		}
		a.Delete(segmentKey)
		a.Delete(stateKey)
		l.reportDamage(first, end, err.Error())
		l.account(held.negated(), -min(held.Disk, l.records))
		l.passed(first, end)
		return nil
	}
	if state != nil {
		stateErr = s.applyState(state)
	}
	if stateErr != nil {
		u.event(event.Damage, l.queue.name.Queue, "%s, priority %d: it is no longer known which of the numbers %d to %d "+
			"were acknowledged (%v), so they may be delivered again", l.queue, l.priority, first, end-1,
			errors.Join(store.ErrDamaged, stateErr))
		s.changed = true
		s.touch()
	}
	u.addToCache(s)
	u.loads++
	l.readAhead(s)
	return s
}

// readAhead keeps the store in front of a reader that loads one segment after another.
func (l *lane) readAhead(loaded *segment) {
	if loaded.first != l.loadedTo || l.transient {
		l.inRow = 0
	} else if l.inRow += len(loaded.data); l.inRow >= store.AheadBytes/2 {
		l.inRow = 0
		l.unit().disk.ReadAhead(key(segmentPrefix, l.id), key(segmentPrefix, l.id, loaded.end()))
	}
	l.loadedTo = loaded.end()
}

func (l *lane) reportDamage(from, to uint64, cause string) {
	l.queue.damaged += int64(to - from)
	l.unit().event(event.Damage, l.queue.name.Queue, "%s, priority %d: the messages numbered %d to %d are damaged and "+
		"will not be delivered: %s; check the disk, and have them sent again", l.queue, l.priority, from, to-1, cause)
	l.touch()
	for seq := range l.leases.all() {
		if from <= seq && seq < to {
			l.leases.remove(seq)
		}
	}
	l.queue.keysLost = l.queue.keys != nil
}
