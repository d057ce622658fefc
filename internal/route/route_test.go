package route

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/postroad-mq/postroad/internal/plan"
)

// network makes nodes with one-letter names, and a channel for each pair of letters.
func network(topology plan.Topology, costs map[string]int, parents ...string) *plan.Network {
	n, nodes := &plan.Network{Topology: topology}, map[string]*plan.Node{}
	for ends, cost := range costs {
		c := plan.NewChannel(ends[:1], ends[1:])
		c.Cost, n.Channels = cost, append(n.Channels, c)
		nodes[c.From], nodes[c.To] = plan.NewNode(c.From), plan.NewNode(c.To)
	}
	for _, pair := range parents {
		nodes[pair[:1]].Parent = pair[1:]
	}
	n.Nodes = slices.Collect(maps.Values(nodes))
	return plan.New(n)
}

func TestRoutesGoRoundWhatIsDown(t *testing.T) {
	n := network(plan.Custom, map[string]int{"ab": 1, "bd": 1, "ac": 1, "cd": 1, "ad": 5})
	for want, down := range map[string]map[Link]bool{
		"{b 2 2 true} [a b d]":  nil,
		"{c 2 2 true} [a c d]":  {Between("d", "b"): true},
		"{d 5 1 true} [a d]":    {Between("b", "d"): true, Between("a", "c"): true},
		"{b 2 2 false} [a b d]": {Between("b", "d"): true, Between("c", "d"): true, Between("a", "d"): true},
	} {
		table := NewTable(n, "a", down)
		if r, _ := table.To("d"); fmt.Sprint(r, table.Path("d")) != want {
			t.Errorf("got %v %v, want %s", r, table.Path("d"), want)
		}
	}
	for _, pair := range []string{"aa", "az", "za"} {
		table := NewTable(n, pair[:1], nil)
		if _, ok := table.To(pair[1:]); ok || table.Path(pair[1:]) != nil {
			t.Errorf("%s has a route", pair)
		}
	}
}

func TestAllNodesAgree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		letters := rapid.Permutation([]rune("abcdefgh")).Draw(t, "letters")
		costs, down := map[string]int{}, map[Link]bool{}
		for i, a := range letters {
			for j, b := range letters[:i] {
				if j == i-1 || rapid.IntRange(0, 3).Draw(t, "join") == 3 {
					costs[string(a)+string(b)] = rapid.IntRange(1, 2).Draw(t, "cost")
					down[Between(string(a), string(b))] = rapid.IntRange(0, 3).Draw(t, "down") == 3
				}
			}
		}
		n := network(plan.Custom, costs)
		tree, edges := BrokerTree(n), 0
		for _, from := range n.NodeNames() {
			table := NewTable(n, from, down)
			for _, to := range n.NodeNames() {
				r, ok := table.To(to)
				if ok != (from != to) {
					t.Fatalf("%s to %s: ok is %t", from, to, ok)
				}
				path := table.Path(to)
				for i := 1; i < len(path); i++ {
					if !NewTrust(n, path[i]).Allows(from, path[i-1]) || r.Up && down[Between(path[i-1], path[i])] {
						t.Fatalf("%v cannot be followed at %s", path, path[i])
					}
				}
				if r.Up && r.Hops > 1 && !slices.Equal(NewTable(n, r.Next, down).Path(to), path[1:]) {
					t.Fatalf("%s leaves the path %v", r.Next, path)
				}
				for _, c := range n.ChannelsOf(to) {
					if via, _ := table.To(c.Peer(to)); ok && via.Up && !down[Between(c.From, c.To)] && (!r.Up || r.Cost > via.Cost+int64(c.Cost)) {
						t.Fatalf("%v is not the cheapest: go through %s", path, c.Peer(to))
					}
				}
			}
			edges += len(tree.Neighbours(from))
			if len(tree.Toward(from)) != len(letters)-1 {
				t.Fatalf("the broker tree does not span the network from %s", from)
			}
		}
		if edges != 2*(len(letters)-1) {
			t.Fatalf("the broker tree has %d edges", edges/2)
		}
	})
}

func TestTrust(t *testing.T) {
	// h is the top, with r and s below it. Below r are x, and a and b, which also have a channel between them.
	n := network(plan.Tree, map[string]int{"rh": 1, "sh": 1, "xr": 1, "ar": 1, "br": 1, "ab": 1}, "rh", "sh", "xr", "ar", "br")
	trust := NewTrust(n, "r")
	for originAndPeer, want := range map[string]bool{
		"xx": true, "sh": true, "ab": true, "ra": true, "zh": true,
		"sx": false, "hx": false, "xh": false, "ax": false, "rx": false, "zx": false, "ss": false, "zz": false,
	} {
		if trust.Allows(originAndPeer[:1], originAndPeer[1:]) != want {
			t.Errorf("origin and peer %s: want %t", originAndPeer, want)
		}
	}
	tree := BrokerTree(n)
	if got := fmt.Sprint(tree.Neighbours("a"), tree.Neighbours("r"), tree.Toward("h")); got != "[r] [a b h x] map[a:r b:r r:r s:s x:r]" {
		t.Errorf("the broker tree is not the topology: %s", got)
	}
}

func BenchmarkSpokeOfAStarOf500(b *testing.B) {
	n := &plan.Network{Nodes: []*plan.Node{plan.NewNode("hub")}}
	for i := range 500 {
		spoke := plan.NewNode(fmt.Sprint("s", i))
		n.Nodes, n.Channels = append(n.Nodes, spoke), append(n.Channels, plan.NewChannel(spoke.Name, "hub"))
	}
	plan.New(n)
	b.ReportAllocs()
	for b.Loop() {
		NewTable(n, "s7", nil)
	}
}
