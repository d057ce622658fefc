package linkstate

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/plan"
)

// triangle has three nodes, of which a and c are also joined by a dearer way through b.
func triangle() *plan.Network {
	return plan.New(&plan.Network{
		Topology: plan.Mesh, Nodes: []*plan.Node{plan.NewNode("a"), plan.NewNode("b"), plan.NewNode("c")},
		Channels: []*plan.Channel{plan.NewChannel("a", "b"), plan.NewChannel("a", "c"), plan.NewChannel("b", "c")},
	})
}

func expectRoute(t *testing.T, s *State, node, next string, up bool) {
	t.Helper()
	if to, _ := s.Routes().To(node); to.Next != next || to.Up != up {
		t.Fatalf("the route to %s is %+v, want it through %s and up=%v", node, to, next, up)
	}
}

func TestRoutesGoAroundChannelsThatAreDown(t *testing.T) {
	s := New(triangle(), "a", 1)
	s.update([]string{"c"})
	expectRoute(t, s, "c", "b", true)
	s.merge([]advert{{Node: "b", Version: 2, Down: []string{"c"}}})
	s.update([]string{"c"})
	expectRoute(t, s, "c", "c", false)
	if s.merge([]advert{{Node: "b", Version: 1}, {Node: "stranger", Version: 9}}) {
		t.Error("an older advert, or one of an unknown node, was taken")
	}
	s.merge([]advert{{Node: "c", Version: 1, Down: []string{"a"}}})
	s.update(nil)
	expectRoute(t, s, "c", "c", true) // a knows its own channel best
}

func TestAWipedNodeReplacesItsOldAdvert(t *testing.T) {
	s := New(triangle(), "a", 1)
	s.update(nil)
	_, serial := s.since(0)
	s.merge([]advert{{Node: "a", Version: 7 << 32, Down: []string{"b"}}})
	if news, _ := s.since(serial); len(news) != 1 || news[0].Version <= 7<<32 || len(news[0].Down) > 0 {
		t.Errorf("it advertises %+v", news)
	}
}

// lossy delivers calls between exchanges, but fails the first.
type lossy struct {
	self      string
	exchanges map[string]*call.Exchange
	failed    *atomic.Bool
}

func (lossy) Connect(context.Context, string) {}

func (l lossy) Call(ctx context.Context, peer, name string, request []byte) ([]byte, error) {
	if !l.failed.Swap(true) {
		return nil, fault.Closed
	}
	return l.exchanges[peer].Answer(ctx, l.self, name, request)
}

func TestAdvertsReachEveryNodeDespiteAFailedCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		exchanges, states := map[string]*call.Exchange{}, map[string]*State{}
		var spreaders []*Spreader
		for _, name := range []string{"a", "b", "c"} {
			states[name] = New(triangle(), name, 1)
			exchanges[name] = call.NewExchange(name, lossy{name, exchanges, &atomic.Bool{}}, states[name])
			spreaders = append(spreaders, NewSpreader(states[name], func(peer string) channel.State {
				if name == "c" || peer == "c" {
					return channel.Down
				}
				return channel.Up
			}, exchanges[name]))
		}
		for _, s := range spreaders {
			go s.Run(t.Context())
		}
		time.Sleep(2 * retryAfter)
		expectRoute(t, states["a"], "c", "c", false)
		expectRoute(t, states["b"], "c", "c", false)
	})
}
