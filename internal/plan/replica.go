package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Replica is one of the machines that run a node. Its listeners stand in for those of the node.
type Replica struct {
	Name    string
	Address string // Where the other replicas reach it.

	Listen, Advertise         string
	Client, HTTP, STOMP, AMQP string
	XSub, XPub, TextHub       string
}

func (r *Replica) name() string { return r.Name }

// Listeners returns each address that the replica serves, which may be empty, in the order of Node.Listeners.
func (r *Replica) Listeners() []*string {
	return []*string{&r.Listen, &r.Client, &r.HTTP, &r.STOMP, &r.AMQP, &r.XSub, &r.XPub, &r.TextHub}
}

// Listeners returns each address that the node serves, which may be empty, in the order of ListenerKeys.
func (n *Node) Listeners() []*string {
	return []*string{&n.Listen, &n.Client, &n.HTTP, &n.STOMP, &n.AMQP, &n.ZeroMQ.XSub, &n.ZeroMQ.XPub, &n.TextHub}
}

// ListenerKeys are the keys of a node's listeners in the network file.
var ListenerKeys = []string{"listen", "client", "http", "stomp", "amqp", "xsub", "xpub", "text_hub"}

// FindReplica returns one of the node's replicas, or an error that lists them.
func (n *Node) FindReplica(name string) (*Replica, error) {
	all := strings.Join(namesOf(n.Replicas), ", ")
	switch r := find(n.Replicas, name); {
	case r != nil:
		return r, nil
	case len(n.Replicas) == 0:
		return nil, fmt.Errorf("node %s has no `replicas` in the network file; add them there first", n.Name)
	case name == "":
		return nil, fmt.Errorf("node %s runs as replicas; say which one this is with --replica: %s", n.Name, all)
	}
	return nil, fmt.Errorf("node %s has no replica %q; the network file has %s", n.Name, name, all)
}

// ReplicaAddresses returns where each replica is reached, by name.
func (n *Node) ReplicaAddresses() map[string]string {
	addresses := map[string]string{}
	for _, r := range n.Replicas {
		addresses[r.Name] = r.Address
	}
	return addresses
}

// AsReplica returns the node with the listeners of one of its replicas.
func (n *Node) AsReplica(r *Replica) *Node {
	local := *n
	local.Advertise = r.Advertise
	for i, address := range r.Listeners() {
		*local.Listeners()[i] = *address
	}
	return &local
}

// AtReplica returns the network as one replica of a node runs it. The digest stays the same.
func (n *Network) AtReplica(node, replica string) (*Network, error) {
	self, err := n.FindNode(node)
	if err != nil {
		return nil, err
	}
	r, err := self.FindReplica(replica)
	if err != nil {
		return nil, err
	}
	local := *n
	local.Nodes, local.nodes = slices.Clone(n.Nodes), maps.Clone(n.nodes)
	self = self.AsReplica(r)
	local.Nodes[self.Index], local.nodes[node] = self, self
	return &local, nil
}
