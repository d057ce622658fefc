// Package tree says what the network file means to one broker: who its neighbours are, which way a publication
// goes, and which entry of `topics` applies.
package tree

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/route"
)

// A Tree is one version of the network file, as one broker sees it. It never changes.
type Tree struct {
	Network *plan.Network
	Self    string

	all    *route.Tree
	toward map[string]string
}

// New returns the tree of the broker at self.
func New(network *plan.Network, self string) *Tree {
	all := route.BrokerTree(network)
	return &Tree{Network: network, Self: self, all: all, toward: all.Toward(self)}
}

// Neighbours returns the brokers next to this one.
func (t *Tree) Neighbours() []string { return t.all.Neighbours(t.Self) }

// Toward returns the neighbour that leads to another broker, or "" if there is none.
func (t *Tree) Toward(node string) string { return t.toward[node] }

// Adjacent reports whether node is a neighbour.
func (t *Tree) Adjacent(node string) bool { return node != "" && t.toward[node] == node }

// Linked reports whether any two brokers are neighbours.
func (t *Tree) Linked(one, other string) bool {
	_, found := slices.BinarySearch(t.all.Neighbours(one), other)
	return found
}

// Links returns every pair of neighbours.
func (t *Tree) Links() (links [][2]string) {
	for _, node := range t.Network.Nodes {
		for _, peer := range t.all.Neighbours(node.Name) {
			if node.Name < peer {
				links = append(links, [2]string{node.Name, peer})
			}
		}
	}
	return links
}

// Relays reports whether a broker lies between others.
func (t *Tree) Relays(node string) bool { return len(t.all.Neighbours(node)) > 1 }

// Beyond returns the other brokers whose publications get here by way of node, which may be this broker.
func (t *Tree) Beyond(node string) (origins []string) {
	from := t.all.Toward(node)
	for _, origin := range t.Network.NodeNames() {
		if origin != t.Self && from[origin] != from[t.Self] {
			origins = append(origins, origin)
		}
	}
	return origins
}

// CanDial reports whether this node has a line to a neighbour.
func (t *Tree) CanDial(peer string) bool {
	c := t.Network.Channel(t.Self, peer)
	return c != nil && len(c.LinesFrom(t.Self)) > 0
}

// Entry returns the entry of `topics` with this match, or the defaults if the file no longer has it.
func (t *Tree) Entry(match string) *plan.Topic {
	for _, entry := range t.Network.Topics {
		if entry.Match == match {
			return entry
		}
	}
	return plan.NewTopic(match)
}

// Entries returns the entries of `topics` that may apply to the patterns. There is at least one for each.
func (t *Tree) Entries(patterns []string) (entries []*plan.Topic) {
	for _, pattern := range patterns {
		for _, entry := range t.Network.Topics {
			if names.Overlap(entry.Match, pattern) {
				entries = append(entries, entry)
			}
			if names.Covers(entry.Match, pattern) {
				break
			}
		}
	}
	return entries
}

// CheckPublisher refuses a node that publish_from does not allow on a topic.
func (t *Tree) CheckPublisher(node, topic string) error {
	entry := t.Network.Topic(topic)
	if t.Network.MatchNode(entry.PublishFrom, node) {
		return nil
	}
	return fault.New(fault.Denied, "node %s may not publish on %s", node, topic).
		WithRemedy("add it to publish_from of the topics entry %q", entry.Match)
}

// Current holds the tree that is in force. It takes no lock, so it may be read with a unit locked.
type Current struct {
	atomic.Pointer[Tree]
	movedAt atomic.Int64 // in Unix seconds
}

// NewCurrent returns a holder of t.
func NewCurrent(t *Tree) *Current {
	c := &Current{}
	c.Store(t)
	return c
}

// SetMovedAt records when a broker last changed its place in the tree, in Unix seconds.
func (c *Current) SetMovedAt(seconds int64) { c.movedAt.Store(seconds) }

// SinceMove returns how long ago a broker last changed its place.
func (c *Current) SinceMove() time.Duration { return time.Since(time.Unix(c.movedAt.Load(), 0)) }

// Moving reports whether publications may still come by an earlier tree.
func (c *Current) Moving() bool { return c.SinceMove() < c.Load().Network.UnknownDestinationWait }
