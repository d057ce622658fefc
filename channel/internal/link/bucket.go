package link

import (
	"math"
	"time"
)

const (
	// bucketBurst is how much unused time a capped link may make up for. It
	// covers late timers, and is 1% of ten seconds.
	bucketBurst = 100 * time.Millisecond
	// packetOverhead is about half of what packet headers add, so that both the
	// payload and the bytes on the wire lie within a few percent of the cap.
	packetOverhead = 1.02
)

// bucket meters a bandwidth cap. Sending may overdraw it; pieces then wait
// until the debt is paid.
type bucket struct {
	rate   float64 // bytes a second; 0 is no cap
	tokens float64
	at     time.Time
}

func (b *bucket) setRate(now time.Time, rate float64) {
	b.refill(now)
	b.rate = max(rate, 0)
	// A debt from a higher rate must not hold a lower one up for long.
	b.tokens = max(b.tokens, -b.rate)
}

func (b *bucket) refill(now time.Time) {
	b.tokens = min(b.tokens+b.rate*now.Sub(b.at).Seconds(), b.rate*bucketBurst.Seconds())
	b.at = now
}

func (b *bucket) take(now time.Time, bytes int) {
	if b.rate > 0 {
		b.refill(now)
		b.tokens -= float64(bytes) * packetOverhead
	}
}

// wait returns how long it takes until the debt is down to allowedBytes.
func (b *bucket) wait(now time.Time, allowedBytes int) time.Duration {
	if b.rate == 0 {
		return 0
	}
	b.refill(now)
	return time.Duration(max(0, -b.tokens-float64(allowedBytes)) / b.rate * float64(time.Second))
}

// pieceBytes is what the cap lets through in 20 ms.
func (b *bucket) pieceBytes() int {
	if b.rate == 0 {
		return math.MaxInt32
	}
	return int(min(b.rate/50, math.MaxInt32))
}
