package operate

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/wake"
)

// A present rate is measured over a time between these.
const (
	leastRateTime = 500 * time.Millisecond
	mostRateTime  = 8 * time.Second
)

type transferKey struct{ id, destination, peer, direction string }

func keyOf(t admin.Transfer) transferKey {
	return transferKey{t.ID, t.Destination, t.Peer, t.Direction}
}

type transferSample struct {
	at   time.Time
	done map[transferKey]int64
}

// A rateMeter gives transfers their present rates, by comparing them with what an earlier caller saw. The channels know
// only the mean since each began.
type rateMeter struct {
	moving func() []admin.Transfer

	mu      sync.Mutex       // guards samples
	samples []transferSample // oldest first, and at least leastRateTime apart
}

// measure returns the transfers that are under way. If nobody has looked lately, it waits for leastRateTime.
func (m *rateMeter) measure(ctx context.Context) []admin.Transfer {
	for {
		rows, now := m.moving(), time.Now()
		before, ok := m.record(rows, now)
		if ok || len(rows) == 0 {
			for i, t := range rows {
				if done, known := before.done[keyOf(t)]; known && done > 0 && done <= t.Done {
					rows[i].BytesPerSecond = float64(t.Done-done) / now.Sub(before.at).Seconds()
				}
			}
			return rows
		}
		if !wake.Sleep(ctx, leastRateTime) {
			return rows
		}
	}
}

// record adds a sample, and returns the oldest that a rate can be measured against.
func (m *rateMeter) record(rows []admin.Transfer, now time.Time) (transferSample, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.samples = slices.DeleteFunc(m.samples, func(s transferSample) bool { return now.Sub(s.at) > mostRateTime })
	if n := len(m.samples); n == 0 || now.Sub(m.samples[n-1].at) >= leastRateTime {
		sample := transferSample{now, map[transferKey]int64{}}
		for _, t := range rows {
			sample.done[keyOf(t)] = t.Done
		}
		m.samples = append(m.samples, sample)
	}
	return m.samples[0], now.Sub(m.samples[0].at) >= leastRateTime
}
