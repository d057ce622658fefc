package interest

import (
	"context"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/psbroker/internal/stores"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/queue"
)

// linger is how long a former neighbour is still served after surveys have begun to find every broker in reach and
// none behind. That lets the publications pass that set out by the old tree.
const linger = 10 * time.Second

// overdue is the age at which a waiting publication makes its broker count as behind.
const overdue = linger / 2

// A Keeper does the tree's upkeep: it dials idle channels that have a backlog, and finishes the changes of the tree.
type Keeper struct {
	table    *Table
	surveyor *Surveyor
	units    stores.Units
}

// NewKeeper returns a keeper, which does nothing until Run.
func NewKeeper(table *Table, surveyor *Surveyor, units stores.Units) *Keeper {
	return &Keeper{table, surveyor, units}
}

// DialForBacklogs runs until ctx ends. An idle channel sees only its send queues, and those stay empty until it is up.
func (k *Keeper) DialForBacklogs(ctx context.Context) {
	parts := k.table.parts
	for wake.Sleep(ctx, 100*time.Millisecond) {
		for _, n := range k.table.all() {
			if !n.reader.Behind() {
				continue
			}
			// Asking again also covers a former neighbour, whose publications go by another's channel.
			if via, state := n.followChannel(); state == channel.Idle && parts.Trees.Load().CanDial(via) && n.reader.Sendable() {
				parts.Channels.Wake(via)
			}
		}
	}
}

// FinishMoves runs until ctx ends.
func (k *Keeper) FinishMoves(ctx context.Context) {
	trees := k.table.parts.Trees
	var rerouted *tree.Tree
	var surveyedAt time.Time
	for wake.Sleep(ctx, 250*time.Millisecond) {
		if t := trees.Load(); t != rerouted && k.reroute(ctx, t) {
			rerouted = t
		}
		// A broker may stay out of reach for long, and a survey dials idle channels, so they grow rare.
		rest := min(max(trees.SinceMove()/10, time.Second), time.Hour)
		if former := k.formerNeighbours(); len(former) > 0 && time.Since(surveyedAt) >= rest {
			if reached, err := k.surveyor.Survey(ctx); err == nil {
				k.dismiss(former, reached)
			}
			surveyedAt = time.Now()
		}
	}
}

func (k *Keeper) formerNeighbours() (former []*neighbour) {
	for _, n := range k.table.all() {
		if n.former() {
			former = append(former, n)
		}
	}
	return former
}

// dismiss drops the former neighbours that a survey shows the new tree to serve, once they have no backlog.
func (k *Keeper) dismiss(former []*neighbour, reached []Reach) {
	t := k.table
	// A broker that is cut off or behind may hold publications that only the old tree leads to their readers.
	settled := !t.parts.Trees.Moving() || !slices.ContainsFunc(reached, func(r Reach) bool { return r.Behind || len(r.Cut) > 0 })
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, n := range former {
		switch {
		case !n.former() || t.all()[n.name] != n:
		case !settled || !slices.ContainsFunc(reached, func(r Reach) bool { return r.Node == n.name }):
			n.reachedAt = time.Time{}
		case n.reachedAt.IsZero():
			n.reachedAt = time.Now()
		case time.Since(n.reachedAt) > linger && !n.reader.Behind():
			t.dropLocked(n)
		}
	}
}

// reroute moves the publications that wait for the wrong next hop, and reports whether it finished. It need not ask
// whether that hop has some already, since brokers recognise a repeat.
func (k *Keeper) reroute(ctx context.Context, t *tree.Tree) (finished bool) {
	finished = true
	for _, unit := range k.units.All() {
		for _, q := range stores.Queues(unit) {
			match, broker, ok := tree.ParseAddress(q.Name().Queue)
			better := t.SendQueue(match, broker)
			if !ok || q.Name() == better || better.Via == "" { // what waits for a removed node is left to the operator
				continue
			}
			_, err := q.Sweep(ctx, message.Selector{}, func(tx *queue.Tx, m *queue.Stored) (bool, error) {
				tx.Append(tx.Queue(better), &m.Entry, &m.Header)
				return true, nil
			})
			finished = finished && err == nil
		}
	}
	return finished
}
