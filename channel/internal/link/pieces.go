package link

import "time"

// maxPieceSpan bounds how far piece numbers run ahead of the oldest one that
// has not arrived, and so what a receiver must remember.
const maxPieceSpan = 1 << 17

// piece is an encoded piece, kept until it is acknowledged so that another
// stripe can carry it if its own fails.
type piece struct {
	Frame
	number uint64
	quiet  bool
	refs   int // one until it is acknowledged, and one for each write to come
	size   int
	sentAt time.Time
	acked  bool
	copied bool // it was sent a second time because it was late
}

func (pc *piece) unref() {
	pc.refs--
	if pc.refs == 0 {
		pc.Release()
		pc.Frame = Frame{}
	}
}

// seenSet is a set of numbers that fills from 0 upward, with few gaps.
type seenSet struct {
	next  uint64 // everything below is in the set
	above map[uint64]struct{}
}

// add reports whether n is new.
func (s *seenSet) add(n uint64) bool {
	if _, ok := s.above[n]; ok || n < s.next {
		return false
	}
	if n > s.next {
		if s.above == nil {
			s.above = map[uint64]struct{}{}
		}
		s.above[n] = struct{}{}
		return true
	}
	for s.next++; len(s.above) > 0; s.next++ {
		if _, ok := s.above[s.next]; !ok {
			break
		}
		delete(s.above, s.next)
	}
	return true
}
