package link

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// heartbeatPadding makes a heartbeat's packet large enough that a restarted
// peer answers it with a stateless reset.
var heartbeatPadding [64 - headerBytes]byte

var processStart = time.Now()

// An alarm is one of a link's timers. Link.mu guards it.
type alarm struct {
	timer *time.Timer // nil unless it is running
	due   time.Time
}

func (a *alarm) running() bool { return a.timer != nil }

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
}

// setAlarm has f run after wait, with l.mu held, unless the link has ended or the alarm is set anew by then.
func (l *Link) setAlarm(a *alarm, wait time.Duration, f func(now time.Time)) {
	if l.err != nil {
		return
	}
	a.stop()
	var timer *time.Timer
	timer = time.AfterFunc(wait, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if a.timer == timer {
			a.timer = nil
			f(time.Now())
		}
	})
	a.timer, a.due = timer, time.Now().Add(wait)
}

// SlowHeartbeat sets how often the link beats while it waits for no answer, from a second to ten minutes. Both ends
// must set the same.
func (l *Link) SlowHeartbeat(every time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.liveness.idleHeartbeat = min(max(every, heartbeatEvery), maxHeartbeat)
	l.slowKeepAlive(l.control)
	for _, p := range l.stripes.open {
		l.slowKeepAlive(p)
	}
}

func (l *Link) slowKeepAlive(p *pipe) {
	if l.liveness.slow() {
		p.setHeartbeat(l.liveness.idleHeartbeat)
	}
}

// Ping returns nil once the peer has answered a new heartbeat.
func (l *Link) Ping(ctx context.Context) error {
	var answered <-chan struct{}
	l.mu.Lock()
	if l.err == nil {
		answered = l.liveness.awaitPong(l.ping(l.control, time.Now()))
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
	if p == l.control {
		l.liveness.onPingSent(now)
	}
	number := l.liveness.pingNumber(now)
	l.sendFrame(p, header{kind: kindPing, number: number}, heartbeatPadding[:])
	return number
}

// tick does a link's periodic work.
func (l *Link) tick(now time.Time) {
	if now.Sub(l.tickAlarm.due) > heartbeatEvery/2 {
		l.liveness.onOwnStall(now)
	}
	if l.blockedReaders.Load() > 0 {
		if len(l.controls) == cap(l.controls) {
			l.liveness.onControlUnread(now)
		}
		l.liveness.onBusy(now)
		l.sendFrame(l.control, header{kind: kindBusy})
	}
	for _, p := range l.stripes.open {
		l.flush(p) // acknowledges quiet pieces
	}
	if l.transport == Memory {
		l.setAlarm(&l.tickAlarm, heartbeatEvery, l.tick)
		return
	}
	l.liveness.onTick(now, l.congestion.flightBytes > 0)
	silenceLeft, err := l.checkPeer(now)
	if err != nil {
		l.fail(err)
		return
	}
	l.sendHeartbeats(now)
	if l.dialer != nil {
		l.dialer.tickBytes = 0
		for _, p := range l.stripes.idle(now, l.rtt()) {
			l.dropStripe(p, nil)
		}
		l.openStripes(1)
	}
	// All of a process's links tick together, so that it wakes once for them.
	l.setAlarm(&l.tickAlarm, min(heartbeatEvery-now.Sub(processStart)%heartbeatEvery, silenceLeft), l.tick)
}

// checkPeer drops stripes that are stalled. It returns how much longer the peer may stay silent, or why the link must end.
func (l *Link) checkPeer(now time.Time) (time.Duration, error) {
	rtt := l.rtt()
	silenceLeft, err := l.liveness.checkSilence(now, rtt)
	if err != nil {
		return 0, err
	}
	limit := l.liveness.stallLimit(rtt)
	stalled := l.liveness.controlStalled(now, limit)
	for _, p := range slices.Clone(l.stripes.open) {
		switch {
		case len(p.unacked) == 0 || !l.liveness.stalled(now, p.progressAt, limit):
		case p.withControl:
			stalled = true
		default:
			l.dropStripe(p, ErrStalled)
		}
	}
	if l.stripes.missingFor(now) > limit || stalled {
		return 0, fmt.Errorf("%w for %v, though it is heard; the path may drop large packets", ErrStalled, limit.Round(time.Second))
	}
	return silenceLeft, nil
}

func (l *Link) sendHeartbeats(now time.Time) {
	if l.liveness.pingDue(now) {
		l.ping(l.control, now)
	}
	if carriers := l.stripes.carriers(); l.liveness.worried(now) && len(carriers) > 0 && !carriers[0].withControl {
		l.ping(carriers[0], now) // the control connection may be waiting to send a lost packet again
	}
}

// watchForLoss keeps the loss timer running for as long as it is needed.
func (l *Link) watchForLoss() {
	if l.lossAlarm.running() || !l.congestion.needsLossTimer(&l.stripes) {
		return
	}
	rtt := max(l.congestion.window.rtt, minRound)
	l.setAlarm(&l.lossAlarm, max(rtt/4, minRound), func(now time.Time) {
		if l.congestion.window.starting {
			l.considerStripes(now)
		}
		if now.Sub(l.congestion.sentAt) >= rtt/4 && !l.overCap(0) { // the owner has nothing new to send
			l.sendTailProbes()
			for p, pc := range l.stripes.lateCopies(now.Add(-2 * rtt)) {
				l.enqueue(p, pc, now)
			}
		}
		l.watchForLoss()
	})
}

// sendTailProbes sends a few bytes behind what each stripe of a lossy link has in flight. A transport notices a lost
// packet when a later one arrives, and without one it waits out a timeout of several round trips.
func (l *Link) sendTailProbes() {
	if !l.stripes.wide() || l.congestion.full(&l.stripes) { // a full window may only mean a busy peer
		return
	}
	for _, p := range l.stripes.open {
		if len(p.unacked) > 0 && p.loadBytes == 0 {
			l.sendFrame(p, header{kind: kindAck, number: p.reportedCount})
		}
	}
}
