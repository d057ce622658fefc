package outbox

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/transfer/internal/problems"
)

// maxFiles is how many files an outbox keeps in mind: the oldest. It finds the others when those have gone.
const maxFiles = 250_000

// A file is one version of a file that waits in an outbox.
type file struct {
	name    string
	version folder.Version
	since   time.Time // when this version was first seen
	failure *failure  // of the last try, if any
	gone    bool
}

type failure struct {
	err     error
	backoff problems.Backoff
	retryAt time.Time
}

func (f *file) fail(err error) {
	if f.failure == nil {
		f.failure = &failure{}
	}
	f.failure.err, f.failure.retryAt = err, time.Now().Add(f.failure.backoff.Next())
}

// outdated reports whether the file has changed or moved since the last scan.
func (f *file) outdated() bool { return f.failure != nil && isChange(f.failure.err) }

func byAge(a, b *file) int {
	if c := cmp.Compare(a.version.ModNanos, b.version.ModNanos); c != 0 {
		return c
	}
	return strings.Compare(a.name, b.name)
}

// A fileList is the files that wait, oldest first.
type fileList struct {
	list  []*file
	limit int
}

// rebuild replaces the list with the files that scan finds. It keeps what is known of each that has not changed.
func (l *fileList) rebuild(scan func(found func(name string, v folder.Version))) {
	before := l.list
	l.list = nil
	scan(func(name string, v folder.Version) {
		f := &file{name: name, version: v, since: time.Now()}
		if i, ok := slices.BinarySearchFunc(before, f, byAge); ok && before[i].version == v && !before[i].outdated() {
			f = before[i]
		}
		l.list = append(l.list, f)
		if len(l.list) > l.limit+l.limit/4 {
			l.sort()
		}
	})
	l.sort()
}

// sort also drops the newest files past the limit, and any name that a changing folder has listed twice.
func (l *fileList) sort() {
	slices.SortFunc(l.list, byAge)
	l.list = slices.CompactFunc(l.list, func(a, b *file) bool { return a.name == b.name })
	if len(l.list) > l.limit {
		l.list = slices.Delete(l.list, l.limit, len(l.list))
	}
}

// dropGone removes the files that have gone from among the first n, in a time that does not depend on the others.
func (l *fileList) dropGone(n int) {
	start := n
	for _, f := range slices.Backward(l.list[:n]) {
		if !f.gone {
			start--
			l.list[start] = f
		}
	}
	clear(l.list[:start])
	l.list = l.list[start:]
}
