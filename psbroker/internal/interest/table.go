// Package interest spreads, along the broker tree, which patterns are wanted where.
//
// A Table counts the patterns of all the readers at this broker, the neighbours among them, and tells each neighbour
// those that anyone else wants. A Surveyor visits the brokers in reach. A Keeper finishes the changes of the tree.
// Resets are the wipes and restores that the brokers tell each other of.
package interest

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/psbroker/internal/worker"
	"github.com/postroad-mq/postroad/queue"
)

// Limits on patterns.
const (
	MaxPatterns     = 1024    // of one subscription
	MaxNodePatterns = 250_000 // different ones that a broker knows, its neighbours' included
)

type set = map[string]struct{}

// Channels are the node's channels; see channel.Manager. Neither method blocks.
type Channels interface {
	State(peer string) channel.State
	Wake(peer string)
}

// Notes are where the table is stored; see stores.Notes.
type Notes interface {
	Update(change func(queue.NoteWriter))
	Sync(ctx context.Context) error
}

// Parts are what the types of this package work with.
type Parts struct {
	Trees    *tree.Current
	Logs     *topiclog.Set
	Notes    Notes
	Channels Channels
	Calls    *call.Exchange
	Workers  *worker.Pool
}

// A Table knows who wants which patterns. It is safe for concurrent use.
type Table struct {
	parts  Parts
	resets *Resets

	neighbours atomic.Pointer[map[string]*neighbour] // replaced under mu

	mu      sync.Mutex     // guards what follows, the readers' patterns, and part of each neighbour
	wanted  map[string]int // for each pattern, the readers that have it
	started bool
}

// NewTable returns a table with no readers, which answers the neighbours' calls.
func NewTable(parts Parts, resets *Resets) *Table {
	t := &Table{parts: parts, resets: resets, wanted: map[string]int{}}
	t.neighbours.Store(&map[string]*neighbour{})
	tellInterest.Handle(parts.Calls, t.answerInterest)
	return t
}

// Check returns a subscription's patterns in order and each once, or refuses them.
func (t *Table) Check(patterns []string) ([]string, error) {
	patterns = slices.Compact(slices.Sorted(slices.Values(patterns)))
	if len(patterns) > MaxPatterns {
		return nil, fault.New(fault.Invalid, "a subscription may have %d patterns, not %d", MaxPatterns, len(patterns)).
			WithRemedy("use wildcards or a second one")
	}
	for _, pattern := range patterns {
		if err := names.CheckPattern(pattern, t.parts.Trees.Load().Network.StrictNames); err != nil {
			return nil, fault.New(fault.Invalid, "%v", err)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return patterns, t.checkRoomLocked(patterns)
}

func (t *Table) checkRoomLocked(patterns []string) error {
	unknown := 0
	for _, pattern := range patterns {
		if t.wanted[pattern] == 0 {
			unknown++
		}
	}
	if unknown > 0 && len(t.wanted)+unknown > MaxNodePatterns {
		return fault.New(fault.Full, "%s knows %d different patterns and the limit is %d",
			t.parts.Trees.Load().Self, len(t.wanted), MaxNodePatterns).WithRemedy("use wildcards, or close some subscriptions")
	}
	return nil
}

// Replace makes patterns the whole of a reader's, and returns those that are new. They begin at j, which may be nil.
func (t *Table) Replace(r *topiclog.Reader, patterns []string, j *topiclog.Join) (added []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.replaceLocked(r, patterns, j)
}

// Remove ends a reader for good.
func (t *Table) Remove(r *topiclog.Reader) {
	t.Replace(r, nil, nil)
	t.parts.Logs.Remove(r)
}

func (t *Table) replaceLocked(r *topiclog.Reader, patterns []string, j *topiclog.Join) (added []string) {
	add, keep := map[string]*topiclog.Join{}, make(map[string]bool, len(patterns))
	for _, pattern := range patterns {
		if _, has := r.Patterns()[pattern]; !has && !keep[pattern] {
			add[pattern], added = j, append(added, pattern)
		}
		keep[pattern] = true
	}
	var remove []string
	for pattern := range r.Patterns() {
		if !keep[pattern] {
			remove = append(remove, pattern)
		}
	}
	t.changeLocked(r, add, remove)
	return added
}

// changeLocked adds patterns that r lacks, and removes ones that it has.
func (t *Table) changeLocked(r *topiclog.Reader, add map[string]*topiclog.Join, remove []string) {
	if len(add)+len(remove) == 0 {
		return
	}
	t.parts.Logs.Change(r, add, remove)
	for _, pattern := range remove {
		t.countLocked(r, pattern, -1)
	}
	for pattern := range add {
		t.countLocked(r, pattern, 1)
	}
}

// countLocked records that r has gained or lost a pattern, and so which neighbours have news.
func (t *Table) countLocked(r *topiclog.Reader, pattern string, delta int) {
	before := t.wanted[pattern]
	t.wanted[pattern] = before + delta
	if before+delta == 0 {
		delete(t.wanted, pattern)
	}
	others := min(before, before+delta)
	if others > 1 {
		return
	}
	hash := xxhash.Sum64String(pattern)
	for _, n := range t.all() {
		if n.reader == r || others == 1 && !n.wants(pattern) {
			continue
		}
		n.ours.sum ^= hash
		if _, pending := n.ours.changed[pattern]; pending {
			delete(n.ours.changed, pattern)
		} else if t.started {
			n.ours.changed[pattern] = struct{}{}
		}
		n.wake.Notify()
	}
}

func (t *Table) all() map[string]*neighbour { return *t.neighbours.Load() }

// Changed says that the state of the channel to peer has changed. It does not block.
func (t *Table) Changed(peer string) {
	if n := t.all()[peer]; n != nil {
		n.followChannel()
		n.checkAgain()
	}
}

// NoticeReset records that a neighbour was wiped or restored, and spreads the news. id tells that event from others.
func (t *Table) NoticeReset(peer string, id uint64) {
	if t.all()[peer] != nil {
		t.learn([]Reset{{Node: peer, ID: id}})
	}
}

func (t *Table) learn(resets []Reset) {
	for _, r := range t.resets.add(resets) {
		for _, n := range t.all() {
			if r.concerns(t.parts.Trees.Load(), n.name) {
				n.checkAgain()
			}
		}
	}
}
