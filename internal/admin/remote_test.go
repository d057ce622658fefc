package admin

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
)

func TestEachNodeIsBoundedAndAbsentNodesHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var nodes []string
		for i := range 100 {
			nodes = append(nodes, fmt.Sprint("absent", i), fmt.Sprint("late", i), fmt.Sprint("up", i))
		}
		start, ops := time.Now(), Mux{}
		Reach.Handle(ops, func(_ context.Context, to Target) (None, error) {
			if to.Node[0] == 'a' || to.Node[0] == 'l' && time.Since(start) < time.Minute {
				return None{}, fault.Unreachable
			}
			return None{}, nil
		})
		var busy, visited atomic.Int64
		EachNode(t.Context(), ops.Call, nodes, 2*time.Minute, func(node string) {
			due := map[byte]time.Duration{'u': 0, 'l': time.Minute, 'a': 2 * time.Minute}[node[0]]
			if at, n := time.Since(start), busy.Add(1); n > MaxParallel || at < due || at > due+10*time.Second {
				t.Errorf("%s had its turn after %s, as one of %d", node, at, n)
			}
			time.Sleep(time.Second)
			busy.Add(-1)
			visited.Add(1)
		})
		if visited.Load() != 300 {
			t.Errorf("%d visits", visited.Load())
		}
	})
}

func TestRemedyAt(t *testing.T) {
	got := RemedyAt("`postroad queue purge q`, `postroad cert renew a`, `postroad reload --at b` or `tls`", "a")
	if got != "`postroad queue purge q --at a`, `postroad cert renew a`, `postroad reload --at b` or `tls`" {
		t.Error(got)
	}
}
