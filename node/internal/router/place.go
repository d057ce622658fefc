package router

import (
	"context"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

// Place returns the queue of the locked unit in which a message for to waits. For a cluster it chooses the member.
// If to belongs to another unit, that is a send queue whose next hop is this node.
func (r *Router) Place(tx *queue.Tx, to *plan.Destination, h *message.Header) *queue.Queue {
	if to.Cluster == nil || to.Unit != tx.Unit().Name() {
		return r.queueFor(tx, to.Unit, to.Address, "")
	}
	member, _ := r.choose(tx, to.Cluster, h, false)
	return r.queueFor(tx, to.Unit, member, to.Cluster.Name)
}

func (r *Router) queueFor(tx *queue.Tx, unit string, to plan.Address, cluster string) *queue.Queue {
	return tx.Queue(r.nameFor(tx, unit, to, cluster))
}

func (r *Router) nameFor(tx *queue.Tx, unit string, to plan.Address, cluster string) queue.Name {
	if unit != tx.Unit().Name() {
		return queue.Name{Kind: queue.Send, Queue: to.String(), Via: r.Self}
	}
	if to.Node == r.Self {
		return queue.Name{Queue: to.Queue}
	}
	next, _ := r.table.Load().To(to.Node) // during a reload there may be none, and rerouting then finds one
	return queue.Name{Kind: queue.Send, Queue: to.String(), Via: next.Next, Cluster: cluster}
}

// Route implements queue.Host.
func (r *Router) Route(tx *queue.Tx, address string) *queue.Queue {
	to, err := r.View().Destination(address)
	if err != nil {
		return nil
	}
	return r.Place(tx, &to, &message.Header{})
}

// Forward appends a stored message for another destination than it set out for. If it leaves this node it does so
// as this node's own, because peers accept an origin only from the side on which that origin lies.
func (r *Router) Forward(tx *queue.Tx, to *plan.Destination, e message.Entry, h message.Header) error {
	q := r.Place(tx, to, &h)
	if h.Origin != r.Self && to.Address.Node != r.Self && q.Name().Kind == queue.Send {
		h.Origin, e.Hops = r.Self, 0
		var err error
		if e.Record, err = message.Encode(&h, e.Record.Body()); err != nil {
			return err
		}
	}
	if err := tx.Admit(q, queue.LoadOf(&h, len(e.Record)), queue.StepTransit); err != nil {
		return err
	}
	tx.Append(q, &e, &h)
	return nil
}

// Accepts refuses an origin that the destination's accept_from leaves out. A cluster needs one member that takes it.
func (v *View) Accepts(to *plan.Destination, origin string) error {
	if to.Cluster != nil {
		for _, m := range to.Cluster.Members {
			if v.MatchNode(v.Queue(m.Queue).AcceptFrom, origin) {
				return nil
			}
		}
	} else if v.MatchNode(to.Queue.AcceptFrom, origin) {
		return nil
	}
	return fault.New(fault.Denied, "%s does not accept messages from node %s; add it to the queue's accept_from",
		to.Address, origin)
}

// keepRouted moves waiting messages when their route or their cluster member is no longer the right one.
func (r *Router) keepRouted(ctx context.Context) {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		r.rerouteAll(ctx)
		select {
		case <-ctx.Done():
			return
		case <-r.reroute:
		case <-tick.C:
		}
	}
}

func (r *Router) rerouteAll(ctx context.Context) {
	r.moving.Lock()
	defer r.moving.Unlock()
	var misrouted []*queue.Queue
	r.Units.EachQueue(func(tx *queue.Tx, q *queue.Queue) {
		if q.Name().Kind == queue.Send && tx.HasUnbound(q) && r.betterPlace(tx, q, nil) != nil {
			misrouted = append(misrouted, q)
		}
	})
	for _, q := range misrouted {
		// A sweep that stops early is taken up again in the next round.
		_, _ = q.Sweep(ctx, message.Selector{}, func(tx *queue.Tx, m *queue.Stored) (bool, error) {
			if m.Bound {
				return false, nil
			}
			to := r.betterPlace(tx, q, &m.Header)
			if to == nil {
				return false, fault.Conflict
			}
			tx.Append(to, &m.Entry, &m.Header)
			return true, nil
		})
	}
}

// betterPlace returns where a message of the send queue q should now wait, or nil if that is q. With a nil header it
// only tells whether there is such a place.
func (r *Router) betterPlace(tx *queue.Tx, q *queue.Queue, h *message.Header) *queue.Queue {
	v, name := r.View(), q.Name()
	if name.Via == r.Self || tx.Stats(q).Paused {
		return nil
	}
	to, err := plan.ParseAddress(name.Queue)
	if err != nil {
		return nil // a broker's, which has no route to follow
	}
	unit := tx.Unit().Name()
	if c := v.Cluster(name.Cluster); c != nil && c.Unit == unit && r.shouldLeave(tx, c, to) {
		if h == nil {
			return q
		}
		if member, ok := r.choose(tx, c, h, true); ok {
			return r.queueFor(tx, unit, member, c.Name)
		}
	}
	if next, ok := r.table.Load().To(to.Node); ok && next.Next != name.Via {
		name.Via = next.Next
		return tx.Queue(name)
	}
	return nil
}

// Release unbinds the messages that wait for a peer that is not connected, and lets them take another route.
// It returns how many were waiting.
func (r *Router) Release(ctx context.Context, peer string) (waiting int64) {
	r.Units.EachQueue(func(tx *queue.Tx, q *queue.Queue) {
		if name := q.Name(); name.Kind == queue.Send && name.Via == peer {
			tx.Unbind(q)
			waiting += tx.Stats(q).Messages
		}
	})
	r.rerouteAll(ctx)
	return waiting
}
