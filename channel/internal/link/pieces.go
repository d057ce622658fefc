package link

import (
	"fmt"
	"time"
)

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

// outbox is the sending side's record of pieces.
type outbox struct {
	next        uint64
	acked       seenSet
	flightBytes int      // sent and not acknowledged
	quietBytes  int      // sent since an acknowledgement was last asked for
	orphans     []*piece // waiting for a stripe
	sentAt      time.Time
	watchTimer  *time.Timer // set while it is running
}

func (o *outbox) stopTimer() {
	if o.watchTimer != nil {
		o.watchTimer.Stop()
	}
}

// Room returns how many bytes the next piece may hold: 0, or from MinRoomBytes
// on a slow link to 256 KiB on a fast one. After 0, wait for Wake.
func (l *Link) Room() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.err != nil || l.windowFull() || l.overCap(0):
	case l.freeStripe() == nil:
		l.window.noteStripesBusy()
	default:
		return l.pieceBytes()
	}
	l.waiting = true
	return 0
}

// SendPiece copies the parts into one piece and sends it. Call it once for each
// time that Room offers space. The piece may be smaller than the offer, or
// larger by the owner's headers; it is taken even if the room has gone since.
//
// A piece over MaxPieceBytes ends the link. On a link that has ended it does
// nothing, so failures are seen only through Done.
func (l *Link) SendPiece(parts ...[]byte) {
	size := totalLen(parts)
	if size > MaxPieceBytes {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.fail(fmt.Errorf("a piece of %d bytes is over the limit of %d", size, MaxPieceBytes))
		return
	}
	pc := &piece{Frame: newFrame(headerBytes + size), size: headerBytes + size, refs: 1}
	appendFrame(pc.Data[:0], header{}, parts...)

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return
	}
	now, out := time.Now(), &l.out
	pc.number, pc.sentAt, out.sentAt = out.next, now, now
	out.next++
	out.flightBytes += pc.size
	l.window.onSend(now, out.flightBytes)

	// A lone small piece costs no packet in return: its acknowledgement goes
	// with the next thing that the peer sends on the stripe, or its next tick.
	h := header{kind: kindPieceQuiet, number: pc.number}
	out.quietBytes += pc.size
	if len(l.stripes) != 1 || out.quietBytes >= l.pieceBytes()/2 || l.windowFull() {
		h.kind, out.quietBytes = kindPiece, 0
	}
	pc.quiet = h.kind == kindPieceQuiet
	putHeader(pc.Data, h, size)
	l.place(pc, now)
}

func (l *Link) windowFull() bool {
	return l.out.flightBytes >= l.window.limit() || l.out.next-l.out.acked.next >= maxPieceSpan/2
}

func (l *Link) pieceBytes() int {
	size := min(l.window.pieceBytes(), l.bucket.pieceBytes())
	if l.wide() {
		// Each stripe may send its piece in one burst, and together they must fit a router's queue. The slowest must
		// also not take many round trips over one.
		size = min(size, l.window.limit()/(8*len(l.stripes)))
	}
	return max(MinRoomBytes, size)
}

// offerRoom wakes the owner if the window and a stripe have room.
func (l *Link) offerRoom() {
	if l.waiting && !l.windowFull() && l.freeStripe() != nil {
		l.wakeOwner()
	}
}

// carriers returns the stripes that take new pieces. Once there are many, the
// control connection is left out, so that its congestion window is always open.
func (l *Link) carriers() []*pipe {
	if l.wide() && l.stripes[0].withControl {
		return l.stripes[1:]
	}
	return l.stripes
}

// freeStripe returns the oldest stripe that can take a piece, so that those
// which are not needed fall idle.
func (l *Link) freeStripe() *pipe {
	limit := l.pieceBytes() / 2
	if len(l.stripes) == 1 {
		limit *= 3 // the owner prepares a piece while the last one is written
	}
	for _, p := range l.carriers() {
		if p.loadBytes < limit {
			return p
		}
	}
	return nil
}

// place gives a piece to a free stripe, or else to the least loaded.
func (l *Link) place(pc *piece, now time.Time) {
	best := l.freeStripe()
	if best == nil {
		for _, p := range l.carriers() {
			if best == nil || p.loadBytes < best.loadBytes {
				best = p
			}
		}
	}
	if best == nil {
		l.out.orphans = append(l.out.orphans, pc)
		return
	}
	l.enqueue(best, pc, now)
}

func (l *Link) enqueue(p *pipe, pc *piece, now time.Time) {
	if len(p.unacked) == 0 {
		p.progressAt = now
	}
	pc.refs++
	p.usedAt = now
	p.loadBytes += pc.size
	p.queue = append(p.queue, pc)
	p.unacked = append(p.unacked, pc)
	l.bucket.take(now, pc.size)
	l.flush(p)
	l.watchFlight()
}

// onAck takes the peer's count of the pieces that it has had from stripe p.
func (l *Link) onAck(p *pipe, count uint64, now time.Time) error {
	if count < p.ackedCount || count-p.ackedCount > uint64(len(p.unacked)) {
		return fmt.Errorf("%w: it acknowledges pieces that were not sent", ErrProtocol)
	}
	bytes := 0
	for ; p.ackedCount < count; p.ackedCount++ {
		p.progressAt = now
		pc := shift(&p.unacked)
		if pc.acked {
			continue
		}
		pc.acked = true
		pc.unref()
		bytes += pc.size
		l.out.acked.add(pc.number)
	}
	if bytes == 0 {
		return nil
	}
	l.out.flightBytes -= bytes
	rtt := p.path().latestRTT
	if p.transport() != l.transport {
		rtt = l.window.rtt // a proxy may end TCP on the way, and its round trip then says nothing of the path
	} else if rtt == 0 {
		rtt = l.live.pingRTT
	}
	if l.window.onAck(now, bytes, rtt) {
		l.considerStripes(now)
	}
	l.offerRoom()
	return nil
}

// onPiece notes a piece's arrival, and reports whether it is the first copy.
func (l *Link) onPiece(p *pipe, h header, now time.Time) (bool, error) {
	if h.number >= l.seen.next+maxPieceSpan {
		return false, fmt.Errorf("%w: piece %d is too far ahead of piece %d", ErrProtocol, h.number, l.seen.next)
	}
	p.usedAt = now
	p.receivedCount++
	if h.kind == kindPiece {
		l.flush(p)
	}
	return l.seen.add(h.number), nil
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
