package outbox

import (
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/folder"
)

// Each of these is how many times as long as a step took an outbox waits before it takes that step again. So a small
// folder is scanned at every poll, and a huge one costs about 1% of a core.
const (
	scanShare        = 400 // a scan, though no folder seems to have changed
	changedScanShare = 4   // a scan, when one has
	stampShare       = 150 // a look at the folders' stamps

	maxScanWait  = 10 * time.Minute
	maxStampWait = 5 * time.Second
	// clockTick covers the steps of a file system's clock, within which a second change leaves a stamp as it was.
	clockTick = 20 * time.Millisecond
)

// A stamp is the state of a folder itself, which changes with its list of entries on most file systems.
type stamp struct {
	path    string
	version folder.Version // zero if it was too fresh to be relied on
}

func newStamp(path string, info fs.FileInfo) stamp {
	if time.Since(info.ModTime()).Abs() < clockTick {
		return stamp{path: path}
	}
	return stamp{path, folder.VersionOf(info)}
}

func (s stamp) changed() bool {
	info, err := os.Stat(s.path)
	return err != nil || folder.VersionOf(info) != s.version
}

// A schedule decides when to scan.
type schedule struct {
	scanAt, stampsAt time.Time
	// looked is when the latest scan or look at the stamps began. Whatever was in the folder then is known.
	looked time.Time
}

// due reports whether to scan now. An outbox that has files ready to send is in no hurry to find more.
func (s *schedule) due(stamps []stamp, backlog bool) bool {
	start := time.Now()
	switch {
	case !start.Before(s.scanAt):
		return true
	case backlog || start.Before(s.stampsAt):
		return false
	case slices.ContainsFunc(stamps, stamp.changed):
		return true
	}
	s.looked, s.stampsAt = start, time.Now().Add(min(stampShare*time.Since(start), maxStampWait))
	return false
}

// scanned notes a scan that began at start.
func (s *schedule) scanned(start time.Time) {
	now := time.Now()
	took := now.Sub(start)
	s.looked, s.stampsAt, s.scanAt = start, now.Add(changedScanShare*took), now.Add(min(scanShare*took, maxScanWait))
}

// scanSoon asks for a scan, because a file has changed in a way that no stamp shows.
func (s *schedule) scanSoon() { s.scanAt = s.stampsAt }

// A hold is the wait of a ready file for an older one to settle. It is bounded, because a writer may keep an old time on
// its file for as long as it writes.
type hold struct{ since, until time.Time }

// lasts starts the hold if need be, and reports whether it goes on. Its time runs from the next look at the folder: an
// older file that has just changed, be it only in its permissions, begins to settle only when it is seen again.
func (h *hold) lasts(now, looked time.Time, settle time.Duration) bool {
	switch {
	case h.since.IsZero():
		h.since = now
	case h.until.IsZero() && looked.After(h.since):
		h.until = now.Add(2 * settle)
	}
	return h.until.IsZero() || !looked.After(h.until)
}
