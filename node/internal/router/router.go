// Package router decides where each message waits: in a local queue, or in the send queue for its next hop.
//
// A Router places a message, under the View of the network file that is current. Arrivals checks and places what
// neighbours send. A Rerouter moves what waits when a route changes.
package router

import (
	"sync/atomic"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/cluster"
	"github.com/postroad-mq/postroad/node/internal/linkstate"
	"github.com/postroad-mq/postroad/queue"
)

// A Router places messages. It is safe for concurrent use, also with a unit locked.
type Router struct {
	Self string

	links    *linkstate.State
	clusters *cluster.Balancer
	view     atomic.Pointer[View]
}

// New returns the router of the node whose routes links has.
func New(links *linkstate.State, clusters *cluster.Balancer) *Router {
	routes := links.Routes()
	r := &Router{Self: routes.Self, links: links, clusters: clusters}
	r.view.Store(newView(routes, nil))
	return r
}

// View returns the current network file.
func (r *Router) View() *View { return r.view.Load() }

// Reload switches the routes, the clusters and the view to another network file, which must have this node.
func (r *Router) Reload(network *plan.Network) {
	r.links.Reload(network)
	r.clusters.Reload(network)
	r.view.Store(newView(r.links.Routes(), r.View()))
}

// Place returns the queue of the locked unit in which a message for to waits. For a cluster it chooses the member.
// If to belongs to another unit, that is a send queue whose next hop is this node.
func (r *Router) Place(tx *queue.Tx, to *plan.Destination, h *message.Header) *queue.Queue {
	switch {
	case to.Unit != tx.Unit().Name():
		return tx.Queue(queue.Name{Kind: queue.Send, Queue: to.Address.String(), Via: r.Self})
	case to.Cluster != nil:
		return r.clusters.Choose(tx.ReadTx, to.Cluster, h)
	}
	return tx.Queue(r.links.Routes().QueueFor(to.Address, ""))
}

// Forward appends a stored message for another destination than it set out for. If it leaves this node it does so
// as this node's own, because peers accept an origin only from the side on which that origin lies.
// record is called once the message has room, so that its audit record comes before that of the arrival.
func (r *Router) Forward(tx *queue.Tx, to *plan.Destination, e message.Entry, h message.Header, record func()) error {
	message.Restamp(&e, &h, message.Stamp{}) // its number was for the other destination
	q := r.Place(tx, to, &h)
	if h.Origin != r.Self && to.Address.Node != r.Self && q.Name().Kind == queue.Send {
		h.Origin = r.Self
		record, err := message.Encode(&h, e.Record.Body())
		if err != nil {
			return err
		}
		e.Record, e.Hops = record, 0
	}
	if err := tx.Admit(q, queue.LoadOf(&h, len(e.Record)), queue.StepTransit); err != nil {
		return err
	}
	record()
	tx.Append(q, &e, &h)
	return nil
}
