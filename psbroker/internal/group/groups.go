// Package group is consumer groups. A group is a durable reader whose publications go through a queue, which gives
// them leases, retries and dead letters. While it has no members nothing is copied, and its backlog stays in the logs.
package group

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/psbroker/internal/history"
	"github.com/postroad-mq/postroad/psbroker/internal/interest"
	"github.com/postroad-mq/postroad/psbroker/internal/stores"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/psbroker/internal/worker"
	"github.com/postroad-mq/postroad/queue"
)

// MaxGroups is the most consumer groups on one node.
const MaxGroups = 4096

// Address, followed by a group's name, is the destination of its dead letters and of its flows between units.
const Address = admin.GroupAddress

// Parts are what the groups work with.
type Parts struct {
	Table    *interest.Table
	Surveyor *interest.Surveyor
	History  *history.Client
	Logs     *topiclog.Set
	Units    stores.Units
	Trees    *tree.Current
	Workers  *worker.Pool
	Record   func(event.Event)
}

// Groups are the consumer groups of one node. It is safe for concurrent use.
type Groups struct {
	parts  *Parts
	byName sync.Map // of *group; changed under mu, and read with units locked

	mu    sync.Mutex // makes creating, rewinding and removing take turns, and guards count; taken before all others
	count int
}

// New returns no groups. Restore loads the stored ones.
func New(parts Parts) *Groups { return &Groups{parts: &parts} }

func (gs *Groups) all(yield func(*group) bool) {
	gs.byName.Range(func(_, g any) bool { return yield(g.(*group)) })
}

func (gs *Groups) get(name string) *group {
	value, _ := gs.byName.Load(name)
	g, _ := value.(*group)
	return g
}

func (gs *Groups) find(name string) (*group, error) {
	if g := gs.get(name); g != nil {
		return g, nil
	}
	var known []string
	for g := range gs.all {
		known = append(known, g.name)
	}
	return nil, fault.New(fault.NotFound, "%s has no consumer group %q%s", gs.parts.Trees.Load().Self, name, names.Suggest(name, known)).
		WithRemedy("`postroad consumer ls` lists its groups")
}

// Restore loads the stored groups. A unit that is out of service keeps its own for a later start.
func (gs *Groups) Restore() {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for _, unit := range gs.parts.Units.All() {
		stored := map[*queue.Queue]definition{}
		unit.UpdateIfOpen(func(tx *queue.Tx) {
			for _, name := range queue.GroupTable.Keys(tx.Notes(false), "") {
				if d := readDefinition(tx.ReadTx, name); len(d.Patterns) > 0 {
					stored[tx.Queue(queue.Name{Kind: queue.Group, Queue: name})] = d
				}
			}
		})
		for q, d := range stored {
			if gs.get(q.Name().Queue) == nil {
				gs.addLocked(q, d).stampStart(d)
			}
		}
		if len(stored) > 0 {
			unit.Reconfigure()
		}
	}
	gs.freeQueuesLocked()
}

// Start has the groups go on with any history that they were fetching.
func (gs *Groups) Start() {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for g := range gs.all {
		g.resume()
	}
}

func (gs *Groups) addLocked(q *queue.Queue, d definition) *group {
	g := newGroup(gs.parts, q, d)
	gs.byName.Store(g.name, g)
	gs.count++
	gs.parts.Table.Replace(g.reader, d.Patterns, &g.join)
	return g
}

// dropLocked removes a group from memory.
func (gs *Groups) dropLocked(g *group) {
	g.stopHistory()
	gs.parts.Table.Remove(g.reader)
	gs.byName.Delete(g.name)
	gs.count--
	gs.freeQueuesLocked()
}

// freeQueuesLocked frees the queues of groups that are gone. One that is still in use is left to the next call.
func (gs *Groups) freeQueuesLocked() {
	for _, unit := range gs.parts.Units.All() {
		unit.UpdateIfOpen(func(tx *queue.Tx) {
			for _, q := range tx.Queues() {
				name, bridge := strings.CutPrefix(q.Name().Queue, Address)
				if (bridge || q.Name().Kind == queue.Group) && gs.get(name) == nil && !tx.Full() {
					tx.RemoveQueue(q)
				}
			}
		})
	}
}

// Join makes a member of a group, with no credit. A new group begins at start. retries, unless nil, becomes the
// group's limit.
func (gs *Groups) Join(name string, patterns []string, start message.Start, retries *int) (*Member, error) {
	if err := names.CheckConsumer(name, gs.parts.Trees.Load().Network.StrictNames); err != nil {
		return nil, fault.New(fault.Invalid, "%v", err)
	}
	if retries != nil && (*retries < 0 || *retries > message.MaxRetries) {
		return nil, fault.New(fault.Invalid, "retries must lie between 0 and %d", message.MaxRetries)
	}
	if err := history.CheckStart(start); err != nil {
		return nil, err
	}
	patterns, err := gs.parts.Table.Check(patterns)
	if err != nil {
		return nil, err
	}
	gs.mu.Lock()
	defer gs.mu.Unlock()
	g := gs.get(name)
	switch {
	case g == nil:
		g, err = gs.createLocked(name, definition{Patterns: patterns, Retries: retries}, start)
	case !slices.Equal(g.patterns, patterns):
		err = fault.New(fault.Conflict, "consumer group %s reads [%s], and this member asks for [%s]",
			name, strings.Join(g.patterns, ", "), strings.Join(patterns, ", ")).
			WithRemedy("use the group's patterns, another name, or remove the group with `postroad consumer rm %s`", name)
	case retries != nil:
		err = g.setRetries(*retries)
	}
	if err != nil {
		return nil, err
	}
	return newMember(g)
}

func (gs *Groups) createLocked(name string, d definition, start message.Start) (*group, error) {
	t := gs.parts.Trees.Load()
	if len(d.Patterns) == 0 {
		return nil, fault.New(fault.Invalid, "consumer group %s needs a topic pattern", name).WithRemedy("name one")
	}
	if gs.count >= MaxGroups {
		return nil, fault.New(fault.Full, "%s has %d consumer groups, which is the limit", t.Self, MaxGroups).
			WithRemedy("remove some with `postroad consumer rm`")
	}
	unit, err := gs.parts.Units.Get(t.Entries(d.Patterns)[0].Unit)
	if err != nil {
		return nil, err
	}
	q, err := unit.Queue(queue.Name{Kind: queue.Group, Queue: name})
	if err != nil {
		return nil, err
	}
	g := gs.addLocked(q, d)
	if err := g.restart(gs.parts.Workers.Context(), start); err != nil {
		gs.dropLocked(g)
		return nil, err
	}
	return g, nil
}

// Remove deletes a group and all that it has not had.
func (gs *Groups) Remove(ctx context.Context, name string) error {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	g, err := gs.find(name)
	if err != nil {
		return err
	}
	// A member that has just hung up may not have been noticed yet.
	for deadline := time.Now().Add(time.Second); g.status().members > 0; {
		if time.Now().After(deadline) || !worker.Sleep(ctx, 10*time.Millisecond) {
			return fault.New(fault.Conflict, "consumer group %s has %d members connected, who would make it again",
				name, g.status().members).WithRemedy("stop them first")
		}
	}
	gs.parts.Logs.Settle()
	lag := g.describe().Lag
	if err := g.erase(ctx); err != nil {
		return err
	}
	gs.dropLocked(g)
	gs.parts.Record(event.Event{Kind: event.Purged, Queue: Address + name,
		Text: fmt.Sprintf("an operator removed consumer group %s, with %d messages that it had not had", name, lag)})
	return nil
}

// Rewind has a group start again with what was published up to so long ago.
func (gs *Groups) Rewind(ctx context.Context, name string, ago time.Duration) error {
	start := message.Start{From: message.FromTime, Ago: ago}
	if ago == 0 {
		start = message.Start{}
	}
	if err := history.CheckStart(start); err != nil {
		return err
	}
	gs.mu.Lock()
	defer gs.mu.Unlock()
	g, err := gs.find(name)
	if err != nil {
		return err
	}
	return g.restart(ctx, start)
}

// Wanted yields each group's patterns, with the time from which it is owed their publications.
func (gs *Groups) Wanted(yield func(pattern string, since time.Time) bool) {
	for g := range gs.all {
		for _, pattern := range g.patterns {
			if !yield(pattern, g.status().since) {
				return
			}
		}
	}
}
