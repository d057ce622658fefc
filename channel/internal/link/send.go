package link

import (
	"fmt"
	"time"
)

const maxControlBacklogBytes = 8 << 20

// Room returns how many bytes the next piece may hold: 0, or from MinRoomBytes
// on a slow link to 256 KiB on a fast one. After 0, wait for Wake.
func (l *Link) Room() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch size := l.pieceBytes(); {
	case l.err != nil || l.congestion.full(&l.stripes) || l.overCap(0):
	case l.stripes.free(size) == nil:
		l.congestion.window.noteStripesBusy()
	default:
		return size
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
	now := time.Now()
	l.liveness.expectAnswer(now)
	pc.number, pc.sentAt = l.stripes.takeNumber(), now
	pc.quiet = l.congestion.onSend(now, pc.size, &l.stripes)
	h := header{kind: kindPiece, number: pc.number}
	if pc.quiet {
		h.kind = kindPieceQuiet
	}
	putHeader(pc.Data, h, size)
	l.place(pc, now)
	l.considerNearStripe(size, now)
}

// ControlRoom returns how many bytes of urgent data the next control frame may
// hold without delaying heartbeats or breaking the bandwidth cap. After 0, wait
// for Wake. Frames that the protocol must send need not ask.
func (l *Link) ControlRoom() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil || l.congestion.urgent.full() || l.overCap(2*l.pieceBytes()) {
		l.waiting = true
		return 0
	}
	return l.congestion.controlBytes()
}

// SendControl copies the parts into one control frame and queues it. The frame
// counts toward the bandwidth cap, but is never held back by it.
//
// A frame over MaxControlBytes, or a backlog over 8 MiB, ends the link. On a
// link that has ended it does nothing, so failures are seen only through Done.
func (l *Link) SendControl(parts ...[]byte) {
	size := totalLen(parts)
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.err != nil:
	case size > MaxControlBytes:
		l.fail(fmt.Errorf("a control frame of %d bytes is over the limit of %d", size, MaxControlBytes))
	case l.control.loadBytes+size > maxControlBacklogBytes:
		l.fail(fmt.Errorf("%w: over %d bytes of control frames are waiting", ErrStalled, maxControlBacklogBytes))
	default:
		now := time.Now()
		l.liveness.onControlSent(now)
		l.congestion.bucket.take(now, headerBytes+size)
		l.congestion.urgent.onSend(size)
		l.sendFrame(l.control, header{kind: kindControl}, parts...)
		l.pingBehindControl()
	}
}

// SendControlWithNext is SendControl for a few bytes that can wait a second. They leave with the next control frame
// or heartbeat, and so cost no packet of their own. On a link that has no heartbeat that soon, they leave at once.
func (l *Link) SendControlWithNext(data []byte) {
	l.mu.Lock()
	canWait := l.err == nil && l.transport != Memory && !l.liveness.slow()
	if canWait {
		l.control.appendFrame(header{kind: kindControl}, data)
	}
	l.mu.Unlock()
	if !canWait {
		l.SendControl(data)
	}
}

// pingBehindControl sends the ping that the urgent window needs, if it needs one.
func (l *Link) pingBehindControl() {
	if urgent := &l.congestion.urgent; urgent.needsPing() {
		urgent.onPing(l.ping(l.control, time.Now()))
	}
}

func (l *Link) pieceBytes() int { return l.congestion.pieceBytes(&l.stripes) }

// overCap reports whether the cap's debt is over allowedBytes, and if so has
// the owner woken in time to ask again.
func (l *Link) overCap(allowedBytes int) bool {
	if l.congestion.bucket.rate == 0 {
		return false
	}
	now := time.Now()
	wait := l.congestion.bucket.wait(now, allowedBytes)
	if wait > 0 && (!l.capAlarm.running() || now.Add(wait).Before(l.capAlarm.due)) {
		l.setAlarm(&l.capAlarm, wait, func(time.Time) { l.wakeOwner() })
	}
	return wait > 0
}

// offerRoom wakes the owner if the window and a stripe have room.
func (l *Link) offerRoom() {
	if l.waiting && !l.congestion.full(&l.stripes) && l.stripes.free(l.pieceBytes()) != nil {
		l.wakeOwner()
	}
}

func (l *Link) wakeOwner() {
	if l.waiting {
		l.waiting = false
		l.wake.Notify()
	}
}

// place sends a piece on the best stripe, or leaves it for the next that opens.
func (l *Link) place(pc *piece, now time.Time) {
	if p := l.stripes.choose(pc, l.pieceBytes()); p != nil {
		l.enqueue(p, pc, now)
	}
}

// resend places the pieces that have not been acknowledged meanwhile.
func (l *Link) resend(pieces []*piece, now time.Time) {
	for _, pc := range pieces {
		if !pc.acked {
			l.place(pc, now)
		}
	}
}

func (l *Link) enqueue(p *pipe, pc *piece, now time.Time) {
	p.enqueue(pc, now)
	l.congestion.bucket.take(now, pc.size)
	l.flush(p)
	l.watchForLoss()
}

// sendFrame queues any frame but a piece.
func (l *Link) sendFrame(p *pipe, h header, parts ...[]byte) {
	p.appendFrame(h, parts...)
	l.flush(p)
}

// flush sees to it that all that waits on p gets written.
func (l *Link) flush(p *pipe) {
	if p.writing || p.dropped {
		return
	}
	p.gather()
	// A write that cannot block would hide that a stripe is busy, which matters
	// on a long path. On a short one, the hand-off to a goroutine matters more.
	direct := len(p.unacked) == 0 || l.congestion.window.near
	if n := len(p.frames); len(p.queue) == 0 && (n == 0 || direct && n <= packetBytes && p.tryWrite(p.frames)) {
		l.sentBytes.Add(int64(n))
		p.frames, p.loadBytes = p.frames[:0], 0
		return
	}
	p.writing = true
	l.running.Go(func() { l.write(p) })
}

// write runs until nothing waits on p. It takes l.mu itself.
func (l *Link) write(p *pipe) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var spare []byte
	for p.gather(); !p.dropped && len(p.frames)+len(p.queue) > 0; p.gather() {
		var pc *piece
		data := p.frames
		if len(data) > 0 {
			p.frames = spare[:0]
		} else {
			pc = shift(&p.queue)
			data = pc.Data
		}
		l.mu.Unlock()
		_, err := p.Write(data)
		l.mu.Lock()
		if err != nil {
			// The reader fails too, and knows better why: it may yet find the peer's reason.
			return
		}
		l.sentBytes.Add(int64(len(data)))
		p.loadBytes -= len(data)
		if pc != nil {
			pc.unref()
		} else {
			spare = data
		}
		l.offerRoom()
	}
	if cap(p.frames) == 0 {
		p.frames = spare[:0]
	}
	if cap(p.frames) > 4*packetBytes {
		p.frames = nil // an idle link keeps no large buffer
	}
	p.writing = false
}
