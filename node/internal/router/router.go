// Package router decides where each message waits: in a local queue, or in the send queue for its next hop.
// It stands between a node's units and its channels, and is the host of both.
package router

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/route"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/node/internal/events"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/psbroker"
	"github.com/postroad-mq/postroad/queue"
)

// Router is safe for concurrent use. Set Units and Channels before Start.
type Router struct {
	Self     string
	Units    *units.Set
	Channels *channel.Manager
	Broker   *psbroker.Broker
	// Peers holds what other nodes can ask of this one through Ask. Fill it before Start.
	Peers admin.Mux

	events   *events.Recorder
	started  atomic.Bool
	current  atomic.Pointer[View]
	table    atomic.Pointer[route.Table]
	links    links
	clusters clusters
	unknown  unknown
	moving   sync.Mutex // one rerouting at a time
	reroute  wake.Signal

	stop context.CancelFunc
	wg   sync.WaitGroup
}

// A View is one version of the network file, as this node sees it.
type View struct {
	*plan.Network
	Self *plan.Node

	trust    *route.Trust
	removed  map[string]bool // the nodes that a reload has taken out of the file
	resolved sync.Map        // address to plan.Destination
}

// New returns a router for the named node.
func New(network *plan.Network, self string, recorder *events.Recorder) *Router {
	r := &Router{Self: self, Peers: admin.Mux{}, events: recorder, reroute: wake.New()}
	r.links.init()
	r.clusters.poll = wake.New()
	r.adopt(network)
	tellLinks.Handle(r.Peers, r.hearLinks)
	askNextHop.Handle(r.Peers, r.answerNextHop)
	askDepth.Handle(r.Peers, r.answerDepth)
	r.Broker = psbroker.New(network, self, brokerHost{r})
	r.Broker.RegisterCalls(r.Peers)
	return r
}

func (r *Router) adopt(network *plan.Network) {
	v := &View{Network: network, Self: network.Node(r.Self), trust: route.NewTrust(network, r.Self), removed: map[string]bool{}}
	if before := r.View(); before != nil {
		for _, name := range slices.AppendSeq(before.NodeNames(), maps.Keys(before.removed)) {
			if network.Node(name) == nil {
				v.removed[name] = true
			}
		}
	}
	r.current.Store(v)
	r.clusters.adopt(network)
	r.recompute()
}

// Start begins to follow the state of the network. starts is how often the node has been started.
func (r *Router) Start(starts uint64) {
	ctx, stop := context.WithCancel(context.Background())
	r.stop, r.links.version = stop, starts<<32
	r.started.Store(true)
	r.wg.Go(func() { r.spreadLinks(ctx) })
	r.wg.Go(func() { r.keepRouted(ctx) })
	r.wg.Go(func() { r.pollClusters(ctx) })
}

// Close stops the router's own work. Messages can still be placed.
func (r *Router) Close() {
	if r.stop != nil {
		r.stop()
	}
	r.wg.Wait()
}

// Reload switches to another network file, which must have this node.
func (r *Router) Reload(network *plan.Network) {
	r.adopt(network)
	r.Broker.Reload(network)
	for _, u := range r.Units.All() {
		u.Reconfigure()
	}
	r.links.changed.Notify()
}

// View returns the current network file.
func (r *Router) View() *View { return r.current.Load() }

// Destination follows an address as it is typed at this node.
func (v *View) Destination(address string) (plan.Destination, error) {
	if d, ok := v.resolved.Load(address); ok {
		return d.(plan.Destination), nil
	}
	d, err := v.Resolve(v.Self.Name, address)
	switch {
	case errors.Is(err, plan.ErrUnknownNode) || errors.Is(err, plan.ErrUnknownQueue):
		return d, fault.New(fault.NotFound, "%v", err)
	case err != nil:
		return d, fault.New(fault.Invalid, "%v", err)
	}
	v.resolved.Store(address, d)
	return d, nil
}

// Event implements queue.Host and channel.Host.
func (r *Router) Event(e event.Event) { r.events.Record(e) }

// Sendable implements queue.Host. Before Start there are no sessions, and each new one asks for its flows.
func (r *Router) Sendable(f *queue.Flow) {
	if r.started.Load() {
		r.Channels.Sendable(f)
	}
}

// Flows implements channel.Host.
func (r *Router) Flows(peer string) (flows []*queue.Flow) {
	for _, u := range r.Units.All() {
		for _, f := range u.Flows() {
			if f.Via() == peer {
				flows = append(flows, f)
			}
		}
	}
	return flows
}
