package interest

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/queue"
)

// rowsPerTurn bounds how many patterns are stored in one turn at the unit's lock.
const rowsPerTurn = 500

// A neighbour is another broker: a durable reader of what is wanted on its side, who must be told what is wanted on
// this side. hear.go has the one direction, and tell.go the other.
type neighbour struct {
	name   string
	table  *Table
	reader *topiclog.Reader
	ctx    context.Context // ends when it is dropped
	stop   context.CancelFunc
	wake   wake.Signal // of keepTold
	rounds rounds

	// Guarded by Table.mu.
	theirs    theirSide
	ours      ourSide
	reachedAt time.Time // of a former neighbour: since when surveys have found it by the new tree
	started   bool

	unheard, untold atomic.Bool // see wipe.go
	unsure          atomic.Bool // it may hold something else than it was told

	telling sync.Mutex // allows one exchange at a time, and guards told; taken before Table.mu
	told    version
}

// theirSide is what a neighbour wants.
type theirSide struct {
	said  set      // the patterns that it has asked for
	sum   uint64   // of those; see news.Sum
	stale set      // those of them that a restatement has not yet repeated
	fixed []string // the patterns of the `subscriptions` on its side, in order
	heard version  // of the last news that was applied
}

// ourSide is what everyone else wants.
type ourSide struct {
	sum     uint64
	changed set // the patterns that have come or gone since the neighbour was last told
}

func newNeighbour(t *Table, name string, sum uint64) *neighbour {
	ctx, stop := context.WithCancel(t.parts.Workers.Context())
	n := &neighbour{
		name: name, table: t, reader: topiclog.NewNeighbourReader(name, t.parts.Trees), ctx: ctx, stop: stop, wake: wake.New(),
		theirs: theirSide{said: set{}}, ours: ourSide{sum: sum, changed: set{}}, told: version{Run: rand.Uint64()},
	}
	t.parts.Notes.Update(func(notes queue.NoteWriter) {
		n.unheard.Store(queue.UnheardTable.Has(notes, name))
		n.untold.Store(queue.UntoldTable.Has(notes, name))
	})
	n.checkAgain()
	return n
}

// former reports whether a reload has moved it elsewhere in the tree.
func (n *neighbour) former() bool { return !n.table.parts.Trees.Load().Adjacent(n.name) }

// wants reports whether its reader has a pattern. Table.mu must be held.
func (n *neighbour) wants(pattern string) bool {
	_, has := n.reader.Patterns()[pattern]
	return has
}

// followChannel lets publications be copied to its send queues only while the channel toward it is up. So the backlog
// of any number of absent neighbours is stored once, in the log.
func (n *neighbour) followChannel() (via string, state channel.State) {
	via = n.table.parts.Trees.Load().Toward(n.name)
	state = n.table.parts.Channels.State(via)
	n.reader.Hold(state != channel.Up)
	return via, state
}

// checkAgain has the next exchange compare the sums, even if nothing has changed.
func (n *neighbour) checkAgain() {
	n.unsure.Store(true)
	n.wake.Notify()
}

// toggle adds or removes a pattern, and reports whether that changed anything.
func (s *theirSide) toggle(pattern string, wanted bool) bool {
	if _, had := s.said[pattern]; had == wanted {
		return false
	}
	delete(s.said, pattern)
	if wanted {
		s.said[pattern] = struct{}{}
	}
	s.sum ^= xxhash.Sum64String(pattern)
	return true
}

// setFixedLocked sets the patterns that the network file gives it. They are stored, so that its backlog can still be
// told apart after a restart with a file that lacks it.
func (n *neighbour) setFixedLocked(patterns []string) {
	patterns = slices.Compact(slices.Sorted(slices.Values(patterns)))
	if slices.Equal(patterns, n.theirs.fixed) {
		return
	}
	n.theirs.fixed = patterns
	n.table.parts.Notes.Update(func(notes queue.NoteWriter) {
		if len(patterns) == 0 {
			queue.SubscribedTable.Delete(notes, n.name)
		} else {
			queue.SubscribedTable.Set(notes, n.name, patterns)
		}
	})
	n.table.replaceLocked(n.reader, slices.AppendSeq(slices.Clone(patterns), maps.Keys(n.theirs.said)), nil)
}

// changeLocked applies and stores what the neighbour says. Added patterns begin at j.
func (n *neighbour) changeLocked(add, remove []string, j *topiclog.Join) {
	var touched []string
	for _, pattern := range remove {
		if n.theirs.toggle(pattern, false) {
			touched = append(touched, pattern)
		}
	}
	for _, pattern := range add {
		if n.theirs.toggle(pattern, true) {
			touched = append(touched, pattern)
		}
	}
	slices.Sort(touched)
	touched = slices.Compact(touched)

	gained, lost := map[string]*topiclog.Join{}, []string(nil)
	for _, pattern := range touched {
		_, said := n.theirs.said[pattern]
		_, fixed := slices.BinarySearch(n.theirs.fixed, pattern)
		if has := n.wants(pattern); said && !has {
			gained[pattern] = j
		} else if has && !said && !fixed {
			lost = append(lost, pattern)
		}
	}
	n.table.changeLocked(n.reader, gained, lost)

	for part := range slices.Chunk(touched, rowsPerTurn) {
		n.table.parts.Notes.Update(func(notes queue.NoteWriter) {
			for _, pattern := range part {
				if _, said := n.theirs.said[pattern]; said {
					queue.InterestTable.Set(notes, n.name+"/"+pattern, struct{}{})
				} else {
					queue.InterestTable.Delete(notes, n.name+"/"+pattern)
				}
			}
		})
	}
}
