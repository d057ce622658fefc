package link

import "time"

// congestion decides how much a link may send. Pieces are limited by the window, urgent data in control frames by a
// window of its own, and both by the bandwidth cap. It does no I/O and reads no clock.
type congestion struct {
	window window
	urgent urgentWindow
	bucket bucket

	flightBytes int       // of pieces that are sent and not acknowledged
	quietBytes  int       // sent since an acknowledgement was last asked for
	sentAt      time.Time // the last new piece
	askedAt     time.Time // when more stripes were last asked for
}

func newCongestion(now time.Time, path pathState, transport Transport) congestion {
	w := newWindow(now, path.smoothedRTT)
	w.overTCP = transport == TCP
	w.noteRTT(path.minRTT)
	return congestion{window: w, urgent: urgentWindow{limitBytes: initialUrgentBytes}}
}

// full reports whether new pieces must wait for an acknowledgement.
func (c *congestion) full(s *stripes) bool {
	return c.flightBytes >= c.window.limit() || s.tooFarAhead()
}

func (c *congestion) pieceBytes(s *stripes) int {
	size := min(c.window.pieceBytes(), c.bucket.pieceBytes())
	if s.wide() {
		// Each stripe may send its piece in one burst, and together they must fit a router's queue. The slowest must
		// also not take many round trips over one.
		size = min(size, c.window.limit()/(8*s.count()))
	}
	return max(MinRoomBytes, size)
}

func (c *congestion) controlBytes() int {
	return max(MinRoomBytes, min(c.urgent.limitBytes/4, c.bucket.pieceBytes(), MaxControlBytes/2))
}

// onSend counts a new piece, and reports whether its acknowledgement can wait. A lone small piece then costs no packet
// in return: its acknowledgement goes with the next thing that the peer sends on the stripe, or its next tick.
func (c *congestion) onSend(now time.Time, bytes int, s *stripes) (quiet bool) {
	c.sentAt = now
	c.flightBytes += bytes
	c.quietBytes += bytes
	c.window.onSend(now, c.flightBytes)
	quiet = s.single() && c.quietBytes < c.pieceBytes(s)/2 && !c.full(s)
	if !quiet {
		c.quietBytes = 0
	}
	return quiet
}

// onAck takes newly acknowledged bytes and the latest round trip. It reports whether a round has ended.
func (c *congestion) onAck(now time.Time, bytes int, rtt time.Duration) bool {
	c.flightBytes -= bytes
	return c.window.onAck(now, bytes, rtt)
}

// wantStripes tells the window of lost packets. If more stripes should be asked for now, it returns how many in all.
func (c *congestion) wantStripes(now time.Time, s *stripes) (want int, more bool) {
	w := &c.window
	if s.count() == 0 || w.near {
		return 0, false
	}
	congestionBytes, lost := s.measure()
	w.wide = s.wide()
	if lost {
		w.onLoss(now)
	}
	want = min(w.wantStripes(now, s.count(), congestionBytes), s.most)
	// New stripes need a handshake and a round trip of use to show their effect.
	if want <= s.count() || !w.starting && now.Sub(c.askedAt) < 2*w.rtt {
		return 0, false
	}
	c.askedAt = now
	return want, true
}

// needsLossTimer reports whether a transfer may be at its start or its tail. There, loss holds up the acknowledgements
// that otherwise drive a link.
func (c *congestion) needsLossTimer(s *stripes) bool {
	starting := c.window.starting && !c.window.near && c.flightBytes >= initialWindowBytes/2
	return c.flightBytes > 0 && (len(s.carriers()) > 1 || starting)
}

const (
	minUrgentBytes     = 4 << 10
	initialUrgentBytes = 8 << 10
	maxUrgentBytes     = 1 << 20
	// urgentDelay is how long control frames may wait, beyond two round trips,
	// before less urgent data is let in among them.
	urgentDelay = 100 * time.Millisecond
)

// urgentWindow keeps urgent data from piling up in the transport, in front of heartbeats. Control frames have no
// acknowledgements, so it has a ping sent behind them. The answer shows that they have arrived.
type urgentWindow struct {
	limitBytes  int
	flightBytes int    // not known to have arrived
	pingedBytes int    // of those, sent before the ping; 0 if there is none
	ping        uint64 // its number
}

func (u *urgentWindow) full() bool      { return u.flightBytes >= u.limitBytes }
func (u *urgentWindow) needsPing() bool { return u.pingedBytes == 0 && u.flightBytes >= u.limitBytes/2 }

func (u *urgentWindow) onSend(bytes int)     { u.flightBytes += bytes }
func (u *urgentWindow) onPing(number uint64) { u.pingedBytes, u.ping = u.flightBytes, number }

// onPong takes the number and the round trip of an answered ping, and reports whether that made room.
func (u *urgentWindow) onPong(number uint64, rtt, minRTT time.Duration) bool {
	if u.pingedBytes == 0 || number < u.ping {
		return false
	}
	if rtt > 2*minRTT+urgentDelay {
		u.limitBytes = max(u.limitBytes/2, minUrgentBytes)
	} else if u.full() && rtt < minRTT+urgentDelay {
		u.limitBytes = min(u.limitBytes*2, maxUrgentBytes)
	}
	u.flightBytes -= u.pingedBytes
	u.pingedBytes = 0
	return true
}
