package link

import "time"

const (
	minWindowBytes     = 2 << 10
	initialWindowBytes = 8 << 10 // a second of the slowest link
	smallWindowBytes   = 384 << 10
	nearWindowBytes    = 1 << 20
	maxWindowBytes     = 64 << 20

	widePieceBytes = 16 << 10
	fastPieceBytes = 256 << 10

	// nearRTT is the round trip below which a path counts as one site's network.
	nearRTT       = time.Millisecond
	nearDelay     = 250 * time.Millisecond
	minTarget     = 5 * time.Millisecond
	maxTarget     = 2 * time.Second
	maxJitter     = 250 * time.Millisecond // the most that jitter makes of the target
	minRound      = 10 * time.Millisecond
	shareBytes    = 64 << 10
	calmRounds    = 3
	flatRounds    = 6
	competeRounds = 10
	competeFor    = 5 * time.Second
	// competeStepBytes is the most growth in a round beside another flow: a few packets, as TCP grows.
	competeStepBytes = 8 << 10

	// cleanPathStripes is the most stripes on a path that is not lossy.
	cleanPathStripes = 4
	// lossyStripeBytes is the congestion window below which loss, and not the
	// path's capacity, is taken to hold a connection back.
	lossyStripeBytes = 128 << 10
	// lossGrowth is how much a starting window grows in a round trip on a lossy path.
	lossGrowth = 4
	// minStripeBytes is the least share of the window that pays for a stripe's handshake.
	minStripeBytes = 4 << 10
)

// window decides how many bytes may be in flight on all stripes together, how
// large a piece is, and when more stripes would help. It aims at a short,
// steady queue in the path's slowest router. It does no I/O and reads no clock;
// docs/internals/links.md gives the rule in words.
type window struct {
	bytes    float64
	starting bool // growing fast, until a queue first lasts a whole round
	// overTCP calls for more care, since a proxy that ends TCP hides its queue from the transport's round trip.
	overTCP bool

	rtt      time.Duration // smoothed
	minRTT   time.Duration // the lowest smoothed value; the lowest sample would make jitter look like a queue
	minRTTAt time.Time
	latest   time.Duration // the last sample
	jitter   time.Duration // the smoothed step from one sample to the next
	near     bool          // a round trip has been under nearRTT
	rate     float64       // bytes acknowledged a second

	// A drain lowers the window for a moment, to see the path without its queue.
	drainBytes float64 // 0 except during a drain and the climb back from it
	drainUntil time.Time
	drainMin   time.Duration

	roundsBusy   int // in a row, in which the stripes were the limit
	roundsCalm   int // in a row, with next to no queue
	randomLossAt time.Time
	lossGrowthAt time.Time // when loss last opened the window
	wide         bool      // stripes.wide, as of the last look at the stripes

	over          standingQueue
	competeUntil  time.Time
	competeTarget time.Duration

	round, last round
}

// round is what happened in about one round trip.
type round struct {
	start       time.Time
	length      time.Duration // once it has ended
	ackedBytes  int
	peakBytes   int // the most in flight
	filled      bool
	stripesBusy bool // the window had room and no stripe was free
	lowestRTT   time.Duration
	minRTT      time.Duration // the window's, as the round began
}

func (r round) heldBack() bool { return r.filled || r.stripesBusy }

// standingQueue is a run of rounds with the queue over its target.
type standingQueue struct {
	rounds          int
	bytes           float64       // the window as it began
	lowest, highest time.Duration // of the rounds' lowest round trips
}

// newWindow takes the handshake's round trip, or 0 if that is unknown.
func newWindow(now time.Time, rtt time.Duration) window {
	return window{
		bytes: initialWindowBytes, starting: true, roundsCalm: calmRounds, round: round{start: now, minRTT: rtt},
		rtt: rtt, minRTT: rtt, minRTTAt: now,
	}
}

func (w *window) limit() int {
	if w.drainBytes > 0 {
		return int(min(w.drainBytes, w.bytes))
	}
	return int(w.bytes)
}

// pieceBytes is a sixth of a small window and 16 KiB of a large one. On a
// fast path it is what goes in 1.3 ms, if that is more.
func (w *window) pieceBytes() int {
	fast := w.rate * 0.0013
	if w.near {
		fast = w.bytes / 4 // here the rate shows the owner's pace, not the path's
	}
	return int(max(MinRoomBytes, min(w.bytes/6, widePieceBytes), min(fast, fastPieceBytes)))
}

// baseTarget lies above jitter, which no yielding removes. A link's own queue changes little between two samples.
func (w *window) baseTarget() time.Duration {
	return max(w.minRTT*3/10, minTarget, min(4*w.jitter, maxJitter))
}

// target is the queueing delay to aim at. A slower sender tolerates a little
// more, so that two which see the same queue drift toward equal shares.
func (w *window) target(now time.Time) time.Duration {
	if now.Before(w.competeUntil) {
		return w.competeTarget
	}
	base := w.baseTarget()
	if w.starting {
		return base
	}
	if w.wide {
		base *= 2 // acknowledgements come in bursts as gaps are filled, and a short queue would run dry between them
	}
	return base*3/4 + min(base*3/4, w.timeFor(shareBytes))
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

// noteRTT takes any round trip that was seen. One far below the smoothed ones
// is not jitter: the others, such as a slow path's handshake, met a queue.
func (w *window) noteRTT(rtt time.Duration) {
	if rtt > 0 {
		w.minRTT, w.drainMin = min(w.minRTT, rtt*3/2), min(w.drainMin, rtt*3/2)
		w.near = w.near || rtt < nearRTT
	}
}

func (w *window) sample(now time.Time, rtt time.Duration) {
	if w.rtt == 0 {
		w.rtt, w.minRTT = rtt, rtt
	}
	if w.latest > 0 {
		w.jitter += ((rtt - w.latest).Abs() - w.jitter) / 16
	}
	w.latest = rtt
	w.rtt += (rtt - w.rtt) / 4
	w.minRTT = min(w.minRTT, w.rtt)
	w.noteRTT(rtt)
	if w.round.lowestRTT == 0 || rtt < w.round.lowestRTT {
		w.round.lowestRTT = rtt
	}
	if w.queue() < w.baseTarget()/8 {
		w.minRTTAt = now
	}
	switch {
	case !w.drainUntil.IsZero():
		w.drainMin = min(w.drainMin, w.rtt)
		if now.After(w.drainUntil) {
			w.minRTT, w.minRTTAt, w.drainUntil = w.drainMin, now, time.Time{}
		}
	case now.Sub(w.minRTTAt) > w.minRTTLifetime(now):
		// Each acknowledgement is a sample, and a small window needs time to give enough.
		w.drainUntil, w.drainMin = now.Add(max(2*w.rtt, 2*minRound, w.timeFor(10*w.pieceBytes()))), w.rtt
		w.drainBytes = max(MinRoomBytes, w.bytes*0.8*float64(w.minRTT)/float64(w.rtt)-float64(w.pieceBytes()))
	}
}

// sharedLately reports whether another flow's queue was seen a short while ago.
func (w *window) sharedLately(now time.Time) bool {
	return now.Before(w.competeUntil.Add(2 * competeFor))
}

// minRTTLifetime is longer beside another flow, whose queue a drain would take
// for a part of the path.
func (w *window) minRTTLifetime(now time.Time) time.Duration {
	if w.sharedLately(now) {
		return time.Minute
	}
	return 10 * time.Second
}

// timeFor is how long bytes take at the present rate, up to maxTarget.
func (w *window) timeFor(bytes int) time.Duration {
	return time.Duration(min(float64(bytes)/w.rate, maxTarget.Seconds()) * float64(time.Second))
}

// used is the most that has lately been in flight.
func (w *window) used() float64 { return float64(max(w.round.peakBytes, w.last.peakBytes)) }

func (w *window) adjust(now time.Time, acked float64) {
	used := w.used()
	spare := w.target(now) - w.queue()
	switch {
	case !w.drainUntil.IsZero():
	case w.drainBytes > 0:
		w.drainBytes += acked / 2
		if w.drainBytes >= w.bytes {
			w.drainBytes = 0
		}
	case w.starting && w.bytes < smallWindowBytes && w.queue() < w.baseTarget()/8:
		// This makes up for a first window that suits the slowest link.
		w.bytes += 3 * acked
		if !w.overTCP {
			w.bytes += 4 * acked
		}
	case w.starting && spare > 0 && w.bytes < 2*used:
		// The queue shows a round trip late, so growth slows before it does.
		w.bytes += acked * 0.3 * float64(spare) / float64(w.target(now))
	case spare > 0 && w.bytes*0.8 > used:
	case spare > 0 && w.queue() > w.baseTarget() && now.Before(w.competeUntil):
		w.bytes += acked * min(competeStepBytes/w.bytes, 1.0/16)
	default:
		w.bytes += acked * min(1, 0.5*float64(spare)/float64(w.rtt))
	}
	// Less than the path delivers with no queue would only waste it: the delay
	// is then jitter, or a busy processor.
	floor := w.rate * max(w.minRTT*3/4, minTarget).Seconds()
	if w.near { // within a site, a busy processor is the likeliest cause of even a long delay
		floor = max(floor, min(w.rate*nearDelay.Seconds(), nearWindowBytes))
	}
	w.bytes = min(max(w.bytes, floor, minWindowBytes), maxWindowBytes)
}

func (w *window) endRound(now time.Time) {
	r := w.round
	r.length = now.Sub(r.start)
	rate := float64(r.ackedBytes) / r.length.Seconds()
	if w.near && rate > w.rate { // rounds are short here, and a late acknowledgement makes the next look fast
		rate = max(w.rate, float64(r.ackedBytes+w.last.ackedBytes)/(r.length+w.last.length).Seconds())
	}
	switch {
	case rate > w.rate:
		w.rate += (rate - w.rate) / 2
	case r.heldBack() && w.drainBytes == 0: // otherwise the path was not the limit
		w.rate += (rate - w.rate) / 4
	}
	// A window that has just been lowered sends nothing for a round. Under loss, one may end with little acknowledged.
	if (r.filled || r.peakBytes == 0) && w.overTCP && !w.lossy(now) {
		w.bytes = max(minWindowBytes, min(w.bytes, w.rate*max(time.Second, 10*w.rtt).Seconds()))
	}

	w.last, w.round = r, round{start: now, minRTT: w.minRTT}
	w.watchStandingQueue(now, r)

	w.roundsBusy++
	if !r.stripesBusy || r.filled {
		w.roundsBusy = 0
	}
	queued := r.lowestRTT-w.minRTT > w.baseTarget()/2
	if w.starting && queued && w.wide {
		w.bytes = min(w.bytes, w.used()) // the last growth went further than the stripes did
	}
	w.starting = w.starting && !queued
	// If the lowest round trip has fallen, what looked like no queue was one.
	w.roundsCalm++
	if queued || r.minRTT-w.minRTT > w.baseTarget()/2 {
		w.roundsCalm, w.randomLossAt = 0, time.Time{}
	}
}

// watchStandingQueue deals with delay that outlasts this link's yielding, and
// would starve it if it yielded further.
func (w *window) watchStandingQueue(now time.Time, r round) {
	if w.queue() <= w.target(now) {
		w.over = standingQueue{}
		return
	}
	o := &w.over
	o.rounds++
	if o.rounds == 1 {
		o.bytes = w.bytes
		return // its samples may be from before the delay rose
	}
	if o.lowest == 0 || r.lowestRTT < o.lowest {
		o.lowest = r.lowestRTT
	}
	o.highest = max(o.highest, r.lowestRTT)
	switch {
	case o.bytes <= 2*initialWindowBytes:
		// On a slow path the smallest window makes a queue, and there was nothing to yield.
		return
	case o.rounds >= flatRounds && o.highest-o.lowest < o.lowest/25 && r.filled && w.bytes < o.bytes/3:
		// Nothing moves it, so it is the path's own.
		w.minRTT, w.minRTTAt, w.starting = o.lowest, now, true
		w.rtt = max(w.rtt, w.minRTT)
		w.roundsCalm = 0
		w.bytes = o.bytes
	case o.rounds >= competeRounds && w.bytes < o.bytes*2/3:
		// It is another flow's queue. Aim above it for a while.
		if !w.sharedLately(now) {
			o.bytes *= 0.6 // the window had the path to itself
		}
		w.bytes = max(w.bytes, o.bytes)
		w.competeUntil, w.competeTarget = now.Add(competeFor), min(2*w.queue(), maxTarget)
	default:
		return
	}
	w.over = standingQueue{}
}

// onLoss says that packets have been lost since it was last called.
func (w *window) onLoss(now time.Time) {
	if w.roundsCalm < calmRounds {
		return // a queue may have overflowed
	}
	w.randomLossAt = now
	// Most of the window now waits behind gaps, so acknowledgements alone would open it slowly.
	if w.starting && w.queue() < w.baseTarget()/2 && now.Sub(w.lossGrowthAt) >= w.rtt {
		w.bytes, w.lossGrowthAt = max(w.bytes, min(lossGrowth*w.used(), maxWindowBytes)), now
	}
}

func (w *window) lossy(now time.Time) bool { return now.Sub(w.randomLossAt) < 8*w.rtt }

// wantStripes returns how many stripes are called for, given how many there are and their mean congestion window.
func (w *window) wantStripes(now time.Time, have, congestionBytes int) int {
	lossy, want := w.lossy(now), have
	switch {
	case w.near || w.roundsCalm == 0 || now.Before(w.competeUntil):
	case lossy && w.starting && congestionBytes < lossyStripeBytes && (w.round.heldBack() || w.last.heldBack()):
		want = max(cleanPathStripes, int(lossGrowth*w.used())/(2*minStripeBytes)) // for the window after its next growth
	case lossy && have >= cleanPathStripes && congestionBytes < lossyStripeBytes && w.roundsBusy > 0:
		factor := max(2, int(w.bytes)/max(w.last.peakBytes, 1)) // as many as would fill the window
		want = min(factor*have, int(w.bytes)/(2*minStripeBytes))
	case lossy && have < cleanPathStripes && w.roundsBusy > 0:
		want = cleanPathStripes
	case w.roundsBusy >= 3 && !w.sharedLately(now): // longer than a connection takes to open its own window
		want = min(2*have, cleanPathStripes)
	}
	return max(have, min(want, int(w.bytes)/minStripeBytes))
}
