package inbox

import (
	"path"
	"time"

	"github.com/postroad-mq/postroad/transfer/internal/problems"
)

const (
	// maxWaiting is how many messages an inbox passes over. Those behind them wait too.
	maxWaiting = 50_000
	// maxPassTime is how long messages are passed over at a stretch. Some may have expired or been purged since.
	maxPassTime = time.Minute
)

// A waitList is the messages that cannot land yet. They stay leased, so that those behind them can land, and a later
// one with the same obstacle joins them, so that they keep their order.
type waitList struct {
	obstacles map[string]obstacle // by a file's name, or a subfolder's with a slash at its end
	groups    problems.Groups
	count     int
	closed    bool // no further message is worth reading
	since     time.Time
}

// An obstacle is why a message could not land, with what it takes to find out whether it could now.
type obstacle struct {
	err error
	target
}

func newWaitList() waitList {
	return waitList{obstacles: map[string]obstacle{}, groups: problems.Groups{}}
}

func subfolderOf(name string) string { return path.Dir(name) + "/" }

// blocks returns the failure of an earlier message that one of this name must stay behind, or nil.
func (w *waitList) blocks(name string) error {
	if o, ok := w.obstacles[name]; ok {
		return o.err
	}
	return w.obstacles[subfolderOf(name)].err
}

// A reach is how much of an inbox an obstacle blocks.
type reach int

const (
	oneName reach = iota
	wholeSubfolder
	wholeInbox
)

// add notes a message that has failed.
func (w *waitList) add(a *arrival, blocked reach) {
	if w.blocks(a.name) == nil {
		key := a.name
		if blocked == wholeSubfolder {
			key = subfolderOf(a.name)
		}
		w.obstacles[key] = obstacle{a.err, a.target}
	}
	w.closed = w.closed || blocked == wholeInbox
	if w.count == 0 {
		w.since = time.Now()
	}
	w.count++
	w.groups.Add(a.name, a.err)
}

// room returns how many more messages may be read.
func (w *waitList) room() int {
	if w.closed {
		return 0
	}
	return max(maxWaiting-w.count, 0)
}

// worthRetrying reports whether to read the waiting messages again, which costs more than check does.
func (w *waitList) worthRetrying(check func(target) error) bool {
	if time.Since(w.since) > maxPassTime {
		return true
	}
	for _, o := range w.obstacles {
		if check(o.target) == nil {
			return true
		}
	}
	return false
}
