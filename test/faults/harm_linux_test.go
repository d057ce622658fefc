package faults

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postroad-mq/postroad/test/rig"
)

// A site is a node or a replica, with its disks. An inbox has one of its own, so that the store's syncs cannot make up for one that
// the inbox lacks.
type site struct {
	*rig.Node
	data    string // its folder
	disks   []*rig.Disk
	down    bool // by a fault
	full    bool
	wasFull bool // at some time since it was started
	// wasStarved says that reads have failed or file descriptors have run out since it was started.
	wasStarved bool
	// damagedLabel says that a replica does not start, so that its operator has to empty it.
	damagedLabel bool
	backedUpAt   time.Time
	mend         func() // ends the fault that starves it
}

func harmLink(p *rig.Proxy, s step) {
	upTo := func(h harm, most int64) int64 {
		if s.begins && s.harm == h {
			return 1 + int64(s.strength*float64(most))
		}
		return 0
	}
	p.DropForward.Store(s.begins && (s.harm == cutBoth || s.harm == cutForward))
	p.DropBack.Store(s.begins && (s.harm == cutBoth || s.harm == cutBack))
	p.LossPercent.Store(upTo(loss, 40))
	p.Delay.Store(upTo(delay, int64(400*time.Millisecond)))
	p.Jitter.Store(upTo(reorder, int64(80*time.Millisecond)))
}

func (r *run) harmSite(s *site, f fault) {
	if f.harm == fillDisk {
		// Half leave nothing at all, and the others less than min_free_disk.
		for _, disk := range s.disks {
			disk.Fill(int64(max(f.strength-0.5, 0) * (128 << 20)))
		}
		s.full, s.wasFull = true, true
		return
	}
	if slices.Contains([]harm{stop, reload, readError, fewFiles}, f.harm) {
		r.awaitStart(s) // until then it does not handle signals, and may end on a disk that it cannot use
	}
	r.noticeFailure(s)
	s.down = true
	switch f.harm {
	case powerLoss:
		for _, disk := range s.disks {
			disk.LosePower(s.Node)
		}
	case kill:
		s.Kill()
	case destroy, backUp, restore:
		s.Kill()
		r.replaceData(s, f.harm)
	case reload:
		r.version++
		r.writeFiles()
		s.signal(syscall.SIGHUP)
	case stop:
		s.signal(syscall.SIGTERM) // and a kill, if it has not finished when the fault ends
	case freeze:
		s.signal(syscall.SIGSTOP)
	case stallDisk:
		s.mend = s.disks[0].Stall()
	case readError:
		s.wasStarved, s.mend = true, r.failReads(s)
	case fewFiles:
		s.wasStarved, s.mend = true, r.limitFiles(s, f.strength)
	}
}

// failReads makes a node's data unreadable. Badger reads its value logs through mappings, so the finished ones are also
// cut short for the time, which faults as a failing disk does.
func (r *run) failReads(s *site) (mend func()) {
	mendDisk := s.disks[0].FailReads()
	paths, err := filepath.Glob(filepath.Join(s.disks[0].Dir, "units", "*", "store", "*.vlog"))
	rig.Must(r.t, err)
	contents := map[*os.File][]byte{}
	for _, path := range paths[:max(len(paths)-2, 0)] {
		log, err := os.OpenFile(path, os.O_RDWR, 0)
		if errors.Is(err, os.ErrNotExist) {
			continue
		}
		rig.Must(r.t, err)
		contents[log], err = io.ReadAll(log)
		rig.Must(r.t, errors.Join(err, log.Truncate(0)))
	}
	return func() {
		for log, content := range contents {
			_, err := log.WriteAt(content, 0)
			rig.Must(r.t, errors.Join(err, log.Sync(), log.Close()))
		}
		mendDisk()
	}
}

// limitFiles lowers a node's limit on open files to about what it has open, or far below.
func (r *run) limitFiles(s *site, strength float64) (mend func()) {
	var before unix.Rlimit
	set := func(limit, old *unix.Rlimit) {
		if err := unix.Prlimit(s.PID(), unix.RLIMIT_NOFILE, limit, old); !errors.Is(err, unix.ESRCH) {
			rig.Must(r.t, err)
		}
	}
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.PID()))
	if !s.Running() || err != nil {
		return func() {}
	}
	set(nil, &before)
	set(&unix.Rlimit{Cur: uint64(strength*float64(len(open))) + 3, Max: before.Max}, nil)
	return func() {
		if s.Running() {
			set(&before, nil)
		}
	}
}

func (s *site) signal(signal syscall.Signal) {
	if s.Running() {
		_ = syscall.Kill(s.PID(), signal) // a full disk may have just ended it
	}
}

func (r *run) healSite(s *site, h harm) {
	switch h {
	case fillDisk:
		for _, disk := range s.disks {
			disk.Free()
		}
		s.full = false
		if !s.down {
			r.restartIfEnded(s)
		}
	case readError, fewFiles, stallDisk:
		s.mend()
		s.down = false
		r.restartIfEnded(s)
	case freeze:
		s.signal(syscall.SIGCONT)
		s.down = false
	case reload:
		s.down = false
	default:
		r.restart(s)
	}
}

func (r *run) restart(s *site) {
	s.Kill()
	if (s.wasFull || s.wasStarved) && strings.Contains(s.LatestLog(), "SIGBUS") {
		r.noteError("node", errors.New("ended by SIGBUS on a full or failing disk"))
		s.ExcuseCrash()
	}
	if s.damagedLabel {
		r.empty(s.data)
	}
	s.Launch()
	s.damagedLabel = false
	s.down, s.wasFull, s.wasStarved = false, s.full, false
}

// restartIfEnded does what a service manager does. A unit that is out of service has to come back by itself.
func (r *run) restartIfEnded(s *site) {
	if !s.Running() {
		r.noticeFailure(s)
		r.restart(s)
	}
}

// awaitStart waits until the node is ready or has ended.
func (r *run) awaitStart(s *site) {
	rig.Until(r.t, func() error {
		if s.Running() && !strings.Contains(s.LatestLog(), "msg=ready") {
			return fmt.Errorf("%s is not ready", s.Name)
		}
		return nil
	})
}

var signsOfFullDisk = regexp.MustCompile(`SIGBUS|the disk is full|no space left`)

var refusedLabel = regexp.MustCompile(`node.json is damaged|the data folder \S+ (belongs to|has format)|is the data folder of`)

// noticeFailure reports a node that has ended or lost its unit, unless a fault gave it cause. Starving it may put a unit
// out of service for the time, but only a fault in a mapped file or a disk with no room at all may end the process.
func (r *run) noticeFailure(s *site) {
	running, log := s.Running(), s.LatestLog()
	switch {
	case running && !strings.Contains(log, "event=unit_failed"):
	case !running && r.group.isWeak(s) && refusedLabel.MatchString(log):
		r.noteError("node", errors.New("refused to start with a damaged node.json, and was emptied"))
		s.damagedLabel = true
	case s.wasFull && signsOfFullDisk.MatchString(log):
		r.noteError("node", errors.New("out of service on a full disk"))
	case s.wasStarved && (running || strings.Contains(log, "SIGBUS")):
		r.noteError("node", errors.New("out of service while it could not read or open files"))
	default:
		r.found = append(r.found, violation{falseAlarm, fmt.Sprintf("%s failed by itself: %s", s.Name, log[max(0, len(log)-1000):])})
	}
}

// recover waits until every node serves again, after the last fault has ended.
func (r *run) recover() {
	for _, s := range r.sites {
		r.awaitStart(s)
		r.noticeFailure(s)
		if !s.Running() {
			r.restart(s)
			r.awaitStart(s)
		}
		if s.Replica != "" {
			continue // its units end with its term
		}
		rig.Until(r.t, func() error {
			if log := s.LatestLog(); strings.LastIndex(log, "event=unit_failed") > strings.LastIndex(log, "event=unit_reopened") {
				return fmt.Errorf("the unit of %s does not reopen", s.Name)
			}
			return nil
		})
	}
}
