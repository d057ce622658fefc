package faults

import (
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/test/rig"
)

var (
	seed     = flag.Uint64("seed", 1, "seed of the schedule and the traffic; 0 draws one")
	faults   = flag.Int("faults", 40, "number of faults, shared between the tree and the mesh")
	duration = flag.Duration("duration", 4*time.Second, "time over which the faults are spread")
	trace    = flag.Bool("trace-faults", false, "log each fault as it begins and ends")
)

func TestMain(m *testing.M) {
	rig.OwnMounts()
	flag.Parse()
	if *seed == 0 {
		*seed = 1 + rand.Uint64N(1e9)
	}
	rig.Main(m)
}

func mustHold(t *testing.T, found []violation) {
	t.Helper()
	counts := map[breach]int{}
	for _, v := range found {
		counts[v.breach]++
		if counts[v.breach] <= 15 {
			t.Error(v)
		}
	}
	if len(found) > 0 {
		t.Errorf("violations with -seed %d: %v", *seed, counts)
	}
}

func TestFaults(t *testing.T) {
	t.Parallel()
	for _, s := range []shape{tree, mesh} {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			tr := trial{shape: s.withAudit(), seed: *seed, harms: everyHarm, faults: (*faults + 1) / 2, duration: *duration, pace: 60 * time.Millisecond}
			mustHold(t, violations(t, tr))
		})
	}
}

// This is the part of TestFaults that any user may run.
func TestFaultsThatNeedNoMount(t *testing.T) {
	t.Parallel()
	harms := slices.Concat(harmsToLinks, harmsToProcesses)
	mustHold(t, violations(t, trial{
		shape: tree.withAudit(), seed: *seed, harms: harms, faults: len(harms), duration: 3 * time.Second, pace: 60 * time.Millisecond,
	}))
}

func TestPowerLossKeepsOnlyWhatWasSynced(t *testing.T) {
	t.Parallel()
	disk := rig.NewDisk(t, t.TempDir())
	write := func(name string) *os.File {
		f, err := os.Create(filepath.Join(disk.Dir, name))
		rig.Must(t, err)
		_, err = f.WriteString("text")
		rig.Must(t, err)
		return f
	}
	unsynced, synced := write("unsynced"), write("synced")
	rig.Must(t, synced.Sync())
	unsynced.Close()
	synced.Close()
	disk.LosePower()
	kept, _ := os.ReadFile(synced.Name())
	gone, _ := os.ReadFile(unsynced.Name())
	if string(kept) != "text" || len(gone) > 0 {
		t.Fatalf("the synced file holds %q and the other %q", kept, gone)
	}
}
