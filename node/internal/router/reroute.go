package router

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

// rerouteEvery is how soon messages leave a cluster member that has become full, which changes no route.
const rerouteEvery = time.Second

// errRightPlace ends the sweep of a send queue that has become the right place again.
var errRightPlace = errors.New("the queue is the right place for its messages")

// A Rerouter moves waiting messages whose next hop or cluster member is no longer the right one.
type Rerouter struct {
	router *Router
	units  *units.Set
	log    *slog.Logger

	round sync.Mutex // allows one round at a time; taken before a unit's lock
}

// NewRerouter returns a rerouter for the send queues of these units.
func NewRerouter(r *Router, set *units.Set, log *slog.Logger) *Rerouter {
	return &Rerouter{router: r, units: set, log: log}
}

// Run reroutes whenever newRoutes is notified, and every rerouteEvery, until ctx ends.
func (r *Rerouter) Run(ctx context.Context, newRoutes wake.Signal) {
	tick := time.NewTicker(rerouteEvery)
	defer tick.Stop()
	for {
		r.rerouteAll(ctx)
		select {
		case <-ctx.Done():
			return
		case <-newRoutes:
		case <-tick.C:
		}
	}
}

// Release unbinds the messages that wait for a peer that is not connected, and lets them take another route.
// It returns how many were waiting.
func (r *Rerouter) Release(ctx context.Context, peer string) (waiting int64) {
	waitsForPeer := func(q *queue.Queue) bool { return q.Name().Kind == queue.Send && q.Name().Via == peer }
	r.units.EachQueue(func(tx *queue.ReadTx, q *queue.Queue) {
		if waitsForPeer(q) {
			waiting += tx.Stats(q).Messages
		}
	})
	r.rerouteAll(ctx) // messages in custody go under their numbers, and so do not arrive twice
	for _, u := range r.units.All() {
		u.UpdateIfOpen(func(tx *queue.Tx) {
			for _, q := range tx.Queues() {
				if waitsForPeer(q) {
					tx.Unbind(q)
				}
			}
		})
	}
	r.rerouteAll(ctx)
	return waiting
}

func (r *Rerouter) rerouteAll(ctx context.Context) {
	r.round.Lock()
	defer r.round.Unlock()
	var misrouted []*queue.Queue
	r.units.EachQueue(func(tx *queue.ReadTx, q *queue.Queue) {
		if q.Name().Kind == queue.Send && (tx.HasUnbound(q) || tx.MayUnbindCustody(q)) && r.alternatives(tx, q).exist() {
			misrouted = append(misrouted, q)
		}
	})
	for _, q := range misrouted {
		inOrder := true // no unnumbered message has been left behind
		_, err := q.Sweep(ctx, message.Selector{}, func(tx *queue.Tx, m *queue.Stored) (bool, error) {
			unnumbered := m.Header.Custody.Role == message.CustodyUnnumbered
			if m.Bound && unnumbered && !inOrder {
				return false, nil
			}
			moved, err := r.move(tx, q, m)
			inOrder = inOrder && (moved || !unnumbered)
			return moved, err
		})
		if err != nil {
			r.log.Debug("rerouting stopped early, and goes on in the next round", "queue", q, "cause", err)
		}
	}
}

// move appends a message of the send queue q to a better queue, and reports whether there was one.
func (r *Rerouter) move(tx *queue.Tx, q *queue.Queue, m *queue.Stored) (bool, error) {
	role := m.Header.Custody.Role
	if m.Bound && role == message.NoCustody {
		return false, nil
	}
	better := r.alternatives(tx.ReadTx, q)
	if !better.exist() {
		return false, errRightPlace
	}
	if m.Bound && (better.via == "" || !tx.UnbindCustody(m)) {
		return false, nil
	}
	var to *queue.Queue
	// Only the member that a message was numbered for can tell a repeat of it.
	if better.cluster != nil && !m.Bound && role <= message.CustodyUnnumbered {
		to = r.router.clusters.ChooseUp(tx.ReadTx, better.cluster, &m.Header)
	}
	if to == nil && better.via != "" {
		name := q.Name()
		name.Via = better.via
		to = tx.Queue(name)
	}
	if to == nil {
		return false, nil // it is too large for the other members, and those behind it may not be
	}
	tx.Append(to, &m.Entry, &m.Header)
	return true, nil
}

// alternatives are the better places for the messages of a send queue.
type alternatives struct {
	cluster *plan.Cluster // another member of this cluster
	via     string        // the same destination, through this neighbour
}

func (a alternatives) exist() bool { return a != alternatives{} }

func (r *Rerouter) alternatives(tx *queue.ReadTx, q *queue.Queue) (better alternatives) {
	name := q.Name()
	to, err := plan.ParseAddress(name.Queue) // a broker's is no address, and has no route to follow
	if err != nil || name.Via == r.router.Self || tx.Stats(q).Paused {
		return better
	}
	c := r.router.View().Cluster(name.Cluster)
	if c != nil && c.Unit == tx.Unit().Name() && r.router.clusters.HasBetterMember(tx, c, to) {
		better.cluster = c
	}
	if next, ok := r.router.links.NextHop(to.Node); ok && next != name.Via {
		better.via = next
	}
	return better
}
