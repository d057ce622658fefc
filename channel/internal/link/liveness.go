package link

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	heartbeatEvery = time.Second
	// worryAfter is the silence after which either side pings on two connections.
	worryAfter = 1500 * time.Millisecond
	// baseSilence and baseStall grow with the round trip.
	baseSilence = 3 * time.Second
	baseStall   = 6 * time.Second
	maxSilence  = time.Minute
)

// heartbeatPadding makes a heartbeat's packet large enough that a restarted
// peer answers it with a stateless reset.
var heartbeatPadding [64 - headerBytes]byte

var processStart = time.Now()

// liveness is what a link knows of its peer's health.
type liveness struct {
	timer     *time.Timer
	origin    time.Time // pings carry the time since this
	dueAt     time.Time // of the next tick
	heardAt   time.Time // any frame on any connection
	pongAt    time.Time // on the control connection
	controlAt time.Time // the last control frame sent; zero once it is known to have arrived
	excusedAt time.Time // the last time that one side was known to be too busy to read
	pingRTT   time.Duration
	pings     []pendingPing
}

type pendingPing struct {
	number   uint64
	answered chan struct{}
}

func (l *Link) startLiveness(now time.Time) {
	l.live = liveness{origin: now, heardAt: now, pongAt: now, dueAt: now.Add(heartbeatEvery)}
	l.live.timer = time.AfterFunc(heartbeatEvery, l.tick)
}

// Ping returns nil once the peer has answered a new heartbeat.
func (l *Link) Ping(ctx context.Context) error {
	answered := make(chan struct{})
	l.mu.Lock()
	if l.err == nil {
		l.live.pings = append(l.live.pings, pendingPing{l.ping(l.control, time.Now()), answered})
	}
	l.mu.Unlock()
	select {
	case <-answered:
		return nil
	case <-l.done:
		return l.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *Link) ping(p *pipe, now time.Time) uint64 {
	number := uint64(now.Sub(l.live.origin))
	l.sendFrame(p, header{kind: kindPing, number: number}, heartbeatPadding[:])
	return number
}

func (l *Link) onPong(p *pipe, number uint64, now time.Time) {
	age := uint64(now.Sub(l.live.origin))
	if p != l.control || number > age {
		return
	}
	l.live.pongAt, l.live.pingRTT = now, time.Duration(age-number)
	if l.live.origin.Add(time.Duration(number)).After(l.live.controlAt) {
		l.live.controlAt = time.Time{}
	}
	l.window.noteRTT(l.live.pingRTT)
	l.onControlArrived(number, l.live.pingRTT)
	l.live.pings = slices.DeleteFunc(l.live.pings, func(w pendingPing) bool {
		if w.number <= number {
			close(w.answered)
		}
		return w.number <= number
	})
}

func (l *Link) rtt() time.Duration {
	if rtt := l.control.path().smoothedRTT; rtt > 0 {
		return rtt
	}
	return l.live.pingRTT
}

// tick does a link's periodic work. It takes l.mu itself.
func (l *Link) tick() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return
	}
	now, live := time.Now(), &l.live
	if now.Sub(live.dueAt) > heartbeatEvery/2 {
		// This process was stopped or starved, so the peer's frames may lie unread.
		live.heardAt, live.excusedAt = now, now
	}
	if l.blockedReaders.Load() > 0 {
		if len(l.controls) == cap(l.controls) {
			live.heardAt, live.pongAt = now, now // heartbeats lie unread behind control frames
		}
		live.excusedAt = now
		l.sendFrame(l.control, header{kind: kindBusy})
	}
	for _, p := range l.stripes {
		l.flush(p) // acknowledges quiet pieces
	}
	next := heartbeatEvery
	if l.transport != Memory {
		next = l.checkPeer(now)
		if l.err != nil {
			return
		}
		l.tendStripes(now)
	}
	live.dueAt = now.Add(next)
	live.timer.Reset(next)
}

// checkPeer sends heartbeats, ends a link that is silent or stalled, and
// returns the time until the next check.
func (l *Link) checkPeer(now time.Time) time.Duration {
	live := &l.live
	slack := 8 * max(l.rtt(), min(live.pingRTT, time.Second))
	silence, allowed := now.Sub(live.heardAt), min(baseSilence+slack, maxSilence)
	if silence >= allowed {
		l.fail(fmt.Errorf("%w: nothing heard for %v; it is down, or the line is cut", ErrSilent, silence.Round(100*time.Millisecond)))
		return 0
	}

	stall := baseStall + 3*slack
	stalled := func(since time.Time) bool { return now.Sub(since) > stall && now.Sub(live.excusedAt) > stall }
	if l.dialer == nil && live.controlAt.IsZero() {
		live.pongAt = now // nothing of this side's is in doubt
	}
	stuck := stalled(live.pongAt)
	for _, p := range slices.Clone(l.stripes) {
		switch {
		case len(p.unacked) == 0 || !stalled(p.progressAt):
		case p.withControl:
			stuck = true
		default:
			l.dropStripe(p, ErrStalled)
		}
	}
	if len(l.stripes) > 0 {
		l.stripedAt = now
	}
	if stuck || now.Sub(l.stripedAt) > stall {
		l.fail(fmt.Errorf("%w for %v, though it is heard; the path may drop large packets", ErrStalled, stall.Round(time.Second)))
		return 0
	}

	// The dialler's pings and their answers keep both sides informed, so the
	// other side adds only enough to check that its control frames arrive.
	if l.dialer != nil || silence > worryAfter || now.Sub(live.pongAt) > baseStall/3 {
		l.ping(l.control, now)
	}
	if carriers := l.carriers(); silence > worryAfter && len(carriers) > 0 && !carriers[0].withControl {
		l.ping(carriers[0], now) // the control connection may be waiting to send a lost packet again
	}
	// All of a process's links tick together, so that it wakes once for them.
	return min(heartbeatEvery-now.Sub(processStart)%heartbeatEvery, allowed-silence)
}
