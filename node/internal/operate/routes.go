package operate

import (
	"context"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/route"
	"github.com/postroad-mq/postroad/node/internal/linkstate"
)

// listRoutes returns the way to every other node.
func listRoutes(routes *linkstate.Routes) []admin.Route {
	rows := []admin.Route{}
	for _, node := range routes.Network.Nodes {
		if to, ok := routes.To(node.Name); ok {
			rows = append(rows, admin.Route{Node: node.Name, Via: to.Next, Path: routes.Path(node.Name), Up: to.Up})
		}
	}
	return rows
}

var askNextHop = call.Method[admin.Target, admin.Target]{Name: "next_hop"}

// askWhyDown asks what is wrong with a node's channel to a neighbour.
var askWhyDown = call.Method[admin.Target, problems]{Name: "why_down"}

// A tracer follows the way to a node as each node on it sees it.
type tracer struct {
	links *linkstate.State
	calls *call.Exchange
}

func newTracer(links *linkstate.State, calls *call.Exchange, channels func() []admin.Channel) *tracer {
	t := &tracer{links: links, calls: calls}
	askNextHop.Handle(calls, t.answerNextHop)
	askWhyDown.Handle(calls, func(_ context.Context, _ call.Caller, peer admin.Target) (found problems, _ error) {
		for _, c := range channels() {
			if c.Peer == peer.Node {
				found.ofChannel(links.Routes().Self, c, 0)
			}
		}
		return found, nil
	})
	return t
}

// answerNextHop names no node at the end of the way.
func (t *tracer) answerNextHop(_ context.Context, _ call.Caller, target admin.Target) (admin.Target, error) {
	routes := t.links.Routes()
	to, ok := routes.To(target.Node)
	if !ok && target.Node != routes.Self {
		return admin.Target{}, call.ErrNoRoute(routes.Self, target.Node)
	}
	return admin.Target{Node: to.Next}, nil
}

// trace asks each node on the way to the target for its next hop, and times the answers. It ends at the first that
// does not answer.
func (t *tracer) trace(ctx context.Context, target admin.Target) ([]admin.Hop, error) {
	routes := t.links.Routes()
	if _, err := routes.Network.FindNode(target.Node); err != nil {
		return nil, fault.New(fault.NotFound, "%v", err)
	}
	var hops []admin.Hop
	for at := routes.Self; at != "" && len(hops) <= route.MaxHops; {
		began := time.Now()
		next, err := askNextHop.Call(ctx, t.calls.To(at).Waking(), target)
		hop := admin.Hop{Node: at, Seconds: time.Since(began).Seconds()}
		if err != nil {
			hop.Error, hop.Problem = err.Error(), t.whyDown(ctx, hops, at)
		}
		hops, at = append(hops, hop), next.Node
	}
	return hops, nil
}

// whyDown returns what the last of the hops says of its channel to node, or nil. The earlier release says nothing.
func (t *tracer) whyDown(ctx context.Context, hops []admin.Hop, node string) *admin.Problem {
	if len(hops) == 0 {
		return nil
	}
	before := hops[len(hops)-1].Node
	found, err := askWhyDown.Call(ctx, t.calls.To(before), admin.Target{Node: node})
	if err != nil || len(found) == 0 {
		return nil
	}
	if before != hops[0].Node {
		found[0].Remedy = admin.RemedyAt(found[0].Remedy, before)
	}
	return &found[0]
}
