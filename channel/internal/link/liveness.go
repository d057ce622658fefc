package link

import (
	"fmt"
	"slices"
	"time"
)

const (
	heartbeatEvery = time.Second
	// worryAfter is the silence after which either side pings on two connections.
	worryAfter = 1500 * time.Millisecond
	// baseSilence and baseStall grow with the round trip.
	baseSilence  = 3 * time.Second
	baseStall    = 6 * time.Second
	maxSilence   = time.Minute
	maxHeartbeat = 10 * time.Minute
)

// liveness is what a link knows of its peer's health. It decides when to ping, and when the peer is silent or what is
// sent does not reach it. It does no I/O and reads no clock.
//
// With a slow heartbeat, the link is idle unless it waits for an answer. While it waits, both sides ping at each tick
// and the usual limits apply.
type liveness struct {
	dialled bool
	origin  time.Time // a ping's number is the time since this

	idleHeartbeat time.Duration
	waitingSince  time.Time // zero once a tick has found that all that was sent is answered
	pingAt        time.Time // on the control connection

	heardAt   time.Time // any frame on any connection
	pongAt    time.Time // on the control connection
	controlAt time.Time // the last control frame sent; zero once it is known to have arrived
	busyAt    time.Time // the last time that one side was known to be too busy to read
	pingRTT   time.Duration
	waiters   []pingWaiter
}

type pingWaiter struct {
	number   uint64
	answered chan struct{}
}

func newLiveness(now time.Time, dialled bool) liveness {
	return liveness{dialled: dialled, origin: now, idleHeartbeat: heartbeatEvery, pingAt: now, heardAt: now, pongAt: now}
}

func (v *liveness) pingNumber(now time.Time) uint64 { return uint64(now.Sub(v.origin)) }

// awaitPong returns a channel that is closed when the ping with this number, or a later one, is answered.
func (v *liveness) awaitPong(number uint64) <-chan struct{} {
	answered := make(chan struct{})
	v.waiters = append(v.waiters, pingWaiter{number, answered})
	return answered
}

func (v *liveness) onHeard(now time.Time) { v.heardAt = now }
func (v *liveness) onBusy(now time.Time)  { v.busyAt = now }

func (v *liveness) onControlSent(now time.Time) {
	v.controlAt = now
	v.expectAnswer(now)
}

func (v *liveness) onPingSent(now time.Time) {
	v.pingAt = now
	v.expectAnswer(now)
}

func (v *liveness) expectAnswer(now time.Time) {
	if v.waitingSince.IsZero() {
		v.waitingSince = now
	}
}

func (v *liveness) slow() bool { return v.idleHeartbeat > heartbeatEvery }
func (v *liveness) idle() bool { return v.slow() && v.waitingSince.IsZero() }

// onTick comes before the checks of each tick.
func (v *liveness) onTick(now time.Time, piecesInFlight bool) {
	if !piecesInFlight && v.controlAt.IsZero() && !v.pingAt.After(v.pongAt) {
		v.waitingSince = time.Time{}
	}
	if v.idle() || !v.slow() && !v.dialled && v.controlAt.IsZero() {
		v.pongAt = now // this side waits for no pong
	}
}

// silence is the time since the peer was heard, less the time in which it had no reason to speak.
func (v *liveness) silence(now time.Time) time.Duration {
	excused := v.idleHeartbeat - heartbeatEvery
	if !v.waitingSince.IsZero() {
		excused = min(excused, max(v.waitingSince.Sub(v.heardAt), 0))
	}
	return now.Sub(v.heardAt) - excused
}

// onOwnStall says that this process was stopped or starved, so that the peer's frames may lie unread.
func (v *liveness) onOwnStall(now time.Time) { v.heardAt, v.busyAt = now, now }

// onControlUnread says that heartbeats may lie unread behind control frames that the owner has not taken.
func (v *liveness) onControlUnread(now time.Time) { v.heardAt, v.pongAt = now, now }

// onPong takes an answer on the control connection, and returns its round trip unless no such ping can have been sent.
func (v *liveness) onPong(number uint64, now time.Time) (rtt time.Duration, ok bool) {
	age := v.pingNumber(now)
	if number > age {
		return 0, false
	}
	v.pongAt, v.pingRTT = now, time.Duration(age-number)
	if v.origin.Add(time.Duration(number)).After(v.controlAt) {
		v.controlAt = time.Time{}
	}
	v.waiters = slices.DeleteFunc(v.waiters, func(w pingWaiter) bool {
		if w.number <= number {
			close(w.answered)
		}
		return w.number <= number
	})
	return v.pingRTT, true
}

func (v *liveness) slack(rtt time.Duration) time.Duration {
	return 8 * max(rtt, min(v.pingRTT, time.Second))
}

// checkSilence returns how much longer the peer may stay silent, or an ErrSilent.
func (v *liveness) checkSilence(now time.Time, rtt time.Duration) (time.Duration, error) {
	silence, allowed := v.silence(now), min(baseSilence+v.slack(rtt), maxSilence)
	if silence >= allowed {
		return 0, fmt.Errorf("%w: nothing heard for %v; it is down, or the line is cut", ErrSilent,
			now.Sub(v.heardAt).Round(100*time.Millisecond))
	}
	return allowed - silence, nil
}

// stallLimit is how long something that was sent may go unanswered.
func (v *liveness) stallLimit(rtt time.Duration) time.Duration { return baseStall + 3*v.slack(rtt) }

// stalled reports whether a wait that began at since has passed the limit, with neither side too busy to read.
func (v *liveness) stalled(now, since time.Time, limit time.Duration) bool {
	return now.Sub(since) > limit && now.Sub(v.busyAt) > limit
}

// controlStalled reports whether control frames fail to reach the peer.
func (v *liveness) controlStalled(now time.Time, limit time.Duration) bool {
	return v.stalled(now, v.pongAt, limit)
}

// worried reports whether the peer's heartbeat is overdue.
func (v *liveness) worried(now time.Time) bool { return v.silence(now) > worryAfter }

// pingDue is asked at each tick. The dialler's pings and their answers keep both sides informed, so the other side
// adds only enough to check that its control frames arrive.
func (v *liveness) pingDue(now time.Time) bool {
	if v.idle() {
		return v.dialled && now.Sub(v.pingAt) > v.idleHeartbeat-heartbeatEvery/2 || v.worried(now)
	}
	return v.dialled || v.slow() || v.worried(now) || now.Sub(v.pongAt) > baseStall/3
}
