package queue

import (
	"fmt"
	"slices"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/store"
)

// segmentFrom returns the visible segment that holds seq, or else the next one, or nil. It passes over damage, and
// after any other read error returns nil.
func (l *lane) segmentFrom(seq uint64) *segment {
	u := l.unit()
	for seq = max(seq, l.head); seq < l.visible; {
		if s := l.cached.holding(seq); s != nil {
			u.cache.use(s)
			return s
		}
		keys := l.area().keys(key(segmentPrefix, l.id), key(segmentPrefix, l.id, seq), 1)
		if u.readError() != nil {
			return nil
		}
		if len(keys) == 0 {
			l.checkGap(seq, l.visible)
			return nil
		}
		stored := parseSegmentKey(keys[0])
		if stored.first > seq {
			l.checkGap(seq, min(stored.first, l.visible))
			seq = stored.first
			continue
		}
		if s := l.load(stored); s != nil || u.readError() != nil {
			return s
		}
		seq = stored.end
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

// segmentWith is segmentFrom among the segments that have one of the terms. With no terms it takes any.
func (l *lane) segmentWith(terms []term, seq uint64) *segment {
	if len(terms) == 0 {
		return l.segmentFrom(seq)
	}
	for seq = max(seq, l.head); seq < l.visible; {
		if s := l.cached.holding(seq); s != nil && s.hasAny(terms) {
			return s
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

// walk visits the records from *at up to end that are not done, in the segments that have one of the terms. It moves
// *at past each for which visit returns true, and reports whether it came to the end.
func (l *lane) walk(at *uint64, end uint64, terms []term, b budget, visit func(ref) bool) bool {
	for *at < end {
		if b.spent() {
			return false
		}
		s := l.segmentWith(terms, *at)
		if s == nil || s.first >= end {
			*at = end
			break
		}
		for *at = max(*at, s.first); *at < min(s.end(), end); *at++ {
			if r := (ref{s, *at}); !r.slot().done && !visit(r) {
				return false
			}
		}
	}
	return true
}

// A segmentKey is a segment's key, which repeats its numbers and totals for when its value is damaged.
type segmentKey struct {
	text       string
	first, end uint64
	held       Load
}

func (s *segment) makeKey() string {
	b := binenc.AppendUint([]byte(key(segmentPrefix, s.lane.id, s.end()-1)), uint64(len(s.slots)))
	return string(appendLoad(b, s.held))
}

func parseSegmentKey(text string) segmentKey {
	in := binenc.NewReader([]byte(text[len(segmentPrefix)+2*8:]))
	end := keyNumber(text, 1) + 1
	return segmentKey{text, end - in.Uint(), end, readLoad(&in)}
}

// load reads a segment into the cache. It returns nil if the segment is damaged or cannot be read.
func (l *lane) load(stored segmentKey) *segment {
	if l.knownLost(stored.end) {
		return nil
	}
	u, a := l.unit(), l.area()
	state, stateDamage := a.get(key(statePrefix, l.id, stored.end-1))
	data, dataDamage := a.get(stored.text)
	if u.readError() != nil {
		return nil
	}
	if dataDamage != nil {
		if state != nil {
			in := binenc.NewReader(state)
			stored.held = readLoad(&in)
		}
		l.foundDamage(damage{damagedRecords, stored, dataDamage.Error()})
		return nil
	}
	s := &segment{lane: l, first: stored.first, key: stored.text, data: data, hasState: stateDamage != nil}
	err := s.decode(int(stored.end - stored.first))
	if err == nil && state != nil {
		err = s.applyState(state)
	}
	if err != nil { // its checksum is right, so this is not damage
		a.fail(fmt.Errorf("%s, priority %d: the messages numbered %d to %d cannot be decoded: %w",
			l.queue, l.priority, stored.first, stored.end-1, err))
		return nil
	}
	if stateDamage != nil {
		l.foundDamage(damage{damagedState, stored, stateDamage.Error()})
	}
	u.cache.addLoaded(s)
	l.readAhead(s)
	return s
}

// readAhead keeps the store in front of a reader that loads one segment after another.
func (l *lane) readAhead(loaded *segment) {
	l.loadedInOrder += len(loaded.data)
	if loaded.first != l.loadedEnd || l.transient {
		l.loadedInOrder = 0
	} else if l.loadedInOrder >= store.AheadBytes/2 {
		l.loadedInOrder = 0
		l.unit().disk.ReadAhead(key(segmentPrefix, l.id), key(segmentPrefix, l.id, loaded.end()))
	}
	l.loadedEnd = loaded.end()
}
