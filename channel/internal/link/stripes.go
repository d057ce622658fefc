package link

import (
	"fmt"
	"iter"
	"slices"
	"time"
)

// stripeIdle is how long an extra stripe stays open without a piece, beyond four round trips.
const stripeIdle = 2 * time.Second

// stripes are the connections that carry a link's pieces. The type chooses a stripe for each piece, and keeps the piece
// until it is acknowledged. It writes nothing and reads no clock.
type stripes struct {
	open       []*pipe // oldest first
	near       *pipe   // of those, the one that takes every piece, if there is one; see near.go
	most       int
	lastOpenAt time.Time // when there last was a stripe

	nextPiece uint64
	acked     seenSet  // pieces that the peer has
	orphans   []*piece // pieces that wait for a stripe to open
	received  seenSet
}

func (s *stripes) count() int { return len(s.open) }

// wide reports whether loss has called for many stripes.
func (s *stripes) wide() bool { return len(s.open) > cleanPathStripes }

func (s *stripes) tcpCount() (n int) {
	for _, p := range s.open {
		if p.transport() == TCP {
			n++
		}
	}
	return n
}

// add takes a new stripe, unless there are too many. It returns the pieces that were waiting for one.
func (s *stripes) add(p *pipe, now time.Time) (orphans []*piece, ok bool) {
	// The dialler may replace stripes before this side has seen them fail.
	if len(s.open) >= 2*s.most {
		return nil, false
	}
	p.usedAt = now
	s.open = append(s.open, p)
	orphans, s.orphans = s.orphans, nil
	return orphans, true
}

// remove forgets a stripe, and returns the pieces that it had in flight.
func (s *stripes) remove(p *pipe) (unacked []*piece) {
	s.open = slices.DeleteFunc(s.open, func(q *pipe) bool { return q == p })
	if s.near == p {
		s.near = nil
	}
	unacked = p.unacked
	p.dropped, p.unacked, p.queue = true, nil, nil
	return unacked
}

// removeAll forgets every stripe, and returns them.
func (s *stripes) removeAll() []*pipe {
	open := s.open
	s.open, s.near = nil, nil
	return open
}

// carriers returns the stripes that take new pieces. Once there are many, the
// control connection is left out, so that its congestion window is always open.
func (s *stripes) carriers() []*pipe {
	if i := slices.Index(s.open, s.near); i >= 0 {
		return s.open[i : i+1]
	}
	if s.wide() && s.open[0].withControl {
		return s.open[1:]
	}
	return s.open
}

// single reports whether one stripe takes every piece.
func (s *stripes) single() bool { return len(s.carriers()) == 1 }

// free returns the oldest stripe that can take a piece, so that those which are not needed fall idle. It may be nil.
func (s *stripes) free(pieceBytes int) *pipe {
	limit := pieceBytes / 2
	if s.single() {
		limit *= 3 // the owner prepares a piece while the last one is written
	}
	for _, p := range s.carriers() {
		if p.loadBytes < limit {
			return p
		}
	}
	return nil
}

// choose returns a free stripe for pc, or else the least loaded. With no stripe at all, it keeps pc and returns nil.
func (s *stripes) choose(pc *piece, pieceBytes int) *pipe {
	if p := s.free(pieceBytes); p != nil {
		return p
	}
	if len(s.open) == 0 {
		s.orphans = append(s.orphans, pc)
		return nil
	}
	return slices.MinFunc(s.carriers(), func(a, b *pipe) int { return a.loadBytes - b.loadBytes })
}

// takeNumber returns the number of a new piece.
func (s *stripes) takeNumber() uint64 {
	s.nextPiece++
	return s.nextPiece - 1
}

// tooFarAhead reports whether new pieces must wait for the oldest one to be acknowledged.
func (s *stripes) tooFarAhead() bool { return s.nextPiece-s.acked.next >= maxPieceSpan/2 }

// onAck takes the peer's count of the pieces that it has had from p. It returns the bytes that are newly acknowledged.
func (s *stripes) onAck(p *pipe, count uint64, now time.Time) (bytes int, err error) {
	if count < p.ackedCount || count-p.ackedCount > uint64(len(p.unacked)) {
		return 0, fmt.Errorf("%w: it acknowledges pieces that were not sent", ErrProtocol)
	}
	for ; p.ackedCount < count; p.ackedCount++ {
		p.progressAt = now
		pc := shift(&p.unacked)
		if pc.acked {
			continue
		}
		pc.acked = true
		pc.unref()
		bytes += pc.size
		s.acked.add(pc.number)
	}
	return bytes, nil
}

// onPiece notes a piece's arrival on p, and reports whether it is the first copy.
func (s *stripes) onPiece(p *pipe, number uint64, now time.Time) (bool, error) {
	if number >= s.received.next+maxPieceSpan {
		return false, fmt.Errorf("%w: piece %d is too far ahead of piece %d", ErrProtocol, number, s.received.next)
	}
	p.usedAt = now
	p.receivedCount++
	return s.received.add(number), nil
}

// measure returns the mean of the transports' own windows, and whether a packet was lost since the last call.
// There must be a stripe.
func (s *stripes) measure() (congestionBytes int, lost bool) {
	for _, p := range s.open {
		path := p.path()
		congestionBytes += path.congestionBytes
		lost = lost || path.lostPackets > p.lostPackets
		p.lostPackets = path.lostPackets
	}
	return congestionBytes / len(s.open), lost
}

// idle returns the extra stripes that are no longer needed, newest first.
func (s *stripes) idle(now time.Time, rtt time.Duration) (idle []*pipe) {
	for i, p := range slices.Backward(s.open) {
		if i > 0 && len(p.unacked) == 0 && now.Sub(p.usedAt) > stripeIdle+4*rtt {
			idle = append(idle, p)
		}
	}
	return idle
}

// missingFor returns how long there has been no stripe. It must be called at each tick.
func (s *stripes) missingFor(now time.Time) time.Duration {
	if len(s.open) > 0 {
		s.lastOpenAt = now
	}
	return now.Sub(s.lastOpenAt)
}

// lateCopies pairs each idle stripe with a piece that was sent before late and is still in flight. If those are sent
// again, a transfer does not end at the pace of its unluckiest stripe. A piece is paired only once.
func (s *stripes) lateCopies(late time.Time) iter.Seq2[*pipe, *piece] {
	idle := slices.DeleteFunc(slices.Clone(s.carriers()), func(p *pipe) bool { return len(p.unacked) > 0 })
	return func(yield func(*pipe, *piece) bool) {
		for _, p := range s.open {
			for _, pc := range p.unacked {
				if len(idle) == 0 {
					return
				}
				if pc.acked || pc.copied || pc.quiet || !pc.sentAt.Before(late) {
					continue
				}
				pc.copied = true
				if !yield(idle[0], pc) {
					return
				}
				idle = idle[1:]
			}
		}
	}
}
