package link

import "time"

// Within one site nothing is lost and the processor is the limit. QUIC pays for each packet there, and TCP leaves
// packets to the kernel and the network card. So a busy QUIC link moves its pieces to one TCP stripe, the near stripe.

// nearStripeBytes is how much must pass between two ticks to pay for the near stripe's handshake.
const nearStripeBytes = 256 << 10

// considerNearStripe counts a piece in either direction, and dials the near stripe once that is worth it.
func (l *Link) considerNearStripe(pieceBytes int, now time.Time) {
	d := l.dialer
	if d == nil || !d.mixed || !l.congestion.window.near || l.stripes.near != nil {
		return
	}
	d.tickBytes += pieceBytes
	if d.tickBytes >= nearStripeBytes && d.opening == 0 && now.After(d.mixAt) && l.stripes.count() < l.stripes.most {
		l.dialStripe(TCP)
	}
}

// preferIfNear makes a new stripe the near stripe, if it is one.
func (l *Link) preferIfNear(p *pipe) {
	if l.congestion.window.near && p.transport() != l.transport {
		l.stripes.near = p
	}
}
