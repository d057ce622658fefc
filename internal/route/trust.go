package route

import "github.com/postroad-mq/postroad/internal/plan"

// Trust knows which origins may lie behind each neighbour of one node, whichever
// links are down.
type Trust struct {
	network *plan.Network
	self    string
	// side numbers the parts that the network falls into without self, by node index.
	side []int
	// looped marks the sides that touch self at more than one neighbour.
	looped map[int]bool
}

// NewTrust computes the trust rule of the node self.
func NewTrust(network *plan.Network, self string) *Trust {
	t := &Trust{network: network, self: self, side: make([]int, len(network.Nodes)), looped: map[int]bool{}}
	var todo []string
	visit := func(name string, side int) {
		if i := network.Node(name).Index; name != self && t.side[i] == 0 {
			t.side[i], todo = side, append(todo, name)
		}
	}
	for i, peer := range network.Neighbours(self) {
		if side := t.side[network.Node(peer).Index]; side != 0 {
			t.looped[side] = true
		}
		for visit(peer, i+1); len(todo) > 0; {
			name := todo[len(todo)-1]
			todo = todo[:len(todo)-1]
			for _, c := range network.ChannelsOf(name) {
				visit(c.Peer(name), i+1)
			}
		}
	}
	return t
}

// Allows reports whether a message from origin could be routed here through the
// neighbour peer.
//
// A message may return to its own origin only where there is a second way round.
// An origin that this node's file lacks may be a new node. In a tree or a star it
// is allowed only from the parent, because its ancestors get the new file first.
func (t *Trust) Allows(origin, peer string) bool {
	if t.network.Channel(t.self, peer) == nil {
		return false
	}
	side, from := t.side[t.network.Node(peer).Index], t.network.Node(origin)
	switch {
	case from == nil:
		ranked := t.network.Topology == plan.Tree || t.network.Topology == plan.Star
		return !ranked || peer == t.network.Node(t.self).Parent
	case origin == t.self:
		return t.looped[side]
	}
	return t.side[from.Index] == side
}
