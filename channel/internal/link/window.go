package link

import "time"

const (
	minWindowBytes     = 3 << 10
	initialWindowBytes = 16 << 10 // two seconds of the slowest link
	nearWindowBytes    = 256 << 10
	maxWindowBytes     = 64 << 20

	widePieceBytes = 16 << 10
	fastPieceBytes = 256 << 10

	// nearRTT is the round trip below which a path counts as one site's network.
	nearRTT        = time.Millisecond
	minTarget      = 5 * time.Millisecond
	maxTarget      = 2 * time.Second
	minRound       = 10 * time.Millisecond
	shareBytes     = 64 << 10
	competeRounds  = 10
	competeFor     = 5 * time.Second
	minRTTLifetime = 10 * time.Second

	// cleanPathStripes is the most stripes on a path that is not lossy.
	cleanPathStripes = 4
	// lossyStripeBytes is the congestion window below which loss, and not the
	// path's capacity, is taken to hold a connection back.
	lossyStripeBytes = 128 << 10
)

// window decides how many bytes may be in flight on all stripes together, how
// large a piece is, and when more stripes would help. It aims at a short,
// steady queue in the path's slowest router. It does no I/O and reads no clock;
// docs/transports.md gives the rule in words.
type window struct {
	bytes    float64
	starting bool // doubling each round trip

	rtt      time.Duration // smoothed
	minRTT   time.Duration
	minRTTAt time.Time
	rate     float64 // bytes acknowledged a second

	// A drain lowers the window for a moment, to see the path without its queue.
	drainUntil time.Time
	drainMin   time.Duration

	roundsOver    int
	competeUntil  time.Time
	competeTarget time.Duration

	round, last round
}

// round is what happened in about one round trip.
type round struct {
	start       time.Time
	ackedBytes  int
	peakBytes   int // the most in flight
	filled      bool
	stripesBusy bool // the window had room and no stripe was free
	lowestRTT   time.Duration
}

// newWindow takes the handshake's round trip, or 0 if that is unknown.
func newWindow(now time.Time, rtt time.Duration) window {
	return window{bytes: initialWindowBytes, starting: true, rtt: rtt, minRTT: rtt, minRTTAt: now, round: round{start: now}}
}

func (w *window) limit() int {
	if !w.drainUntil.IsZero() {
		return int(w.bytes * 0.6)
	}
	return int(w.bytes)
}

// pieceBytes is a quarter of a small window and 16 KiB of a large one. On a
// fast path it is what the window sends in about 1.3 ms, if that is more.
func (w *window) pieceBytes() int {
	fast := w.bytes * float64(1300*time.Microsecond) / float64(w.minRTT+w.baseTarget())
	return int(max(MinRoomBytes, min(w.bytes/4, widePieceBytes), min(fast, fastPieceBytes)))
}

func (w *window) baseTarget() time.Duration { return max(w.minRTT*3/10, minTarget) }

// target is the queueing delay to aim at. A slower sender tolerates a little
// more, so that two which see the same queue drift toward equal shares.
func (w *window) target(now time.Time) time.Duration {
	if now.Before(w.competeUntil) {
		return w.competeTarget
	}
	base := w.baseTarget()
	if w.starting || w.rate == 0 {
		return base
	}
	return base*3/4 + min(base, time.Duration(shareBytes/w.rate*float64(time.Second)))
}

func (w *window) queue() time.Duration { return w.rtt - w.minRTT }

// onSend takes the bytes in flight, including a new piece.
func (w *window) onSend(now time.Time, flightBytes int) {
	if w.round.peakBytes == 0 && w.round.ackedBytes == 0 && now.Sub(w.round.start) > w.rtt {
		w.round.start = now // idle time is no part of a round
	}
	w.round.peakBytes = max(w.round.peakBytes, flightBytes)
	w.round.filled = w.round.filled || flightBytes >= w.limit()
}

func (w *window) noteStripesBusy() { w.round.stripesBusy = true }

// onAck takes newly acknowledged bytes and the transport's latest round trip.
// It reports whether a round has ended.
func (w *window) onAck(now time.Time, bytes int, rtt time.Duration) bool {
	w.sample(now, max(rtt, time.Microsecond))
	w.round.ackedBytes += bytes
	w.adjust(now, float64(bytes))
	if now.Sub(w.round.start) < max(w.rtt, minRound) {
		return false
	}
	w.endRound(now)
	return true
}

func (w *window) sample(now time.Time, rtt time.Duration) {
	if w.rtt == 0 {
		w.rtt = rtt
	}
	w.rtt += (rtt - w.rtt) / 4
	if w.round.lowestRTT == 0 || rtt < w.round.lowestRTT {
		w.round.lowestRTT = rtt
	}
	if w.minRTT == 0 || rtt <= w.minRTT {
		w.minRTT, w.minRTTAt = rtt, now
	}
	switch {
	case !w.drainUntil.IsZero():
		if w.drainMin = min(w.drainMin, rtt); now.After(w.drainUntil) {
			w.minRTT, w.minRTTAt, w.drainUntil = w.drainMin, now, time.Time{}
		}
	case now.Sub(w.minRTTAt) > minRTTLifetime:
		w.drainUntil, w.drainMin = now.Add(2*max(w.rtt, minRound)), rtt
	}
	w.rtt = max(w.rtt, w.minRTT)
}

func (w *window) adjust(now time.Time, acked float64) {
	used := float64(max(w.round.peakBytes, w.last.peakBytes))
	spare := w.target(now) - w.queue()
	switch {
	case w.starting && spare < 0:
		w.starting = false
		w.bytes /= 2
	case w.starting:
		if w.bytes < 2*used || w.minRTT < nearRTT && w.bytes < nearWindowBytes {
			w.bytes += acked
		}
	case spare < 0 || w.bytes*0.8 <= used:
		w.bytes += acked * min(1, 0.5*float64(spare)/float64(w.rtt))
	}
	// Less than the path delivers with no queue would only waste it: the delay
	// is then jitter, or a busy processor.
	floor := w.rate * max(w.minRTT*3/4, minTarget).Seconds()
	w.bytes = min(max(w.bytes, floor, minWindowBytes), maxWindowBytes)
}

func (w *window) endRound(now time.Time) {
	r := w.round
	rate := float64(r.ackedBytes) / now.Sub(r.start).Seconds()
	switch {
	case rate > w.rate:
		w.rate += (rate - w.rate) / 2
	case r.filled || r.stripesBusy: // otherwise the owner had too little to send
		w.rate += (rate - w.rate) / 4
	}
	if r.filled {
		// A proxy that ends TCP hides its queue from the transport's round trip.
		w.bytes = max(minWindowBytes, min(w.bytes, w.rate*max(time.Second, 10*w.rtt).Seconds()))
	}

	// A queue that outlasts our yielding is someone else's. Yielding further
	// would starve this link, so the target goes above that queue for a while.
	if w.roundsOver++; w.queue() <= w.target(now)*5/4 {
		w.roundsOver = 0
	}
	if w.roundsOver >= competeRounds {
		w.roundsOver = 0
		w.competeUntil, w.competeTarget = now.Add(competeFor), min(2*w.queue(), maxTarget)
	}
	w.last, w.round = r, round{start: now}
}

// wantStripes returns how many stripes the round that just ended calls for,
// given how many there are, their mean congestion window, and whether they have
// lost packets.
func (w *window) wantStripes(now time.Time, have, congestionBytes int, lost bool) int {
	r := w.last
	if !r.stripesBusy || r.filled || w.minRTT < nearRTT || now.Before(w.competeUntil) ||
		r.lowestRTT-w.minRTT > w.baseTarget()/2 {
		return have
	}
	if lost && congestionBytes < lossyStripeBytes {
		return 4 * have
	}
	return max(have, min(2*have, cleanPathStripes))
}
