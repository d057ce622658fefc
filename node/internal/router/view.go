package router

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/route"
	"github.com/postroad-mq/postroad/node/internal/linkstate"
	"github.com/postroad-mq/postroad/queue"
)

// A View is one version of the network file, as this node sees it. It is safe for concurrent use.
type View struct {
	*plan.Network
	Self *plan.Node

	trust    *route.Trust
	removed  map[string]bool // the nodes that a reload has taken out of the file
	audited  audited
	resolved sync.Map // address to plan.Destination
}

// newView returns the view that follows before, which is nil at the start.
func newView(routes *linkstate.Routes, before *View) *View {
	v := &View{Network: routes.Network, Self: routes.Network.Node(routes.Self), trust: routes.Trust, removed: map[string]bool{}}
	v.audited = findAudited(v.Network)
	if before != nil {
		for _, name := range slices.AppendSeq(before.NodeNames(), maps.Keys(before.removed)) {
			if v.Node(name) == nil {
				v.removed[name] = true
			}
		}
	}
	return v
}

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

// CheckArrival applies the limits that hold for every message from a neighbour.
func (v *View) CheckArrival(m *queue.Incoming) error {
	if m.Hops >= route.MaxHops {
		return fault.New(fault.Invalid, "it has crossed %d channels without arriving", route.MaxHops).
			WithRemedy("check that all nodes run the same network file")
	}
	if err := v.CheckSize(&m.Header); err != nil {
		return err
	}
	return m.Header.Check()
}

// CheckSize refuses a byte message that is larger than this node allows.
func (v *View) CheckSize(h *message.Header) error {
	if h.Kind == message.Bytes && h.Size > v.Self.MaxMessageSize {
		return fault.New(fault.TooLarge, "the message is too large: it has %d bytes and %s takes at most %s",
			h.Size, v.Self.Name, names.FormatSize(v.Self.MaxMessageSize)).
			WithRemedy("send it as a file, or raise max_message_size")
	}
	return nil
}
