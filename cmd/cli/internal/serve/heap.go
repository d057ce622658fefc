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
	garbageBytes = 40 << 20
	minGCPercent = 30
	// minHeapBytes is the heap below which Go counts its percentage as if it had this size.
	minHeapBytes = 4 << 20
	// A node is busy if it has allocated this much since the tick before the last.
	busyBytes = 64 << 20
)

// paceCollector lets a node gather about garbageBytes between two collections, until ctx ends. Go's default is as much
// as the live heap. That would double a large node's memory, and have a small, busy one collect all the time and fault
// its pages in again. A small node that is not busy keeps the default.
//
// Unlike a memory limit, this cannot make a node that needs more spend its time collecting. GOGC overrides it.
func paceCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	tick, collected := time.NewTicker(time.Second), wake.New()
	defer tick.Stop()
	afterNextCollection(collected)
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/allocs:bytes"}}
	var atTick, atTickBefore uint64
	for {
		select {
		case <-ctx.Done():
			return
		case <-collected:
			afterNextCollection(collected)
			metrics.Read(samples)
		case <-tick.C:
			metrics.Read(samples)
			atTickBefore, atTick = atTick, samples[1].Value.Uint64()
		}
		allocated := samples[1].Value.Uint64() - atTickBefore
		debug.SetGCPercent(gcPercent(samples[0].Value.Uint64(), allocated >= busyBytes))
	}
}

func afterNextCollection(collected wake.Signal) {
	runtime.AddCleanup(new([32]byte), wake.Signal.Notify, collected) // a smaller object may share its memory with a live one
}

func gcPercent(liveBytes uint64, busy bool) int {
	percent := max(100*garbageBytes/max(liveBytes, minHeapBytes), minGCPercent)
	if !busy {
		percent = min(percent, 100)
	}
	return int(percent)
}
