package link

import (
	"fmt"
	"time"
)

const (
	maxControlBacklogBytes = 8 << 20

	minUrgentBytes     = 4 << 10
	initialUrgentBytes = 8 << 10
	maxUrgentBytes     = 1 << 20
	// urgentDelay is how long control frames may wait, beyond two round trips,
	// before less urgent data is let in among them.
	urgentDelay = 100 * time.Millisecond
)

// urgentWindow keeps urgent data from piling up in the transport, in front of
// heartbeats. A ping marks a place among the control frames, and its answer
// shows that all before it have arrived.
type urgentWindow struct {
	limitBytes  int
	flightBytes int // not known to have arrived
	markedBytes int // of those, in front of the mark; 0 if there is no mark
	mark        uint64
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
		l.live.controlAt = now
		l.bucket.take(now, headerBytes+size)
		l.sendFrame(l.control, header{kind: kindControl}, parts...)
		l.urgent.flightBytes += size
		l.markControl()
	}
}

// ControlRoom returns how many bytes of urgent data the next control frame may
// hold without delaying heartbeats or breaking the bandwidth cap. After 0, wait
// for Wake. Frames that the protocol must send need not ask.
func (l *Link) ControlRoom() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil || l.urgent.flightBytes >= l.urgent.limitBytes || l.overCap(2*l.pieceBytes()) {
		l.waiting = true
		return 0
	}
	return max(MinRoomBytes, min(l.urgent.limitBytes/4, l.bucket.pieceBytes(), MaxControlBytes/2))
}

func (l *Link) markControl() {
	if u := &l.urgent; u.markedBytes == 0 && u.flightBytes >= u.limitBytes/2 {
		u.markedBytes, u.mark = u.flightBytes, l.ping(l.control, time.Now())
	}
}

// onControlArrived takes the number and the round trip of an answered ping.
func (l *Link) onControlArrived(number uint64, rtt time.Duration) {
	u := &l.urgent
	if u.markedBytes == 0 || number < u.mark {
		return
	}
	if rtt > 2*l.window.minRTT+urgentDelay {
		u.limitBytes = max(u.limitBytes/2, minUrgentBytes)
	} else if u.flightBytes >= u.limitBytes && rtt < l.window.minRTT+urgentDelay {
		u.limitBytes = min(u.limitBytes*2, maxUrgentBytes)
	}
	u.flightBytes -= u.markedBytes
	u.markedBytes = 0
	l.markControl()
	l.wakeOwner()
}
