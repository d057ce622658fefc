package queue

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
)

// A smallDisk is the folder of a file system that the test has mounted.
type smallDisk string

func mountSmallDisk(t *testing.T, mebibytes int) smallDisk {
	dir := t.TempDir()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%dm", mebibytes)); err != nil {
		t.Skipf("needs: the right to mount a tmpfs (%v)", err)
	}
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	t.Parallel()
	return smallDisk(dir)
}

func (d smallDisk) freeMiB() int {
	var stat unix.Statfs_t
	_ = unix.Statfs(string(d), &stat)
	return int(stat.Bavail * uint64(stat.Bsize) >> 20)
}

// choke takes every byte that is left, as another program might.
func (d smallDisk) choke(t *testing.T) (path string) {
	f, err := os.CreateTemp(string(d), "filler")
	for zeros := make([]byte, 1<<20); err == nil; {
		_, err = f.Write(zeros)
	}
	if !errors.Is(err, unix.ENOSPC) {
		t.Fatal(err)
	}
	_ = f.Close()
	return f.Name()
}

var mebibyte = make([]byte, 1<<20)

// putMiB commits 1 MiB in 8 messages, at the given step.
func (r *rig) putMiB(name Name, step Step, h message.Header) error {
	drafts := make([]*draft, 8)
	for i := range drafts {
		drafts[i] = r.draft(h, mebibyte[:128<<10])
	}
	return r.offer(name, step, drafts...)
}

func TestFullDisk(t *testing.T) {
	disk := mountSmallDisk(t, 160)
	dir, err := datadir.Open(string(disk), "hq")
	if err != nil {
		t.Fatal(err)
	}
	r := newRig(t, func(r *rig) { r.dir = dir.UnitDir("default") })
	for err == nil {
		err = r.putMiB(orders, StepPut, message.Header{})
	}
	equal(t, "refusal", fault.CodeOf(err), fault.Full)
	r.must(r.Sync(t.Context()))
	confirmed := int(r.stats(orders).Messages)

	r.must(errors.Join(r.Close(), dir.Close()))
	disk.choke(t)
	dir, err = datadir.Open(string(disk), "hq")
	r.must(err)
	defer dir.Close()
	r.start()
	err = r.putMiB(orders, StepDelivery, message.Header{})
	equal(t, "refusal after the restart", fault.CodeOf(err), fault.Full)
	equal(t, "remedy", strings.HasSuffix(err.Error(), "free disk space"), true)
	equal(t, "drained", len(r.drain(orders)), confirmed)
	equal(t, "warnings", len(r.said(event.DiskLow)) > 0, true)
}

func TestDiskFilledUnderARunningUnit(t *testing.T) {
	disk := mountSmallDisk(t, 96)
	r := newRig(t, func(r *rig) { r.dir = string(disk) })
	r.put(orders, message.Header{ID: "a"}, message.Header{ID: "b"})
	c := r.consume(orders, everything)
	got := r.take(c, 2)
	disk.choke(t)
	r.must(r.settle(c, message.Ack, got[0])) // at the cost of the ballast
	filler := disk.choke(t)
	if r.settle(c, message.Ack, got[1]) == nil {
		t.Fatal("an acknowledgement was confirmed with no room to store it")
	}
	equal(t, "failures", len(r.said(event.UnitFailed)), 1)
	r.must(os.Remove(filler))
	_ = r.Close() // it returns the failure
	r.start()
	r.expect(r.consume(orders, everything), "b#1")
}

func TestUnitsTogetherLeaveMinFreeDisk(t *testing.T) {
	const minFreeMiB = 32
	disk := mountSmallDisk(t, 200)
	var rigs []*rig
	for i := range 3 {
		rigs = append(rigs, newRig(t, func(r *rig) {
			r.dir, r.limits.MinFreeDisk = filepath.Join(string(disk), fmt.Sprint(i)), minFreeMiB<<20
		}))
	}
	var wg sync.WaitGroup
	for _, r := range rigs {
		wg.Go(func() {
			for n := 0; r.putMiB(Name{Queue: fmt.Sprint(n)}, StepDelivery, message.Header{}) == nil; {
				n++
			}
		})
	}
	wg.Wait()
	// Each unit may have one commit on its way that the others cannot see yet.
	if free := disk.freeMiB(); free < minFreeMiB-len(rigs)-1 || free > minFreeMiB+len(rigs) {
		t.Fatalf("%d MiB are free, want about %d", free, minFreeMiB)
	}
}

func TestDiskUseLevelsOff(t *testing.T) {
	const diskMiB = 128
	disk := mountSmallDisk(t, diskMiB)
	r := newRig(t, func(r *rig) { r.dir, r.limits.MaxBytes = string(disk), 8<<20 })
	r.put(Name{Queue: "neglected"}, message.Header{ID: "old", Key: string(mebibyte[:2000])})
	for range 2 * diskMiB {
		r.eventually("a put is taken", func() bool { return r.putMiB(orders, StepPut, message.Header{}) == nil })
		r.drain(orders)
	}
	equal(t, "neglected messages", len(r.drain(Name{Queue: "neglected"})), 1)
}

func TestExpiredMessagesFreeTheirSpace(t *testing.T) {
	disk := mountSmallDisk(t, 256)
	r := newRig(t, func(r *rig) { r.dir = string(disk) })
	empty := disk.freeMiB()
	for range 60 {
		r.must(r.putMiB(orders, StepPut, message.Header{TTL: time.Minute}))
	}
	r.advance(time.Hour)
	r.eventually("only the newest value log is left", func() bool { return empty-disk.freeMiB() < 18 })
}
