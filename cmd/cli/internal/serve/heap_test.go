package serve

import "testing"

func TestABusierNodeGathersMoreGarbage(t *testing.T) {
	for _, c := range []struct {
		liveMiB, allocatedMiB uint64
		want                  int
	}{
		{1, 0, 250}, {10, 0, 100}, {10, 80, 200}, {10, 1000, 400}, {80, 0, minGCPercent}, {80, 1000, 50}, {1000, 1000, minGCPercent},
	} {
		if got := gcPercent(c.liveMiB<<20, 0, c.allocatedMiB<<20); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestANodeWithMoreToScanGathersMoreGarbage(t *testing.T) {
	for scannedMiB, want := range map[uint64]int{5: 20, 50: 50, 80: 80} {
		if got := gcPercent(100<<20, scannedMiB<<20, 0); got != want {
			t.Errorf("with %d MiB to scan: got %d, not %d", scannedMiB, got, want)
		}
	}
}
