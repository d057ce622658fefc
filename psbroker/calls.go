package psbroker

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
)

// The calls between brokers. The first two are between neighbours; the others are relayed.
const (
	callPrefix   = "broker."
	callInterest = callPrefix + "interest"
	callSurvey   = callPrefix + "survey"
	callHistory  = "history"
	callBody     = "history.body"
)

const callTimeout = 30 * time.Second

// IsCall reports whether a neighbour's call is for Answer.
func IsCall(name string) bool { return strings.HasPrefix(name, callPrefix) }

// Answer serves a call from a neighbour.
func (b *Broker) Answer(ctx context.Context, peer, name string, request []byte) ([]byte, error) {
	n := lookup[neighbour](&b.neighbours, peer)
	if n == nil || n.former() {
		return nil, fault.New(fault.Conflict, "%s is not next to %s in the broker tree there", peer, b.self).
			WithRemedy("reload both with the same network file")
	}
	switch name {
	case callInterest:
		var news interest
		if err := decodeRequest(request, &news); err != nil {
			return nil, err
		}
		agreed, err := n.hear(ctx, news)
		if err != nil {
			return nil, err
		}
		return json.Marshal(agreed)
	case callSurvey:
		reached, err := b.survey(ctx, peer)
		if err != nil {
			return nil, err
		}
		if err := n.tell(ctx); err != nil {
			return nil, err
		}
		return json.Marshal(reached)
	}
	return nil, fault.New(fault.NotFound, "%s does not know the call %q", b.self, name).WithRemedy("upgrade it")
}

// RegisterCalls adds what the brokers of other nodes may ask of this one.
func (b *Broker) RegisterCalls(peers admin.Mux) {
	peers[callHistory] = admin.Handler{Run: b.answerPage}
	peers[callBody] = admin.Handler{Run: b.answerBody}
}

func decodeRequest[T any](request []byte, into *T) error {
	if err := json.Unmarshal(request, into); err != nil {
		return fault.New(fault.Invalid, "a broker's request cannot be read: %v", err)
	}
	return nil
}

// call asks a neighbour.
func call[R, A any](ctx context.Context, n *neighbour, name string, args A) (result R, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	data, err := json.Marshal(args)
	if err == nil {
		data, err = n.broker.host.Call(ctx, n.name, name, data)
	}
	if err == nil {
		err = json.Unmarshal(data, &result)
	}
	return result, err
}

// ask asks any broker.
func ask[A any](ctx context.Context, b *Broker, node, name string, args A) ([]byte, error) {
	request, err := json.Marshal(args)
	if err != nil {
		return nil, err
	}
	return b.host.Ask(node, true)(ctx, name, request)
}
