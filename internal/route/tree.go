package route

import (
	"slices"

	"github.com/postroad-mq/postroad/internal/plan"
)

// Tree is the spanning tree along which publications travel.
type Tree struct{ neighbours map[string][]string }

// BrokerTree returns the topology itself for a tree or a star. For any other
// network it is the cheapest paths from the node whose name sorts first.
func BrokerTree(network *plan.Network) *Tree {
	t := &Tree{map[string][]string{}}
	join := func(a, b string) {
		t.neighbours[a], t.neighbours[b] = append(t.neighbours[a], b), append(t.neighbours[b], a)
	}
	tops := 0
	for _, node := range network.Nodes {
		if node.Parent == "" {
			tops++
		}
	}
	if tops == 1 {
		for _, node := range network.Nodes {
			if node.Parent != "" {
				join(node.Name, node.Parent)
			}
		}
	} else {
		for _, s := range cheapest(network, network.Nodes[0].Name, nil).steps {
			if s.hops > 0 {
				join(network.Nodes[s.node].Name, network.Nodes[s.previous].Name)
			}
		}
	}
	for _, peers := range t.neighbours {
		slices.Sort(peers)
	}
	return t
}

// Neighbours returns the brokers next to a node, sorted. Do not change the slice.
func (t *Tree) Neighbours(node string) []string { return t.neighbours[node] }

// Toward returns, for every other broker, the neighbour of self that leads to it.
func (t *Tree) Toward(self string) map[string]string {
	toward := make(map[string]string, len(t.neighbours))
	todo := slices.Clone(t.neighbours[self])
	for _, peer := range todo {
		toward[peer] = peer
	}
	for ; len(todo) > 0; todo = todo[1:] {
		for _, next := range t.neighbours[todo[0]] {
			if next != self && toward[next] == "" {
				toward[next], todo = toward[todo[0]], append(todo, next)
			}
		}
	}
	return toward
}
