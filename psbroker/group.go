package psbroker

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

const (
	groupReader  = "group/"           // and its name are the name of its reader
	groupAddress = admin.GroupAddress // and the destination of its share of logs in other units
)

// A group is a durable reader whose share goes through a queue, which gives it leases, retries and dead letters.
// While it has no members nothing is copied, and its backlog is only a position.
type group struct {
	name     string
	broker   *Broker
	reader   reader
	queue    *queue.Queue
	patterns []string
	retries  atomic.Pointer[int]
	join     join

	// Guarded by Broker.groupsMu.
	stopHistory func()

	mu       sync.Mutex // a leaf, which may be taken with a unit locked
	members  int
	fetching bool   // its history is still coming, and live traffic waits
	begun    bool   // every source has given its first page
	resting  bool   // the fetch is waiting for room or for a broker
	waitsFor string // that broker
}

// A definition is a group's note, in the unit of its queue.
type definition struct {
	Patterns []string
	Retries  *int
	History  *progress
}

func (b *Broker) findGroup(name string) (*group, error) {
	if g := lookup[group](&b.groups, name); g != nil {
		return g, nil
	}
	var known []string
	for g := range each[*group](&b.groups) {
		known = append(known, g.name)
	}
	return nil, fault.New(fault.NotFound, "%s has no consumer group %q%s", b.self, name, names.Suggest(name, known)).
		WithRemedy("`postroad consumer ls` lists its groups")
}

func (b *Broker) groupPolicy(name string) queue.Policy {
	network := b.network()
	d := network.QueueDefaults
	policy := queue.Policy{
		Retries: d.Retries, RetryDelay: d.RetryDelay, MaxRetryDelay: d.MaxRetryDelay, AckTimeout: d.AckTimeout,
		DeadLetterExpired: d.DeadLetterExpired, Address: groupAddress + name,
	}
	if g := lookup[group](&b.groups, name); g != nil {
		if retries := g.retries.Load(); retries != nil {
			policy.Retries = *retries
		}
		policy.Ordered = slices.ContainsFunc(entriesOf(network, g.patterns), func(t *plan.Topic) bool { return t.Ordered })
		policy.Sticky = policy.Ordered
	}
	return policy
}

// entriesOf returns the topics entries that may apply to the patterns. There is at least one for each.
func entriesOf(network *plan.Network, patterns []string) (entries []*plan.Topic) {
	for _, pattern := range patterns {
		for _, entry := range network.Topics {
			if names.Overlap(entry.Match, pattern) {
				entries = append(entries, entry)
			}
			if names.Covers(entry.Match, pattern) {
				break
			}
		}
	}
	return entries
}

// addGroup sets a group up in memory. Broker.groupsMu and Broker.mu must be held.
func (b *Broker) addGroup(name string, q *queue.Queue, d definition) *group {
	g := &group{name: name, broker: b, queue: q, patterns: d.Patterns, stopHistory: func() {}}
	r := &g.reader
	r.name, r.take = groupReader+name, g.take
	r.title, r.remedy = "consumer group "+name, "run its members or remove it with `postroad consumer rm "+name+"`"
	r.held.Store(true)
	g.retries.Store(d.Retries)
	if d.History != nil && d.History.Done {
		g.join.marks.Store(&d.History.Marks)
	}
	g.fetching = d.History != nil && !d.History.Done
	b.groups.Store(name, g)
	b.groupCount++
	b.replacePatterns(r, d.Patterns, &g.join)
	return g
}

func (b *Broker) restoreGroups() {
	for _, unit := range b.host.Units() {
		stored := map[*queue.Queue]definition{}
		unit.ViewIfOpen(func(tx *queue.ReadTx) { // a unit that is out of service keeps its groups for a later start
			for _, name := range queue.GroupTable.Keys(tx.Notes(false), "") {
				q := tx.Queue(queue.Name{Kind: queue.Group, Queue: name})
				if d := readDefinition(tx, q); len(d.Patterns) > 0 {
					stored[q] = d
				}
			}
		})
		for q, d := range stored {
			if lookup[group](&b.groups, q.Name().Queue) == nil {
				b.addGroup(q.Name().Queue, q, d)
			}
		}
		if len(stored) > 0 {
			unit.Reconfigure()
		}
	}
}

func readDefinition(tx *queue.ReadTx, q *queue.Queue) definition {
	stored, _ := queue.GroupTable.Get(tx.Notes(false), q.Name().Queue)
	d := definition{Patterns: stored.Patterns, Retries: stored.Retries}
	if json.Unmarshal(stored.History, &d.History) != nil {
		d.History = nil // it has none
	}
	return d
}

func (g *group) store(tx *queue.Tx, history *progress) {
	stored := queue.GroupDefinition{Patterns: g.patterns, Retries: g.retries.Load()}
	if history != nil {
		stored.History, _ = json.Marshal(history) // plain fields
	}
	queue.GroupTable.Set(tx.Notes(false), g.name, stored)
}

// Join makes a member of a consumer group, with no credit. A new group begins at start. retries, unless nil, becomes
// the group's limit.
func (b *Broker) Join(name string, patterns []string, start message.Start, retries *int) (*Member, error) {
	if err := names.CheckConsumer(name, b.network().StrictNames); err != nil {
		return nil, fault.New(fault.Invalid, "%v", err)
	}
	if retries != nil && (*retries < 0 || *retries > message.MaxRetries) {
		return nil, fault.New(fault.Invalid, "retries must lie between 0 and %d", message.MaxRetries)
	}
	if err := checkStart(start); err != nil {
		return nil, err
	}
	b.groupsMu.Lock()
	defer b.groupsMu.Unlock()
	g, err := b.findOrMakeGroup(name, patterns, start, retries)
	if err != nil {
		return nil, err
	}
	if old := g.retries.Load(); retries != nil && (old == nil || *old != *retries) {
		g.retries.Store(new(*retries))
		err := g.queue.Unit().UpdateWait(b.ctx, func(tx *queue.Tx) error {
			g.store(tx, readDefinition(tx.ReadTx, g.queue).History)
			tx.SetPolicy(g.queue, b.groupPolicy(name))
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return newMember(g)
}

func (b *Broker) findOrMakeGroup(name string, patterns []string, start message.Start, retries *int) (*group, error) {
	b.mu.Lock()
	g, made, err := b.reserveGroup(name, patterns)
	b.mu.Unlock()
	if !made {
		return g, err
	}
	if retries != nil {
		g.retries.Store(new(*retries))
	}
	if err := g.restart(b.ctx, start); err != nil {
		g.drop()
		return nil, err
	}
	return g, nil
}

func (b *Broker) reserveGroup(name string, patterns []string) (g *group, made bool, err error) {
	patterns, err = b.checkPatterns(patterns)
	if err != nil {
		return nil, false, err
	}
	switch g = lookup[group](&b.groups, name); {
	case g != nil && !slices.Equal(g.patterns, patterns):
		return nil, false, fault.New(fault.Conflict, "consumer group %s reads %s, and this member asks for %s; use the "+
			"group's patterns, another name, or remove the group with `postroad consumer rm %[1]s`",
			name, listPatterns(g.patterns), listPatterns(patterns))
	case g != nil:
		return g, false, nil
	case len(patterns) == 0:
		return nil, false, fault.New(fault.Invalid, "consumer group %s needs a topic pattern", name).
			WithRemedy("name one")
	case b.groupCount >= MaxGroups:
		return nil, false, fault.New(fault.Full, "%s has %d consumer groups, which is the limit", b.self, MaxGroups).
			WithRemedy("remove some with `postroad consumer rm`")
	}
	unit, err := b.host.Unit(entriesOf(b.network(), patterns)[0].Unit)
	if err != nil {
		return nil, false, err
	}
	q, err := unit.Queue(queue.Name{Kind: queue.Group, Queue: name})
	if err != nil {
		return nil, false, err
	}
	return b.addGroup(name, q, definition{Patterns: patterns}), true, nil
}

// restart has the group begin at start, and returns once that is stored. Broker.groupsMu must be held.
func (g *group) restart(ctx context.Context, start message.Start) error {
	g.stopHistory()
	var history *progress
	if start.From != message.FromNew {
		history = new(newProgress(start))
	}
	g.set(func() { g.fetching, g.resting = true, false })
	defer g.resume()
	// The order makes a crash harmless: a stored history that has not begun empties the group again.
	store := func() error {
		return g.queue.Unit().UpdateWait(ctx, func(tx *queue.Tx) error {
			g.store(tx, history)
			tx.SetPolicy(g.queue, g.broker.groupPolicy(g.name))
			return nil
		})
	}
	if history != nil {
		if err := store(); err != nil {
			return err
		}
	}
	if err := g.empty(ctx); err != nil || history != nil {
		return err
	}
	return store()
}

// empty puts the group at the end of every log, with nothing in its queues. It must be held.
func (g *group) empty(ctx context.Context) error {
	g.join.marks.Store(nil)
	for _, p := range g.reader.places() {
		p.log.atEnd(func(tx *queue.Tx) {
			if p.behind.Load() {
				p.catchUp(tx)
				p.log.reconsiderRetention()
			}
		})
	}
	for _, q := range g.queues() {
		if err := q.Unit().Sync(ctx); err != nil {
			return err
		}
		var cursor queue.Cursor
		for finished := false; !finished; {
			err := q.Unit().UpdateWait(ctx, func(tx *queue.Tx) error {
				finished = tx.Browse(q, &cursor, message.Selector{}, func(m *queue.Stored) bool {
					if tx.Full() {
						return false
					}
					tx.Remove(m)
					return true
				})
				return nil
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// set changes the group's state, and lets it take its share if it now can.
func (g *group) set(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
	held := g.members == 0 || g.fetching
	if g.reader.held.Swap(held) && !held {
		for _, p := range g.reader.places() {
			p.log.wake.Notify()
		}
	}
}

// drop removes the group from memory. Broker.groupsMu must be held.
func (g *group) drop() {
	b := g.broker
	g.stopHistory()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.detach(&g.reader)
	b.groups.Delete(g.name)
	b.groupCount--
}

// removeGroup deletes a consumer group and all that it has not had.
func (b *Broker) removeGroup(ctx context.Context, name string) error {
	b.groupsMu.Lock()
	defer b.groupsMu.Unlock()
	g, err := b.findGroup(name)
	if err != nil {
		return err
	}
	// A member that has just hung up may not have been noticed yet.
	for deadline := time.Now().Add(time.Second); g.size() > 0; {
		if time.Now().After(deadline) || !pause(ctx, 10*time.Millisecond) {
			return fault.New(fault.Conflict, "consumer group %s has %d members connected, who would make it again",
				name, g.size()).WithRemedy("stop them first")
		}
	}
	lag := g.describe().Lag
	g.stopHistory()
	err = g.empty(ctx)
	if err == nil {
		err = g.queue.Unit().UpdateWait(ctx, func(tx *queue.Tx) error {
			queue.GroupTable.Delete(tx.Notes(false), name)
			return nil
		})
	}
	if err != nil {
		g.resume()
		return err
	}
	g.drop()
	b.host.Event(event.Event{Kind: event.Purged, Queue: groupAddress + name,
		Text: fmt.Sprintf("an operator removed consumer group %s, with %d messages that it had not had", name, lag)})
	return nil
}

func (g *group) size() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.members
}

// rewindGroup has a consumer group start again with what was published up to so long ago.
func (b *Broker) rewindGroup(ctx context.Context, name string, ago time.Duration) error {
	start := message.Start{From: message.FromTime, Ago: ago}
	if ago == 0 {
		start = message.Start{}
	}
	if err := checkStart(start); err != nil {
		return err
	}
	b.groupsMu.Lock()
	defer b.groupsMu.Unlock()
	g, err := b.findGroup(name)
	if err != nil {
		return err
	}
	return g.restart(ctx, start)
}
