package serve

import "testing"

func TestOnlyABusyNodeGathersMoreGarbageThanItsHeap(t *testing.T) {
	for _, c := range []struct {
		liveMiB uint64
		busy    bool
		want    int
	}{
		{1, false, 100}, {1, true, 1000}, {10, true, 400}, {80, false, 50}, {80, true, 50}, {1000, true, minGCPercent},
	} {
		if got := gcPercent(c.liveMiB<<20, c.busy); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
