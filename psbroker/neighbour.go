package psbroker

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/queue"
)

const notesPerTurn = 500

type set = map[string]struct{}

// A neighbour is another broker as a durable reader of what is wanted on its side, and as the one who must be told
// what is wanted on this side.
type neighbour struct {
	name   string
	broker *Broker
	reader reader
	ctx    context.Context
	stop   context.CancelFunc

	// Guarded by Broker.mu.
	said      set    // the patterns that it has asked for
	saidSum   uint64 // see interest.Sum
	stale     set    // those of them that a restatement has not yet repeated
	fixed     set    // the patterns of the `subscriptions` on its side
	sum       uint64 // of the patterns that are wanted on this side
	changed   set    // those that have come or gone since it was last told
	reachedAt time.Time
	heard     version // of the last news that was applied
	started   bool

	// Both are set from a start with an empty store, which may be a wipe; see wipe.go.
	unheard, untold atomic.Bool

	unsure  atomic.Bool // it may hold something else than it was told
	wake    wake.Signal
	telling sync.Mutex
	told    version // guarded by telling
	rounds  rounds
}

// neighbour returns the named one, making it if need be. Broker.mu must be held.
func (b *Broker) neighbour(name string) *neighbour {
	if n := lookup[neighbour](&b.neighbours, name); n != nil {
		return n
	}
	n := &neighbour{name: name, broker: b, said: set{}, changed: set{}, wake: wake.New(), told: version{Run: rand.Uint64()}}
	n.ctx, n.stop = context.WithCancel(b.ctx)
	r := &n.reader
	r.name, r.peer, r.take = "broker/"+name, name, n.take
	r.title, r.remedy = "the broker at "+name, "bring its channel up or let its subscribers catch up"
	for pattern := range b.wanted {
		n.sum ^= xxhash.Sum64String(pattern)
	}
	b.home(func(stored queue.NoteWriter) {
		n.unheard.Store(queue.UnheardTable.Has(stored, name))
		n.untold.Store(queue.UntoldTable.Has(stored, name))
	})
	b.neighbours.Store(name, n)
	return n
}

func (n *neighbour) former() bool { return !n.broker.tree.Load().adjacent(n.name) }

// address returns the send queue for the neighbour's share of a log, and readies e for the way there.
func (n *neighbour) address(match string, e *message.Entry) queue.Name {
	share := n.broker.tree.Load().share(match, n.name)
	if share.Via != n.name {
		e.For = n.broker.self
	}
	return share
}

func (n *neighbour) take(tx *queue.Tx, l *Log, e *message.Entry, h *message.Header, spill bool) (*queue.Queue, outcome) {
	share := n.address(l.id.Match, e)
	if share.Via == "" {
		return nil, noRoom // it is about to be dropped
	}
	q := tx.Queue(share)
	if !spill && windowFull(tx, q, l.window(), h) {
		return q, deferred
	}
	switch err := tx.Admit(q, queue.LoadOf(h, len(e.Record)), queue.StepTransit); {
	case err == nil:
		tx.Append(q, e, h)
	case queue.Temporary(err):
		return q, noRoom
	default:
		tx.DeadLetter(e, h, share.Queue, "refused: "+err.Error())
	}
	return q, taken
}

// Awaiting returns the name of a neighbour's send queue into which a publication of q has yet to be copied, or "".
// The unit must be locked.
func (b *Broker) Awaiting(q *queue.Queue, m queue.Logged) string {
	l := (*b.logs.Load())[logID{q.Unit().Name(), q.Name().Queue}]
	if l == nil || l.queue != q {
		return ""
	}
	for _, branch := range l.trie.match(m.Topic()) {
		for p, w := range branch.wants {
			if p.reader.peer != "" && (!l.tail.Passed(m.Place()) || p.needs(m.Place())) && p.admits(w, m) {
				return b.tree.Load().share(l.id.Match, p.reader.peer).Queue
			}
		}
	}
	return ""
}

func (b *Broker) restoreNeighbours() {
	var all []string
	b.home(func(stored queue.NoteWriter) { all = queue.InterestTable.Keys(stored, "") })
	for _, note := range all {
		name, pattern, _ := strings.Cut(note, "/")
		n := b.neighbour(name)
		n.said[pattern], n.saidSum = struct{}{}, n.saidSum^xxhash.Sum64String(pattern)
	}
	for n := range each[*neighbour](&b.neighbours) {
		n.setFixed(nil)
	}
}

// dropNeighbour forgets a broker. Broker.mu must be held.
func (b *Broker) dropNeighbour(n *neighbour) {
	n.stop()
	b.neighbours.Delete(n.name)
	n.reader.abandon()
	n.change(nil, slices.Collect(maps.Keys(n.said)), nil)
	n.clear(&n.unheard, queue.UnheardTable)
	n.clear(&n.untold, queue.UntoldTable)
	b.detach(&n.reader)
}

func (n *neighbour) setFixed(patterns []string) {
	n.fixed = set{}
	for _, pattern := range patterns {
		n.fixed[pattern] = struct{}{}
	}
	n.broker.replacePatterns(&n.reader, slices.AppendSeq(patterns, maps.Keys(n.said)), nil)
}

// change applies and stores what the neighbour says. Added patterns begin at j. Broker.mu must be held.
func (n *neighbour) change(add, remove []string, j *join) {
	var touched []string
	toggle := func(pattern string, wanted bool) {
		if _, had := n.said[pattern]; had == wanted {
			return
		}
		delete(n.said, pattern)
		if wanted {
			n.said[pattern] = struct{}{}
		}
		n.saidSum, touched = n.saidSum^xxhash.Sum64String(pattern), append(touched, pattern)
	}
	for _, pattern := range remove {
		toggle(pattern, false)
	}
	for _, pattern := range add {
		toggle(pattern, true)
	}
	slices.Sort(touched)
	touched = slices.Compact(touched)

	gained, lost := map[string]*join{}, []string(nil)
	for _, pattern := range touched {
		_, said := n.said[pattern]
		_, fixed := n.fixed[pattern]
		if _, has := n.reader.patterns[pattern]; said && !has {
			gained[pattern] = j
		} else if has && !said && !fixed {
			lost = append(lost, pattern)
		}
	}
	n.broker.setPatterns(&n.reader, gained, lost)

	for part := range slices.Chunk(touched, notesPerTurn) {
		n.broker.home(func(stored queue.NoteWriter) {
			for _, pattern := range part {
				note := n.name + "/" + pattern
				if _, said := n.said[pattern]; said {
					queue.InterestTable.Set(stored, note, struct{}{})
				} else {
					queue.InterestTable.Delete(stored, note)
				}
			}
		})
	}
}
