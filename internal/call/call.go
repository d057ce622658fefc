// Package call carries typed requests and replies between nodes, through relays where they are not neighbours.
//
// Unlike a message, a call is never stored: it fails if a channel on its way is not up. A request and a reply may
// each have 1 MiB. Both are JSON, and fields that the reader does not know are ignored.
//
//	var depth = call.Method[queueName, int64]{Name: "depth"}
//
//	depth.Handle(exchange, func(ctx context.Context, from call.Caller, q queueName) (int64, error) { ... })
//	n, err := depth.Call(ctx, exchange.To("hq"), queueName{"orders"})
package call

import (
	"context"
	"encoding/json"

	"github.com/postroad-mq/postroad/internal/fault"
)

// A Method is one kind of call, with arguments A and result R. Its name is part of the protocol and never changes.
type Method[A, R any] struct {
	Name string
	// Direct keeps the call between neighbours: it is not relayed, so its Caller is certain.
	Direct bool
}

// None stands for no arguments or no result.
type None struct{}

// Raw, as arguments or as a result, travels as it is and not as JSON. Relayed arguments must be JSON all the same.
type Raw []byte

// A Caller says where a call came from.
type Caller struct {
	// Via is the neighbour that handed the call over, as its certificate proves. A node that calls itself is its own Via.
	Via string
	// Node made the call. Unless it is Via, that rests on the word of the relays, though each has checked that Node lies
	// on the side from which the call came. It is empty if that check failed, or an earlier release made or relayed the call.
	Node string
}

// A Target is a node to be called. An Exchange makes one.
type Target struct {
	exchange *Exchange
	node     string
	wake     bool
}

// Waking returns a target whose calls dial the idle channels on their way.
func (t Target) Waking() Target {
	t.wake = true
	return t
}

// Call runs the method at a node. An error of the handler keeps its fault code.
func (m Method[A, R]) Call(ctx context.Context, to Target, args A) (result R, err error) {
	request, err := encode(args)
	if err != nil {
		return result, err
	}
	reply, err := to.exchange.send(ctx, to, m.Name, m.Direct, request)
	if err != nil {
		return result, err
	}
	if err := decode(reply, &result); err != nil {
		return result, fault.New(fault.Invalid, "the answer of %s to the call %q cannot be read: %v", to.node, m.Name, err)
	}
	return result, nil
}

// Handle makes answer this node's side of the method. Each call has a goroutine of its own, and its context ends when
// the caller gives up or the channel goes down.
func (m Method[A, R]) Handle(x *Exchange, answer func(ctx context.Context, from Caller, args A) (R, error)) {
	x.handlers.Store(m.Name, handler{direct: m.Direct, run: func(ctx context.Context, from Caller, request []byte) ([]byte, error) {
		var args A
		if err := decode(request, &args); err != nil {
			return nil, fault.New(fault.Invalid, "the call %q cannot be read: %v", m.Name, err)
		}
		result, err := answer(ctx, from, args)
		if err != nil {
			return nil, err
		}
		return encode(result)
	}})
}

func encode[T any](value T) ([]byte, error) {
	if raw, ok := any(value).(Raw); ok {
		return raw, nil
	}
	return json.Marshal(value)
}

func decode[T any](data []byte, into *T) error {
	if raw, ok := any(into).(*Raw); ok {
		*raw = data
		return nil
	}
	return json.Unmarshal(data, into)
}
