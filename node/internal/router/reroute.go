package router

import (
	"context"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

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
	r.Units.EachQueue(func(tx *queue.ReadTx, q *queue.Queue) {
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
			if to := r.betterPlace(tx.ReadTx, q, &m.Header); to != nil {
				tx.Append(to, &m.Entry, &m.Header)
				return true, nil
			}
			if r.betterPlace(tx.ReadTx, q, nil) == nil {
				return false, fault.Conflict
			}
			return false, nil // it is too large for the other members, and those behind it may not be
		})
	}
}

// betterPlace returns where a message of the send queue q should now wait, or nil if that is q. With a nil header it
// only tells whether there is such a place.
func (r *Router) betterPlace(tx *queue.ReadTx, q *queue.Queue, h *message.Header) *queue.Queue {
	v, name := r.View(), q.Name()
	if name.Via == r.Self || tx.Stats(q).Paused {
		return nil
	}
	to, err := plan.ParseAddress(name.Queue)
	if err != nil {
		return nil // a broker's, which has no route to follow
	}
	if c := v.Cluster(name.Cluster); c != nil && c.Unit == tx.Unit().Name() && r.shouldLeave(tx, c, to) {
		if h == nil {
			return q
		}
		if member := r.choose(tx, c, h, true); member != nil {
			return member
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
	for _, u := range r.Units.All() {
		u.UpdateIfOpen(func(tx *queue.Tx) {
			for _, q := range tx.Queues() {
				if name := q.Name(); name.Kind == queue.Send && name.Via == peer {
					tx.Unbind(q)
					waiting += tx.Stats(q).Messages
				}
			}
		})
	}
	r.rerouteAll(ctx)
	return waiting
}
