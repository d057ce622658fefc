// Package route finds paths through a network. It is pure: the caller says which
// channels are down. Nodes with the same file and the same view get the same
// answers, and everything returned is immutable and safe for concurrent use.
package route

import (
	"container/heap"
	"slices"

	"github.com/postroad-mq/postroad/internal/plan"
)

// MaxHops is the most channels that a message may cross.
const MaxHops = 64

// Link names a channel by its ends, with A before B.
type Link struct{ A, B string }

// Between returns the link between two nodes, given in either order.
func Between(a, b string) Link { return Link{min(a, b), max(a, b)} }

// Table holds one node's next hop towards every other.
type Table struct {
	network     *plan.Network
	usual, live *paths
}

// NewTable computes the routes of the node self while the links in down are
// down. Its cost grows with the size of the network, so keep it until down changes.
func NewTable(network *plan.Network, self string, down map[Link]bool) *Table {
	t := &Table{network: network, usual: cheapest(network, self, nil)}
	t.live = t.usual
	if len(down) > 0 {
		t.live = cheapest(network, self, down)
	}
	return t
}

// Route is the way to one destination.
type Route struct {
	Next string // The neighbour to hand a message to.
	Cost int64
	Hops int
	// Up is false if every path has a link down. The route is then the usual one,
	// on which a message goes as far as it can and waits.
	Up bool
}

// To returns the route to a node. ok is false for the table's own node, and for
// one that the network does not have.
func (t *Table) To(node string) (r Route, ok bool) {
	p, i := t.pathsTo(node)
	if p == nil {
		return Route{}, false
	}
	s := p.steps[i]
	return Route{Next: t.network.Nodes[s.first].Name, Cost: s.cost, Hops: s.hops, Up: p == t.live}, true
}

// Path returns the nodes on the route to a node, from the table's own to that
// one, or nil where To has no route.
func (t *Table) Path(node string) []string {
	p, i := t.pathsTo(node)
	if p == nil {
		return nil
	}
	path := make([]string, p.steps[i].hops+1)
	for at := range slices.Backward(path) {
		path[at], i = t.network.Nodes[i].Name, p.steps[i].previous
	}
	return path
}

func (t *Table) pathsTo(name string) (*paths, int) {
	if node := t.network.Node(name); node != nil {
		for _, p := range []*paths{t.live, t.usual} {
			if p.steps[node.Index].hops > 0 {
				return p, node.Index
			}
		}
	}
	return nil, 0
}

// paths holds the best way from one node to each other, by index.
type paths struct{ steps []step }

// step is the end of a path. hops is 0 for the start and for what is out of reach.
type step struct {
	node, first, previous int
	cost                  int64
	hops                  int
}

// before orders paths by cost, then hops, then the names along them. Any tail
// of the best path is then the best path from where that tail starts, so the
// relays take the way that the sender shows.
func (p *paths) before(a, b step) bool {
	switch {
	case a.cost != b.cost:
		return a.cost < b.cost
	case a.hops != b.hops:
		return a.hops < b.hops
	}
	for a.previous != b.previous {
		a, b = p.steps[a.previous], p.steps[b.previous]
	}
	return a.node < b.node
}

// cheapest is Dijkstra's algorithm.
func cheapest(network *plan.Network, from string, down map[Link]bool) *paths {
	p := &paths{make([]step, len(network.Nodes))}
	start := network.Node(from)
	if start == nil {
		return p
	}
	done := make([]bool, len(p.steps))
	p.steps[start.Index].node = start.Index
	for open := (&frontier{{start.Index, 0}}); open.Len() > 0; {
		here := p.steps[heap.Pop(open).(reached).node]
		if done[here.node] {
			continue
		}
		done[here.node] = true
		name := network.Nodes[here.node].Name
		for _, c := range network.ChannelsOf(name) {
			node := network.Node(c.Peer(name))
			peer := node.Index
			if done[peer] || down[Between(c.From, c.To)] {
				continue
			}
			s := step{node: peer, first: here.first, previous: here.node, cost: here.cost + int64(c.Cost), hops: here.hops + 1}
			if here.hops == 0 {
				s.first = peer
			}
			if known := p.steps[peer]; known.hops == 0 || p.before(s, known) {
				p.steps[peer] = s
				if len(network.ChannelsOf(node.Name)) > 1 { // most nodes are leaves, which lead nowhere
					heap.Push(open, reached{peer, s.cost})
				}
			}
		}
	}
	return p
}

type reached struct {
	node int
	cost int64
}

type frontier []reached

func (f frontier) Len() int           { return len(f) }
func (f frontier) Less(i, j int) bool { return f[i].cost < f[j].cost }
func (f frontier) Swap(i, j int)      { f[i], f[j] = f[j], f[i] }
func (f *frontier) Push(x any)        { *f = append(*f, x.(reached)) }

func (f *frontier) Pop() any {
	last := (*f)[len(*f)-1]
	*f = (*f)[:len(*f)-1]
	return last
}
