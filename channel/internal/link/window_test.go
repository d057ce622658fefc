package link

import (
	"cmp"
	"math/rand/v2"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// model is a sender that always has data, behind one router with an endless queue.
type model struct {
	window
	bytesPerSec float64
	pathRTT     time.Duration
	extra       func() time.Duration // delay that is not this sender's doing
	proxyRTT    time.Duration        // if set, the only round trip that the sender is shown

	now, busyUntil time.Time
	flight         []modelPiece
	flightBytes    int
}

type modelPiece struct {
	bytes         int
	sentAt, ackAt time.Time
}

func newModel(mbit float64, rtt time.Duration) *model {
	now := time.Unix(0, 0)
	return &model{
		window: newWindow(now, rtt), bytesPerSec: mbit * 125_000, pathRTT: rtt, now: now,
		extra: func() time.Duration { return 0 },
	}
}

// run returns the share of the path that was used, and the longest own queue.
func (m *model) run(d time.Duration) (share float64, worst time.Duration) {
	acked := 0
	for end := m.now.Add(d); m.now.Before(end); {
		for m.flightBytes < m.limit() {
			if m.busyUntil.Before(m.now) {
				m.busyUntil = m.now
			}
			bytes := m.pieceBytes()
			m.busyUntil = m.busyUntil.Add(time.Duration(float64(bytes) / m.bytesPerSec * float64(time.Second)))
			worst = max(worst, m.busyUntil.Sub(m.now))
			m.flight = append(m.flight, modelPiece{bytes, m.now, m.busyUntil.Add(m.pathRTT + m.extra())})
			m.flightBytes += bytes
			m.onSend(m.now, m.flightBytes)
		}
		first := m.flight[0]
		if first.ackAt.After(m.now) {
			m.now = first.ackAt
		}
		m.flight, m.flightBytes, acked = m.flight[1:], m.flightBytes-first.bytes, acked+first.bytes
		m.onAck(m.now, first.bytes, cmp.Or(m.proxyRTT, m.now.Sub(first.sentAt)))
	}
	return float64(acked) / (m.bytesPerSec * d.Seconds()), worst
}

func TestWindowFillsAPathWithAShortQueue(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		mbit               float64
		rtt, queue         time.Duration
		minPiece, maxPiece int
	}{
		{0.064, 100 * ms, 1000 * ms, 1 << 10, 2 << 10},
		{2, 30 * ms, 100 * ms, 1 << 10, 8 << 10},
		{20, 600 * ms, 300 * ms, 16 << 10, 16 << 10},
		{100, 100 * ms, 50 * ms, 16 << 10, 18 << 10},
		{1000, 10 * ms, 10 * ms, 128 << 10, 256 << 10},
		{4000, ms / 5, 20 * ms, 256 << 10, 256 << 10},
	} {
		m := newModel(c.mbit, c.rtt)
		m.run(30*c.rtt + time.Second)
		share, worst := m.run(60 * time.Second)
		if piece := m.pieceBytes(); share < 0.93 || worst > c.queue || piece < c.minPiece || piece > c.maxPiece {
			t.Errorf("%+v: share %.2f, queue %v, piece %d", c, share, worst, piece)
		}
	}
}

func TestWindowFollowsAChangingPath(t *testing.T) {
	m := newModel(100, 20*time.Millisecond)
	m.run(5 * time.Second)
	for _, c := range []struct {
		mbit float64
		rtt  time.Duration
	}{{100, 200 * time.Millisecond}, {100, 40 * time.Millisecond}, {10, 40 * time.Millisecond}, {200, 40 * time.Millisecond}} {
		m.bytesPerSec, m.pathRTT = c.mbit*125_000, c.rtt
		m.run(25 * time.Second)
		if share, worst := m.run(10 * time.Second); share < 0.9 || worst > 2*c.rtt {
			t.Errorf("%+v: share %.2f, queue %v", c, share, worst)
		}
	}
}

// Such delay is taken for one other flow, so the window must keep at least half.
func TestWindowIsNotStarvedByDelayThatItDoesNotCause(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, extra := range map[string]func() time.Duration{
		"another flow's queue": func() time.Duration { return 90 * time.Millisecond },
		"jitter":               func() time.Duration { return time.Duration(random.Int64N(int64(60 * time.Millisecond))) },
	} {
		m := newModel(100, 100*time.Millisecond)
		m.run(3 * time.Second)
		m.extra = extra
		if share, _ := m.run(30 * time.Second); share < 0.5 {
			t.Errorf("%s: share %.2f", name, share)
		}
	}
}

func TestWindowOpensOnAPathWhoseJitterExceedsItsRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	m := newModel(20, 30*time.Millisecond)
	m.extra = func() time.Duration { return time.Duration(random.Int64N(int64(60 * time.Millisecond))) }
	m.run(10 * time.Second)
	if share, worst := m.run(30 * time.Second); share < 0.9 || worst > maxJitter {
		t.Errorf("share %.2f, queue %v", share, worst)
	}
}

func TestWindowHoldsASecondOfAPathThatAProxyHides(t *testing.T) {
	m := newModel(0.064, 20*time.Millisecond)
	m.overTCP, m.proxyRTT = true, 10*time.Microsecond
	if share, worst := m.run(30 * time.Second); share < 0.9 || worst > 1500*time.Millisecond {
		t.Errorf("share %.2f, queue %v", share, worst)
	}
}

func TestWhenStripesAreWanted(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		name       string
		rtt, queue time.Duration
		busy, lost bool
		congestion int
		have, want int
	}{
		{"lossy", 100 * ms, 0, true, true, 14 << 10, 4, 40},
		{"clean and long", 100 * ms, 0, true, false, 1 << 20, 2, 4},
		{"clean, with enough", 100 * ms, 0, true, true, 1 << 20, 4, 4},
		{"loss from a full queue", 100 * ms, 25 * ms, true, true, 14 << 10, 8, 8},
		{"little to send", 100 * ms, 0, false, true, 14 << 10, 8, 8},
		{"one site", ms / 5, 0, true, true, 14 << 10, 1, 1},
	} {
		now := time.Unix(0, 0)
		w := newWindow(now, c.rtt)
		w.bytes, w.starting = 1<<20, false
		for range 4 {
			w.onSend(now, 100<<10)
			if c.busy {
				w.noteStripesBusy()
			}
			now = now.Add(150 * ms)
			w.onAck(now, 100<<10, c.rtt+c.queue)
		}
		if c.lost {
			w.onLoss(now)
		}
		if got := w.wantStripes(now, c.have, c.congestion); got != c.want {
			t.Errorf("%s: %d stripes, want %d", c.name, got, c.want)
		}
	}
}

func TestLossWithNoQueueOpensAStartingWindow(t *testing.T) {
	const rtt = 100 * time.Millisecond
	for _, c := range []struct {
		name           string
		queue          time.Duration
		flight         int
		limit, stripes int
	}{
		{"a file", 0, 128 << 10, 512 << 10, 64},
		{"a trickle", 0, 1 << 10, 128 << 10, 1},
		{"a full queue", 80 * time.Millisecond, 128 << 10, 128 << 10, 1},
	} {
		now := time.Unix(0, 0)
		w := newWindow(now, rtt)
		w.onSend(now, c.flight)
		now = now.Add(2 * rtt)
		w.onAck(now, 1, rtt+c.queue)
		w.bytes = 128 << 10
		w.onLoss(now)
		limit, stripes := w.limit(), w.wantStripes(now, 1, 14<<10)
		w.onSend(now, limit)
		w.onLoss(now.Add(rtt / 2))
		if w.limit() != c.limit || stripes != c.stripes {
			t.Errorf("%s: %d and then %d bytes, and %d stripes", c.name, limit, w.limit(), stripes)
		}
	}
}

func TestWindowStaysWithinItsBounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		now := time.Unix(0, 0)
		duration := rapid.Map(rapid.Int64Range(0, int64(time.Minute)), func(n int64) time.Duration { return time.Duration(n) })
		w := newWindow(now, duration.Draw(t, "first"))
		for range 50 {
			w.onSend(now, rapid.IntRange(1, 1<<27).Draw(t, "flight"))
			now = now.Add(duration.Draw(t, "step"))
			w.onAck(now, rapid.IntRange(1, 1<<27).Draw(t, "acked"), duration.Draw(t, "rtt"))
			if w.limit() < MinRoomBytes || w.limit() > maxWindowBytes || w.pieceBytes() < MinRoomBytes || w.pieceBytes() > fastPieceBytes {
				t.Fatalf("limit %d, piece %d", w.limit(), w.pieceBytes())
			}
		}
	})
}

func TestSeenSetAgreesWithAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var s seenSet
		known := map[uint64]bool{}
		for _, n := range rapid.SliceOf(rapid.Uint64Range(0, 20)).Draw(t, "numbers") {
			if s.add(n) == known[n] {
				t.Fatalf("wrong answer for %d", n)
			}
			known[n] = true
			if int(s.next)+len(s.above) != len(known) || known[s.next] {
				t.Fatalf("the set is %+v", s)
			}
		}
	})
}
