package serve

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/postroad-mq/postroad/internal/wake"
)

const (
	minGarbageBytes = 10 << 20
	maxGarbageBytes = 40 << 20
	minGCPercent    = 20
	// minHeapBytes is the heap below which Go counts its percentage as if it had this size.
	minHeapBytes = 4 << 20
)

// paceCollector lets a node gather the more garbage between two collections the busier it is, until ctx ends. Go's
// default is as much as the live heap. That would double a large node's memory, and have a small, busy one collect all
// the time and fault its pages in again.
//
// Unlike a memory limit, this cannot make a node that needs more spend its time collecting. GOGC overrides it.
func paceCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	tick, collected := time.NewTicker(time.Second), wake.New()
	defer tick.Stop()
	afterNextCollection(collected)
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/scan/total:bytes"}}
	var atTick, atTickBefore, scanned uint64
	for {
		select {
		case <-ctx.Done():
			return
		case <-collected:
			afterNextCollection(collected)
			metrics.Read(samples)
			scanned = samples[2].Value.Uint64() // later, this would count garbage too
		case <-tick.C:
			metrics.Read(samples)
			atTickBefore, atTick = atTick, samples[1].Value.Uint64()
		}
		allocated := samples[1].Value.Uint64() - atTickBefore
		debug.SetGCPercent(gcPercent(samples[0].Value.Uint64(), scanned, allocated))
	}
}

func afterNextCollection(collected wake.Signal) {
	runtime.AddCleanup(new([32]byte), wake.Signal.Notify, collected) // a smaller object may share its memory with a live one
}

// gcPercent takes the bytes that the last collection had to scan, and those allocated in the last one to two seconds.
// It allows at least as much garbage as was scanned. Otherwise a hub with ten times the spokes would collect ten times
// as often, and take ten times as long for it.
func gcPercent(liveBytes, scanned, allocated uint64) int {
	garbage := max(min(allocated/4, maxGarbageBytes), minGarbageBytes, scanned)
	return int(max(100*garbage/max(liveBytes, minHeapBytes), minGCPercent))
}
