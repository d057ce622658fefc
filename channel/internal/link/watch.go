package link

import "time"

// watchFlight keeps a timer running for the two stages of a transfer at which loss holds up the acknowledgements that
// otherwise drive a link: its start and its tail.
func (l *Link) watchFlight() {
	starting := l.window.starting && !l.window.near && l.out.flightBytes >= initialWindowBytes/2
	if l.err != nil || l.out.watchTimer != nil || l.out.flightBytes == 0 || len(l.stripes) < 2 && !starting {
		return
	}
	rtt := max(l.window.rtt, minRound)
	l.out.watchTimer = time.AfterFunc(max(rtt/4, minRound), func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		now := time.Now()
		if l.window.starting {
			l.considerStripes(now)
		}
		if now.Sub(l.out.sentAt) >= rtt/4 && !l.overCap(0) { // the owner has nothing new to send
			l.revealLoss()
			l.copyPiecesBefore(now.Add(-2*rtt), now)
		}
		l.out.watchTimer = nil
		l.watchFlight()
	})
}

// revealLoss sends a few bytes behind what each stripe of a lossy link has in flight. A transport notices a lost
// packet when a later one arrives, and without one it waits out a timeout of several round trips.
func (l *Link) revealLoss() {
	if !l.wide() || l.windowFull() { // a full window may only mean a busy peer
		return
	}
	for _, p := range l.stripes {
		if len(p.unacked) > 0 && p.loadBytes == 0 {
			l.sendFrame(p, header{kind: kindAck, number: p.reportedCount})
		}
	}
}

// copyPiecesBefore lets idle stripes repeat what was sent before a time and is still in flight. A transfer then does
// not end at the pace of its unluckiest stripe.
func (l *Link) copyPiecesBefore(late, now time.Time) {
	var idle []*pipe
	for _, p := range l.carriers() {
		if len(p.unacked) == 0 {
			idle = append(idle, p)
		}
	}
	for _, p := range l.stripes {
		for _, pc := range p.unacked {
			if len(idle) == 0 {
				return
			}
			if !pc.acked && !pc.copied && !pc.quiet && pc.sentAt.Before(late) {
				pc.copied = true
				l.enqueue(idle[0], pc, now)
				idle = idle[1:]
			}
		}
	}
}
