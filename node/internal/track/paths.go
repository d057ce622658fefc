package track

import (
	"slices"

	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/route"
)

// paths works out the nodes that a message passes while all channels are up, and remembers its work.
type paths struct {
	network *plan.Network
	tables  map[string]*route.Table      // by origin
	toward  map[string]map[string]string // by publisher: each broker's neighbour on the way to it
}

func newPaths(network *plan.Network) *paths {
	return &paths{network: network, tables: map[string]*route.Table{}, toward: map[string]map[string]string{}}
}

// route returns the nodes from one to another, or nil if there is no way.
func (p *paths) route(from, to string) []string {
	if from == to {
		return []string{from}
	}
	if p.network.Node(from) == nil || p.network.Node(to) == nil {
		return nil
	}
	if p.tables[from] == nil {
		p.tables[from] = route.NewTable(p.network, from, nil)
	}
	return p.tables[from].Path(to)
}

// brokers returns the nodes from a publisher to a subscriber, along the broker tree.
func (p *paths) brokers(publisher, subscriber string) (path []string) {
	if p.toward[publisher] == nil {
		tree, toward := route.BrokerTree(p.network), map[string]string{publisher: ""}
		for next := []string{publisher}; len(next) > 0; next = next[1:] {
			for _, neighbour := range tree.Neighbours(next[0]) {
				if _, seen := toward[neighbour]; !seen {
					toward[neighbour], next = next[0], append(next, neighbour)
				}
			}
		}
		p.toward[publisher] = toward
	}
	for node := subscriber; node != ""; node = p.toward[publisher][node] {
		path = append(path, node)
	}
	slices.Reverse(path)
	return path
}
