package call

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/route"
)

// Timeout is the longest that a node waits for a neighbour's reply.
const Timeout = 30 * time.Second

// Channels carry calls to neighbours, whose Exchange.Answer serves them.
type Channels interface {
	// Call fails at once, with fault.Closed, if the channel is not up.
	Call(ctx context.Context, peer, name string, request []byte) ([]byte, error)
	// Connect dials the channel if it is idle, and gives it a little while to come up.
	Connect(ctx context.Context, peer string)
}

// Routes say where other nodes lie.
type Routes interface {
	// NextHop returns the neighbour that leads to node.
	NextHop(node string) (peer string, ok bool)
	// Behind reports whether what node sends can arrive through the neighbour peer.
	Behind(node, peer string) bool
}

// An Exchange makes, answers and relays the calls of one node. It is safe for concurrent use.
type Exchange struct {
	self     string
	channels Channels
	routes   Routes
	handlers sync.Map // a method's name to its handler
}

type handler struct {
	direct bool
	run    func(ctx context.Context, from Caller, request []byte) ([]byte, error)
}

// relayName is the call between neighbours that carries an envelope.
const relayName = "relay"

// An envelope is a call on its way to any node.
type envelope struct {
	To   string          `json:"to"`
	Name string          `json:"name"`
	Args json.RawMessage `json:"args"`
	Hops int             `json:"hops"`
	Wake bool            `json:"wake,omitempty"`
	From string          `json:"from,omitempty"`
}

// NewExchange returns the exchange of the node self.
func NewExchange(self string, channels Channels, routes Routes) *Exchange {
	return &Exchange{self: self, channels: channels, routes: routes}
}

// To returns a node as the target of calls. It may be this node.
func (x *Exchange) To(node string) Target { return Target{exchange: x, node: node} }

func (x *Exchange) send(ctx context.Context, to Target, name string, direct bool, request []byte) ([]byte, error) {
	switch {
	case to.node == x.self:
		return x.run(ctx, Caller{Via: x.self, Node: x.self}, name, false, request)
	case direct:
		return x.callNeighbour(ctx, to.node, to.wake, name, request)
	}
	return x.forward(ctx, envelope{To: to.node, Name: name, Args: request, Wake: to.wake, From: x.self})
}

// Answer serves a call from the neighbour peer, or passes it on.
func (x *Exchange) Answer(ctx context.Context, peer, name string, request []byte) ([]byte, error) {
	if name != relayName {
		return x.run(ctx, Caller{Via: peer, Node: peer}, name, false, request)
	}
	var e envelope
	if err := json.Unmarshal(request, &e); err != nil {
		return nil, fault.New(fault.Invalid, "a relayed call cannot be read: %v", err)
	}
	if e.From != "" && !x.routes.Behind(e.From, peer) {
		e.From = ""
	}
	if e.To == x.self {
		return x.run(ctx, Caller{Via: peer, Node: e.From}, e.Name, true, e.Args)
	}
	return x.forward(ctx, e)
}

func (x *Exchange) run(ctx context.Context, from Caller, name string, relayed bool, request []byte) ([]byte, error) {
	stored, _ := x.handlers.Load(name)
	h, known := stored.(handler)
	switch {
	case !known:
		return nil, fault.New(fault.NotFound, "%s %s %q", x.self, unknownMethod, name).WithRemedy("upgrade it")
	case h.direct && relayed:
		return nil, fault.New(fault.Denied, "%s takes the call %q only from a neighbour", x.self, name)
	}
	return h.run(ctx, from, request)
}

func (x *Exchange) forward(ctx context.Context, e envelope) ([]byte, error) {
	next, ok := x.routes.NextHop(e.To)
	if !ok {
		return nil, ErrNoRoute(x.self, e.To)
	}
	if e.Hops < 0 || e.Hops >= route.MaxHops {
		return nil, fault.New(fault.Invalid, "the route to %s goes in a circle; check that all nodes run the same file", e.To)
	}
	e.Hops++
	request, err := json.Marshal(e)
	if err != nil {
		return nil, err
	}
	return x.callNeighbour(ctx, next, e.Wake, relayName, request)
}

func (x *Exchange) callNeighbour(ctx context.Context, peer string, wake bool, name string, request []byte) ([]byte, error) {
	if wake {
		x.channels.Connect(ctx, peer)
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	return x.channels.Call(ctx, peer, name, request)
}

// ErrNoRoute is the refusal of the node self to call a node that its network file lacks.
func ErrNoRoute(self, node string) error {
	return fault.New(fault.NotFound, "%s knows no route to %q; reload it with the current network file", self, node)
}

// unknownMethod is part of the protocol: the earlier release tells an unknown method from an unknown route only by it.
const unknownMethod = "does not know the call"

// IsUnknownMethod reports whether a call reached its node, and that runs a release without the method.
func IsUnknownMethod(err error) bool {
	return fault.CodeOf(err) == fault.NotFound && strings.Contains(err.Error(), unknownMethod)
}
