package serve

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
)

const (
	maxGarbageBytes = 40 << 20
	minGCPercent    = 30
)

// paceCollector keeps garbage from doubling a busy node's memory, as Go's default would let it. A large heap here is
// mostly buffers without pointers, so collecting it more often costs little. Unlike a memory limit, this cannot make
// a node that needs more spend its time collecting. GOGC overrides it.
func paceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	percent := 100 * maxGarbageBytes / max(live[0].Value.Uint64(), maxGarbageBytes)
	debug.SetGCPercent(int(max(percent, minGCPercent)))
}
