package faults

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/test/rig"
)

// inCustody has no stream from the nodes whose disks are replaced, and none to the relay. What only those held is lost.
var inCustody = workload{
	streams: []stream{
		{plain, "d", "live@c", 4, 2},
		{plain, "a", "live@d", 9, 3},
		{plain, "d", "capped@a", 2, 12},
		{plain, "d", "held@c", 4, 4},
		{plain, "a", "work", 4, 3},
		{plain, "d", "work", 4, 3},
		{plain, "d", parked, 4, 6},
		{grouped, "d", "live@c", 4, 8},
		{grouped, "d", "held@a", 5, 12},
		{file, "d", "live@c", 0, 10},
		{file, "a", "inbox@d", 4, 8},
		{file, "d", "inbox@a", 4, 12},
		{largeFile, "d", "inbox@a", 3, 200},
		{twoPhase, "d", "live@c", 4, 4},
		{bulk, "a", "live@d", 4, 400},
	},
	live:    []string{"live@c", "live@d", "capped@a"},
	held:    []string{"held@a", "held@c"},
	inboxes: []string{"inbox@a", "inbox@d"},
}

// harmsInCustody has no full disk, on which kept copies rightly give way. A third of it replaces a disk.
var harmsInCustody = slices.Concat(harmsToLinks, harmsToProcesses, []harm{powerLoss, readError, backUp},
	[]harm{destroy, destroy, destroy, destroy, destroy, restore, restore})

// withCustody gives every queue custody, and the queues of the restorable node `keep` too.
func (s shape) withCustody() shape {
	s.custody, s.keepsOrder, s.workload = true, false, inCustody
	return s
}

// diskBytes leaves a long run with custody room for all the copies that it keeps. They give way on a disk that is a
// third full, and a restored destination then rightly lacks them.
func (s shape) diskBytes() int64 {
	if s.custody {
		return 8 * rig.DiskBytes
	}
	return rig.DiskBytes
}

func TestFaultsInCustody(t *testing.T) {
	t.Parallel()
	for _, s := range []shape{tree, mesh} {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			mustHold(t, violations(t, trial{
				shape: s.withCustody(), seed: *seed, harms: harmsInCustody, faults: (*faults + 1) / 2, duration: *duration, pace: 60 * time.Millisecond,
			}))
		})
	}
}

// replaceData destroys, backs up or restores the data of a node that has been killed. Before its first backup, a restore
// leaves it empty.
func (r *run) replaceData(s *site, h harm) {
	backup := r.network.Path("backup")
	rig.Must(r.t, os.MkdirAll(backup, 0o700))
	switch h {
	case backUp:
		s.backedUpAt = time.Now()
		r.copyFolder(s.data, backup)
	case restore:
		r.copyFolder(backup, s.data)
		r.history.addGap(gap{s.Name, s.backedUpAt, time.Now()})
	default:
		r.empty(s.data)
	}
	r.syncData(s)
}

// empty keeps the folder itself, which may be a mount point.
func (r *run) empty(dir string) {
	entries, err := filepath.Glob(filepath.Join(dir, "*"))
	rig.Must(r.t, errors.Join(err, os.MkdirAll(dir, 0o700)))
	for _, entry := range entries {
		rig.Must(r.t, os.RemoveAll(entry))
	}
}

// copyFolder replaces what one folder holds with the contents of another.
func (r *run) copyFolder(from, to string) {
	r.empty(to)
	if out, err := exec.Command("cp", "-a", "--sparse=always", from+"/.", to).CombinedOutput(); err != nil {
		r.t.Fatalf("copy %s: %v: %s", from, err, out)
	}
}

// syncData makes what the test has done to a site's folder outlast a power loss.
func (r *run) syncData(s *site) {
	if len(s.disks) > 0 {
		rig.Must(r.t, exec.Command("sync", "--file-system", s.data).Run())
	}
}

// excusesReset reports whether a line of a log tells of a reset that the run has caused.
func (r *run) excusesReset(line string) bool {
	return r.shape.custody && strings.Contains(line, "event=peer_reset")
}

// owedAfterRestore says how much is still missing in a run with custody. No node lists what a restored one lacks until
// its origins have asked it.
func (r *run) owedAfterRestore() []string {
	if !r.shape.custody {
		return nil
	}
	missing := slices.DeleteFunc(r.history.check(), func(v violation) bool { return v.breach != lost })
	if len(missing) == 0 {
		return nil
	}
	return []string{fmt.Sprint(len(missing), " have not arrived")}
}
