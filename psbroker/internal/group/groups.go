// Package group is consumer groups. A group is a durable reader whose publications go through a queue, which gives
// them leases, retries and dead letters. While it has no members nothing is copied, and its backlog stays in the logs.
package group

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/wake"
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

// Start has the groups go on with any history that they were fetching, and ends the temporary ones.
func (gs *Groups) Start() {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for g := range gs.all {
		g.resume()
		if g.temporary {
			gs.endIfIdleLocked(g)
		}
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

// Join makes a member of a group, with no credit.
func (gs *Groups) Join(r Request) (*Member, error) {
	if err := names.CheckConsumer(r.Name, gs.parts.Trees.Load().Network.StrictNames); err != nil {
		return nil, fault.New(fault.Invalid, "%v", err)
	}
	if r.Retries != nil && (*r.Retries < 0 || *r.Retries > message.MaxRetries) {
		return nil, fault.New(fault.Invalid, "retries must lie between 0 and %d", message.MaxRetries)
	}
	err := history.CheckStart(r.Start)
	if err == nil {
		r.Patterns, err = gs.parts.Table.Check(r.Patterns)
	}
	if err != nil {
		return nil, err
	}
	gs.mu.Lock()
	defer gs.mu.Unlock()
	g, err := gs.matchLocked(&r)
	switch {
	case err != nil:
	case g == nil:
		d := definition{Patterns: r.Patterns, Where: r.Where, Owner: r.By.Name, Temporary: r.Temporary, Retries: r.Retries}
		g, err = gs.createLocked(r.Name, d, r.Start)
	case r.Retries != nil:
		err = g.setRetries(*r.Retries)
	}
	if err != nil {
		return nil, err
	}
	return newMember(g, func() {
		if g.temporary {
			gs.mu.Lock()
			defer gs.mu.Unlock()
			gs.endIfIdleLocked(g)
		}
	})
}

// matchLocked returns the group that a request joins, or nil if one must be made. It removes one that is to be replaced.
func (gs *Groups) matchLocked(r *Request) (*group, error) {
	g := gs.get(r.Name)
	if g == nil {
		return nil, nil
	}
	if err := g.checkSame(r); err == nil || !r.Replace || !g.removableBy(r.By) || g.status().members > 0 {
		return g, err
	}
	return nil, gs.removeLocked(gs.parts.Workers.Context(), g, "a subscriber with another topic or selector", "")
}

// endIfIdleLocked removes a temporary group that has no members. If that fails, the next start tries again.
func (gs *Groups) endIfIdleLocked(g *group) {
	if gs.get(g.name) == g && g.status().members == 0 && g.erase(gs.parts.Workers.Context()) == nil {
		gs.dropLocked(g)
	}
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

// Patterns returns what a group reads.
func (gs *Groups) Patterns(name string) ([]string, error) {
	g, err := gs.find(name)
	if err != nil {
		return nil, err
	}
	return g.patterns, nil
}

// Remove deletes a group and all that it has not had.
func (gs *Groups) Remove(ctx context.Context, name string, by User) error {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	g, err := gs.find(name)
	if err != nil {
		return err
	}
	if !g.removableBy(by) {
		return fault.New(fault.Denied, "user %s did not make consumer group %s", by.Name, name).
			WithRemedy("have an admin run `postroad consumer rm %s`", name)
	}
	// A member that has just hung up may not have been noticed yet.
	for deadline := time.Now().Add(time.Second); g.status().members > 0; {
		if time.Now().After(deadline) || !wake.Sleep(ctx, 10*time.Millisecond) {
			return fault.New(fault.Conflict, "consumer group %s has %d members connected, who would make it again",
				name, g.status().members).WithRemedy("stop them first")
		}
	}
	return gs.removeLocked(ctx, g, admin.Who{User: by.Name}.Name(), by.Name)
}

// removeLocked tells of the removal as who did it, and names the user if that is known.
func (gs *Groups) removeLocked(ctx context.Context, g *group, who, user string) error {
	gs.parts.Logs.Settle()
	lag := g.describe().Lag
	if err := g.erase(ctx); err != nil {
		return err
	}
	gs.dropLocked(g)
	gs.parts.Record(event.Event{Kind: event.Purged, Queue: Address + g.name, User: user,
		Text: fmt.Sprintf("%s removed consumer group %s, with %d messages that it had not had", who, g.name, lag)})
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
