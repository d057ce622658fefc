package router

import (
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

// Place returns the queue of the locked unit in which a message for to waits. For a cluster it chooses the member.
// If to belongs to another unit, that is a send queue whose next hop is this node.
func (r *Router) Place(tx *queue.Tx, to *plan.Destination, h *message.Header) *queue.Queue {
	if to.Cluster == nil || to.Unit != tx.Unit().Name() {
		return r.queueFor(tx.ReadTx, to.Unit, to.Address, "")
	}
	return r.choose(tx.ReadTx, to.Cluster, h, false)
}

func (r *Router) queueFor(tx *queue.ReadTx, unit string, to plan.Address, cluster string) *queue.Queue {
	return tx.Queue(r.nameFor(tx, unit, to, cluster))
}

func (r *Router) nameFor(tx *queue.ReadTx, unit string, to plan.Address, cluster string) queue.Name {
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
		e.Record, err = message.Encode(&h, e.Record.Body())
		if err != nil {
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
	return fault.New(fault.Denied, "%s does not accept messages from node %s", to.Address, origin).
		WithRemedy("add it to the queue's accept_from")
}
