// Package feed serves `subscriptions`. A feed is the entries that have one destination, so overlapping ones give one copy.
package feed

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/psbroker/internal/history"
	"github.com/postroad-mq/postroad/psbroker/internal/interest"
	"github.com/postroad-mq/postroad/psbroker/internal/stores"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/psbroker/internal/worker"
	"github.com/postroad-mq/postroad/queue"
)

// A Router puts messages on their way to a queue. Its methods run with tx's unit locked.
type Router interface {
	// Place returns the queue of that unit in which a message for a destination waits.
	Place(tx *queue.Tx, to *plan.Destination, h *message.Header) *queue.Queue
	// Forward appends a message to that queue, or refuses it.
	Forward(tx *queue.Tx, to *plan.Destination, e message.Entry, h message.Header) error
}

// Parts are what the feeds work with.
type Parts struct {
	Router  Router
	Table   *interest.Table
	History *history.Client
	Logs    *topiclog.Set
	Units   stores.Units
	Notes   stores.Notes
	Trees   *tree.Current
	Workers *worker.Pool
}

// Feeds are the feeds of one node. It is safe for concurrent use.
type Feeds struct {
	parts *Parts

	mu        sync.Mutex // guards what follows and each feed; taken before the table's
	byAddress map[string]*feed
	started   bool
}

type feed struct {
	target       *target
	reader       *topiclog.Reader
	since        map[string]time.Time // when the feed got each pattern
	stopRetained func()
}

// New returns no feeds. Apply makes them.
func New(parts Parts) *Feeds { return &Feeds{parts: &parts, byAddress: map[string]*feed{}} }

// Apply follows the current network file.
func (fs *Feeds) Apply() {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	t := fs.parts.Trees.Load()
	entries, destinations := map[string][]plan.Subscription{}, map[string]plan.Destination{}
	for _, s := range t.Network.Node(t.Self).Subscriptions {
		if to, err := t.Network.Resolve(t.Self, s.To); err == nil { // a checked file has no other
			address := to.Address.String()
			entries[address], destinations[address] = append(entries[address], s), to
		}
	}
	for address, f := range fs.byAddress {
		f.stopRetained()
		if entries[address] == nil {
			fs.parts.Logs.Abandon(f.reader)
			fs.parts.Table.Remove(f.reader)
			delete(fs.byAddress, address)
		}
	}
	fs.parts.Notes.Update(func(notes queue.NoteWriter) {
		for _, address := range queue.FeedTable.Keys(notes, "") {
			if entries[address] == nil {
				queue.FeedTable.Delete(notes, address)
			}
		}
	})
	for address, to := range destinations {
		fs.applyLocked(address, to, entries[address])
	}
	fs.fetchRetainedLocked()
}

func (fs *Feeds) applyLocked(address string, to plan.Destination, entries []plan.Subscription) {
	f := fs.byAddress[address]
	if f == nil {
		target := &target{router: fs.parts.Router, address: address}
		f = &feed{target: target, stopRetained: func() {}, reader: topiclog.NewDurableReader(topiclog.Durable{
			Name: "feed/" + address, Title: "the subscription for " + address, Remedy: "make room in that queue", Target: target,
		})}
		fs.byAddress[address] = f
	}
	next := revise(queue.Feed{}, entries, nil) // which stays if nothing can be stored
	fs.parts.Notes.Update(func(notes queue.NoteWriter) {
		before, _ := queue.FeedTable.Get(notes, address)
		next = revise(before, entries, fs.parts.Trees.Load().Network.NodeNames())
		queue.FeedTable.Set(notes, address, next)
	})
	f.since = next.Since
	f.target.to.Store(&to)
	f.target.retained.Store(len(next.Retained) > 0)
	f.target.fetching.Store(len(next.Fetching) > 0)
	fs.parts.Table.Replace(f.reader, slices.Collect(maps.Keys(next.Since)), nil)
}

// revise returns what to store of a feed that now has these entries. A new `from: retained` asks all the nodes.
func revise(before queue.Feed, entries []plan.Subscription, nodes []string) queue.Feed {
	next := queue.Feed{Since: map[string]time.Time{}, CatchUp: before.CatchUp}
	for _, s := range entries {
		next.Since[s.Topic] = cmp.Or(before.Since[s.Topic], time.Now())
		if !s.FromRetained || slices.Contains(next.Retained, s.Topic) {
			continue
		}
		next.Retained = append(next.Retained, s.Topic)
		isNew := !slices.Contains(before.Retained, s.Topic)
		if isNew || slices.Contains(before.Fetching, s.Topic) {
			next.Fetching = append(next.Fetching, s.Topic)
		}
		if isNew {
			next.CatchUp = queue.CatchUp{Remaining: nodes}
		}
	}
	return next
}

// Start begins to fetch retained publications, for the feeds that lack them.
func (fs *Feeds) Start() {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.started = true
	fs.fetchRetainedLocked()
}

func (fs *Feeds) fetchRetainedLocked() {
	for _, f := range fs.byAddress {
		if fs.started && f.target.fetching.Load() {
			f.stopRetained = fs.parts.Workers.Start(retainedFetch{fs.parts, f.target}.run)
		}
	}
}

// Wanted yields each feed's patterns, with the time from which it is owed their publications.
func (fs *Feeds) Wanted(yield func(pattern string, since time.Time) bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range fs.byAddress {
		for pattern, since := range f.since {
			if !yield(pattern, since) {
				return
			}
		}
	}
}
