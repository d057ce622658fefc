package link

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	stripeIdle = 2 * time.Second
	// tcpStripes is the most stripes over TCP, where BBR does not mistake loss
	// for congestion and a few connections fill a path.
	tcpStripes = 16
	// One in mixEvery of a mixed link's stripes uses TCP.
	mixEvery = 4
	// mixAgainAfter is how long a QUIC link does without TCP stripes once one has failed.
	mixAgainAfter = 5 * time.Minute
)

// stripeDialer opens stripes for the side that dialled. Link.mu guards the fields below stop.
type stripeDialer struct {
	dial func(Transport) (stream, error)
	stop context.CancelFunc

	mixed      bool      // a QUIC link may add stripes over TCP
	mixAt      time.Time // but not before this
	opening    int
	openingTCP int
	retryAt    time.Time
}

// wide reports whether loss has called for many stripes.
func (l *Link) wide() bool { return len(l.stripes) > cleanPathStripes }

// considerStripes tells the window of lost packets, and asks for more stripes if it calls for them.
func (l *Link) considerStripes(now time.Time) {
	have := len(l.stripes)
	if have == 0 || l.window.near {
		return
	}
	congestionBytes, lost := 0, false
	for _, p := range l.stripes {
		path := p.path()
		congestionBytes += path.congestionBytes
		lost = lost || path.lostPackets > p.lostPackets
		p.lostPackets = path.lostPackets
	}
	l.window.wide = l.wide()
	if lost {
		l.window.onLoss(now)
	}
	want := min(l.window.wantStripes(now, have, congestionBytes/have), l.maxStripes)
	// New stripes need a handshake and a round trip of use to show their effect.
	if want <= have || !l.window.starting && now.Sub(l.askedAt) < 2*l.window.rtt {
		return
	}
	l.askedAt = now
	if l.dialer == nil {
		l.sendFrame(l.control, header{kind: kindWant, number: uint64(want)})
	}
	l.openStripes(want)
}

// openStripes dials until there are want stripes, if this side can.
func (l *Link) openStripes(want int) {
	d := l.dialer
	if d == nil || l.err != nil || time.Now().Before(d.retryAt) {
		return
	}
	for ; len(l.stripes)+d.opening < min(want, l.maxStripes); d.opening++ {
		transport := l.nextTransport()
		if transport == TCP {
			d.openingTCP++
		}
		l.running.Go(func() {
			s, err := d.dial(transport)
			l.mu.Lock()
			defer l.mu.Unlock()
			d.opening--
			if transport == TCP {
				d.openingTCP--
			}
			if err != nil {
				l.stripeFailed(transport, err)
				return
			}
			l.addStripe(newPipe(s))
		})
	}
}

// nextTransport makes a quarter of a mixed link's stripes TCP once loss has called for many. QUIC stripes start sooner,
// but each yields less the more is lost, and BBR takes up what they leave.
func (l *Link) nextTransport() Transport {
	d := l.dialer
	if d.mixed && time.Now().After(d.mixAt) && l.tcpCount()+d.openingTCP < min((len(l.stripes)+d.opening)/mixEvery, tcpStripes) {
		return TCP
	}
	return l.transport
}

func (l *Link) tcpCount() (n int) {
	for _, p := range l.stripes {
		if p.transport() == TCP {
			n++
		}
	}
	return n
}

func (l *Link) stripeFailed(transport Transport, err error) {
	switch d := l.dialer; {
	case d != nil && transport != l.transport: // the TCP port may be closed, or lead somewhere else
		d.mixAt = time.Now().Add(mixAgainAfter)
	case errors.Is(err, ErrCertificate):
		// No stripe will ever open again, and a new link starts from the certificates of today.
		l.fail(fmt.Errorf("open another connection: %w", err))
	case d != nil:
		d.retryAt = time.Now().Add(heartbeatEvery / 2)
	}
}

func (l *Link) addStripe(p *pipe) {
	// The dialler may replace stripes before this side has seen them fail.
	if l.err != nil || len(l.stripes) >= 2*l.maxStripes {
		l.running.Go(func() { p.close("no more stripes are wanted") })
		return
	}
	now := time.Now()
	p.usedAt = now
	l.stripes = append(l.stripes, p)
	l.running.Go(func() { l.read(p) })
	for len(l.out.orphans) > 0 {
		if pc := shift(&l.out.orphans); !pc.acked {
			l.place(pc, now)
		}
	}
	l.offerRoom()
}

// dropStripe closes a stripe, and gives what it had in flight to the others.
func (l *Link) dropStripe(p *pipe, cause error) {
	if p.dropped || l.err != nil {
		return
	}
	p.dropped = true
	l.stripes = slices.DeleteFunc(l.stripes, func(q *pipe) bool { return q == p })
	l.running.Go(func() { p.close("the stripe is no longer used") })
	now := time.Now()
	for _, pc := range p.unacked {
		if !pc.acked {
			l.place(pc, now)
		}
	}
	p.unacked, p.queue = nil, nil
	if refusedByPeer(cause) {
		l.stripeFailed(p.transport(), fmt.Errorf("%w by the peer: %w", ErrCertificate, cause))
	} else if cause != nil && p.transport() != l.transport {
		l.stripeFailed(p.transport(), cause)
	}
	l.offerRoom()
}

// tendStripes closes extra stripes that are idle, and replaces a missing first one.
func (l *Link) tendStripes(now time.Time) {
	if l.dialer == nil {
		return
	}
	for i := len(l.stripes) - 1; i > 0; i-- {
		if p := l.stripes[i]; len(p.unacked) == 0 && now.Sub(p.usedAt) > stripeIdle+4*l.rtt() {
			l.dropStripe(p, nil)
		}
	}
	l.openStripes(1)
}
