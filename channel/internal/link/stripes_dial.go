package link

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// tcpStripes is the most stripes over TCP, where BBR does not mistake loss
	// for congestion and a few connections fill a path.
	tcpStripes = 16
	// One in mixEvery of a mixed link's stripes uses TCP.
	mixEvery = 4
	// mixAgainAfter is how long a QUIC link does without TCP stripes once one has failed.
	mixAgainAfter = 5 * time.Minute
)

// stripeDialer opens stripes for the side that dialled. Link.mu guards the fields below mixed.
type stripeDialer struct {
	dial  func(Transport) (stream, error)
	stop  context.CancelFunc
	mixed bool // a QUIC link may add stripes over TCP

	mixAt      time.Time // no TCP stripe is added before this
	retryAt    time.Time // no stripe at all is dialled before this
	opening    int
	openingTCP int
	tickBytes  int // of pieces in both directions, since the last tick
}

// choose returns the transport of a new stripe: the link's own, except for a quarter of a mixed link's many
// stripes. QUIC stripes start sooner, but each yields less the more is lost, and BBR takes up what they leave.
func (d *stripeDialer) choose(transport Transport, have *stripes, now time.Time) Transport {
	if d.mixed && now.After(d.mixAt) && have.tcpCount()+d.openingTCP < min((have.count()+d.opening)/mixEvery, tcpStripes) {
		return TCP
	}
	return transport
}

func (d *stripeDialer) begin(transport Transport) {
	d.opening++
	if transport == TCP {
		d.openingTCP++
	}
}

func (d *stripeDialer) end(transport Transport) {
	d.opening--
	if transport == TCP {
		d.openingTCP--
	}
}

// considerStripes asks for more stripes, if the path calls for them.
func (l *Link) considerStripes(now time.Time) {
	want, more := l.congestion.wantStripes(now, &l.stripes)
	if !more {
		return
	}
	if l.dialer == nil {
		l.sendFrame(l.control, header{kind: kindWant, number: uint64(want)})
	}
	l.openStripes(want)
}

// openStripes dials until there are want stripes, if this side can.
func (l *Link) openStripes(want int) {
	d, now := l.dialer, time.Now()
	if d == nil || l.err != nil || now.Before(d.retryAt) {
		return
	}
	for l.stripes.count()+d.opening < min(want, l.stripes.most) {
		l.dialStripe(d.choose(l.transport, &l.stripes, now))
	}
}

func (l *Link) dialStripe(transport Transport) {
	d := l.dialer
	d.begin(transport)
	l.running.Go(func() {
		s, err := d.dial(transport)
		l.mu.Lock()
		defer l.mu.Unlock()
		d.end(transport)
		if err != nil {
			l.stripeFailed(transport, err)
			return
		}
		l.addStripe(newPipe(s, false))
	})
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
	if l.err == nil {
		now := time.Now()
		if orphans, ok := l.stripes.add(p, now); ok {
			l.running.Go(func() { l.read(p) })
			l.slowKeepAlive(p)
			l.preferIfNear(p)
			l.resend(orphans, now)
			l.offerRoom()
			return
		}
	}
	l.running.Go(func() { p.close("no more stripes are wanted") })
}

// dropStripe closes a stripe, and gives what it had in flight to the others. cause is nil for one that was idle.
func (l *Link) dropStripe(p *pipe, cause error) {
	if p.dropped || l.err != nil {
		return
	}
	l.resend(l.stripes.remove(p), time.Now())
	l.running.Go(func() { p.close("the stripe is no longer used") })
	if refusedByPeer(cause) {
		l.stripeFailed(p.transport(), fmt.Errorf("%w by the peer: %w", ErrCertificate, cause))
	} else if cause != nil && p.transport() != l.transport {
		l.stripeFailed(p.transport(), cause)
	}
	l.offerRoom()
}
