package call

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/postroad-mq/postroad/internal/fault"
)

// A chain is the nodes a, b and c in a row, as one of them sees it.
type chain struct {
	self      string
	exchanges map[string]*Exchange
	dialled   *[]string
}

func newChain() (map[string]*Exchange, *[]string) {
	exchanges, dialled := map[string]*Exchange{}, new([]string)
	for _, name := range []string{"a", "b", "c"} {
		c := chain{name, exchanges, dialled}
		exchanges[name] = NewExchange(name, c, c)
		whoCalls.Handle(exchanges[name], func(_ context.Context, from Caller, _ None) (Caller, error) { return from, nil })
	}
	return exchanges, dialled
}

func (c chain) Call(ctx context.Context, peer, name string, request []byte) ([]byte, error) {
	return c.exchanges[peer].Answer(ctx, c.self, name, request)
}

func (c chain) Connect(_ context.Context, peer string) { *c.dialled = append(*c.dialled, peer) }

func (c chain) NextHop(node string) (string, bool) {
	if c.self == "b" {
		return node, c.exchanges[node] != nil
	}
	return "b", true
}

func (c chain) Behind(node, peer string) bool {
	next, _ := c.NextHop(node)
	return next == peer
}

var whoCalls = Method[None, Caller]{Name: "who"}

func TestACallCarriesItsCaller(t *testing.T) {
	nodes, dialled := newChain()
	for to, want := range map[string]Caller{"a": {"a", "a"}, "b": {"a", "a"}, "c": {"b", "a"}} {
		if got, err := whoCalls.Call(t.Context(), nodes["a"].To(to), None{}); err != nil || got != want {
			t.Errorf("%s saw %+v, %v", to, got, err)
		}
	}
	if _, err := whoCalls.Call(t.Context(), nodes["a"].To("c").Waking(), None{}); err != nil || !slices.Equal(*dialled, []string{"b", "c"}) {
		t.Errorf("dialled %v: %v", *dialled, err)
	}
}

func TestACallerThatCannotBeCheckedIsUnknown(t *testing.T) {
	nodes, _ := newChain()
	for _, request := range []string{
		`{"to":"c","name":"who","args":{},"hops":1}`, // as the first release sends it
		`{"to":"c","name":"who","args":{},"hops":1,"from":"c"}`,
	} {
		reply, err := nodes["b"].Answer(t.Context(), "a", relayName, []byte(request))
		if err != nil || string(reply) != `{"Via":"b","Node":""}` {
			t.Errorf("%s: %s, %v", request, reply, err)
		}
	}
}

func TestADirectMethodIsNotRelayed(t *testing.T) {
	nodes, _ := newChain()
	echo := Method[Raw, Raw]{Name: "echo", Direct: true}
	echo.Handle(nodes["b"], func(_ context.Context, _ Caller, data Raw) (Raw, error) { return data, nil })
	if got, err := echo.Call(t.Context(), nodes["a"].To("b"), Raw("\xff")); err != nil || string(got) != "\xff" {
		t.Errorf("%q, %v", got, err)
	}
	if _, err := (Method[None, Raw]{Name: "echo"}).Call(t.Context(), nodes["a"].To("b"), None{}); !errors.Is(err, fault.Denied) {
		t.Error(err)
	}
}

func TestBadCallsAreRefused(t *testing.T) {
	nodes, _ := newChain()
	for request, want := range map[string]fault.Code{
		`[`:                                     fault.Invalid,
		`{"to":"b","name":"who","args":7}`:      fault.Invalid,
		`{"to":"c","name":"who","hops":64}`:     fault.Invalid,
		`{"to":"c","name":"who","hops":-9}`:     fault.Invalid,
		`{"to":"c","name":"missing","args":{}}`: fault.NotFound,
		`{"to":"z","name":"who","args":{}}`:     fault.NotFound,
	} {
		if _, err := nodes["b"].Answer(t.Context(), "a", relayName, []byte(request)); !errors.Is(err, want) {
			t.Errorf("%s: %v", request, err)
		}
	}
}

func FuzzAnswer(f *testing.F) {
	f.Add([]byte(`{"to":"c","name":"who","args":{},"hops":1,"from":"a"}`))
	f.Fuzz(func(t *testing.T, request []byte) {
		nodes, _ := newChain()
		if _, err := nodes["b"].Answer(t.Context(), "a", relayName, request); err != nil && fault.CodeOf(err) == fault.Internal {
			t.Errorf("an error without a code: %v", err)
		}
	})
}
