package router

import (
	"context"
	"encoding/json"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/route"
	"github.com/postroad-mq/postroad/psbroker"
)

// A relayed call is a question for a node that is not a neighbour. Unlike a message, it is never stored.
type relayed struct {
	To   string          `json:"to"`
	Name string          `json:"name"`
	Args json.RawMessage `json:"args"`
	Hops int             `json:"hops"`
	Wake bool            `json:"wake,omitempty"`
}

const (
	relayCall   = "relay"
	callTimeout = 30 * time.Second
	wakeTimeout = 5 * time.Second
)

// Ask returns a caller of the operations in another node's Peers. With wake, it dials idle channels on the way.
func (r *Router) Ask(node string, wake bool) admin.Caller {
	return func(ctx context.Context, name string, args []byte) ([]byte, error) {
		return r.relay(ctx, relayed{To: node, Name: name, Args: args, Wake: wake})
	}
}

func (r *Router) callNeighbour(peer string) admin.Caller {
	return func(ctx context.Context, name string, args []byte) ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		return r.Channels.Call(ctx, peer, name, args)
	}
}

// Answer implements channel.Host.
func (r *Router) Answer(ctx context.Context, peer, name string, request []byte) ([]byte, error) {
	if psbroker.IsCall(name) {
		return r.Broker.Answer(ctx, peer, name, request)
	}
	call := relayed{To: r.Self, Name: name, Args: request}
	if name == relayCall {
		call = relayed{}
		if err := json.Unmarshal(request, &call); err != nil {
			return nil, fault.New(fault.Invalid, "a relayed call cannot be read: %v", err)
		}
	}
	return r.relay(ctx, call)
}

func (r *Router) relay(ctx context.Context, call relayed) ([]byte, error) {
	if call.To == r.Self {
		handler, ok := r.Peers[call.Name]
		if !ok {
			return nil, fault.New(fault.NotFound, "%s does not know the call %q", r.Self, call.Name).
				WithRemedy("upgrade it")
		}
		return handler.Run(ctx, call.Args)
	}
	next, err := r.nextHop(call.To)
	if err != nil {
		return nil, err
	}
	call.Hops++
	if call.Hops < 1 || call.Hops > route.MaxHops {
		return nil, fault.New(fault.Invalid, "the route to %s goes in a circle", call.To).
			WithRemedy("check that all nodes run the same file")
	}
	if call.Wake {
		r.wake(ctx, next)
	}
	request, err := json.Marshal(call)
	if err != nil {
		return nil, err
	}
	return r.callNeighbour(next)(ctx, relayCall, request)
}

func (r *Router) nextHop(node string) (string, error) {
	next, ok := r.table.Load().To(node)
	if !ok {
		return "", fault.New(fault.NotFound, "%s knows no route to %q", r.Self, node).
			WithRemedy("reload it with the current network file")
	}
	return next.Next, nil
}

// wake dials an idle channel and gives it a little while to come up.
func (r *Router) wake(ctx context.Context, peer string) {
	ctx, cancel := context.WithTimeout(ctx, wakeTimeout)
	defer cancel()
	tick := time.NewTicker(10 * time.Millisecond)
	defer tick.Stop()
	r.Channels.Wake(peer)
	for state := r.Channels.State(peer); state == channel.Idle || state == channel.Connecting; state = r.Channels.State(peer) {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
	}
}

var askNextHop = admin.Op[admin.Target, admin.Target]{Name: "next_hop"}

func (r *Router) answerNextHop(_ context.Context, target admin.Target) (next admin.Target, err error) {
	if target.Node != r.Self {
		next.Node, err = r.nextHop(target.Node)
	}
	return next, err
}

// Trace asks each node on the way to the target for its next hop, and times the answers. It ends at the first that
// does not answer.
func (r *Router) Trace(ctx context.Context, target admin.Target) ([]admin.Hop, error) {
	if _, err := r.View().FindNode(target.Node); err != nil {
		return nil, fault.New(fault.NotFound, "%v", err)
	}
	var hops []admin.Hop
	for at := r.Self; at != "" && len(hops) <= route.MaxHops; {
		began := time.Now()
		next, err := askNextHop.Call(ctx, r.Ask(at, true), target)
		hop := admin.Hop{Node: at, Seconds: time.Since(began).Seconds()}
		if err != nil {
			hop.Error = err.Error()
		}
		hops, at = append(hops, hop), next.Node
	}
	return hops, nil
}
