package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/postroad-mq/postroad/internal/names"
)

// Resolve wraps one of these, or names.ErrInvalid.
var (
	ErrUnknownNode  = errors.New("unknown node")
	ErrUnknownQueue = errors.New("unknown queue")
	ErrCircle       = errors.New("remote queues point in a circle")
)

// maxRemoteSteps bounds a chain of remote queues, and so ends a circle.
const maxRemoteSteps = 32

// Address is queue@node. Node is empty for a bare name, such as a cluster's.
type Address struct{ Queue, Node string }

// ParseAddress reads `orders` or `orders@hq`.
func ParseAddress(text string) (Address, error) {
	queue, node, qualified := strings.Cut(text, "@")
	// A dead-letter queue's name is longer than its unit's, which may be of full length.
	if err := names.CheckQueue(strings.TrimPrefix(queue, SysDead+".")); err != nil {
		return Address{}, err
	}
	if qualified {
		if err := names.Check("node", node); err != nil {
			return Address{}, err
		}
	}
	return Address{queue, node}, nil
}

func (a Address) String() string {
	if a.Node == "" {
		return a.Queue
	}
	return a.Queue + "@" + a.Node
}

// Destination is where an address ends: at a local queue or at a cluster.
type Destination struct {
	Address Address // The final queue@node, or the cluster's bare name.
	Unit    string
	Queue   *Queue   // nil for a cluster.
	Cluster *Cluster // nil for a queue.
}

// Resolve follows an address typed at the node named at through any remote
// queues. Its errors suggest the nearest name.
func (n *Network) Resolve(at, address string) (Destination, error) {
	start, err := ParseAddress(address)
	if err != nil {
		return Destination{}, err
	}
	d, last, ok := n.follow(at, start)
	if ok {
		return d, nil
	}
	node, err := n.FindNode(last.Node)
	switch {
	case err != nil:
		return d, err
	case node.Queue(last.Queue) != nil:
		return d, fmt.Errorf("%w, or through more than %d steps, from %s; make one of them a local queue",
			ErrCircle, maxRemoteSteps, Address{start.Queue, cmp.Or(start.Node, at)})
	}
	return d, fmt.Errorf("%w %q on node %q%s", ErrUnknownQueue, last.Queue, last.Node, n.queueHint(node, last.Queue))
}

// FindNode is Node with an error that suggests the nearest name.
func (n *Network) FindNode(name string) (*Node, error) {
	if node := n.nodes[name]; node != nil {
		return node, nil
	}
	all := n.NodeNames()
	hint := names.Suggest(name, all)
	if hint == "" {
		hint = "; the network file has " + strings.Join(all[:min(len(all), 8)], ", ")
		if len(all) > 8 {
			hint += fmt.Sprintf(" and %d more", len(all)-8)
		}
	}
	return nil, fmt.Errorf("%w %q%s", ErrUnknownNode, name, hint)
}

// Queue returns the local, remote or system queue at exactly a, or nil.
func (n *Network) Queue(a Address) *Queue {
	if node := n.nodes[a.Node]; node != nil {
		return node.Queue(a.Queue)
	}
	return nil
}

// follow returns the destination of a, or the step at which it gave up.
func (n *Network) follow(at string, a Address) (d Destination, last Address, ok bool) {
	for range maxRemoteSteps {
		last = Address{a.Queue, cmp.Or(a.Node, at)}
		q := n.Queue(last)
		if q == nil {
			if c := n.Cluster(a.Queue); c != nil && (a.Node == "" || n.nodes[a.Node] != nil) {
				return Destination{Address: Address{Queue: c.Name}, Unit: c.Unit, Cluster: c}, last, true
			}
			break
		}
		if !q.IsRemote() {
			return Destination{Address: last, Unit: q.Unit, Queue: q}, last, true
		}
		at, a = last.Node, q.Remote
	}
	return Destination{}, last, false
}

func (n *Network) queueHint(node *Node, queue string) string {
	here := slices.Concat(namesOf(node.Queues), namesOf(n.Clusters), namesOf(n.SystemQueues))
	if hint := names.Suggest(queue, here); hint != "" {
		return hint
	}
	for _, other := range n.Nodes {
		if q := other.Queue(queue); q != nil && !q.IsRemote() {
			return fmt.Sprintf("; did you mean %q?", Address{queue, other.Name})
		}
	}
	return "; add it under that node's queues in the network file"
}

// MatchNode reports whether any pattern matches the node. A pattern is a name,
// a name with *, or role:NAME. A node that this file does not know has no role.
func (n *Network) MatchNode(patterns []string, node string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return n.matchNode(pattern, node) })
}

func (n *Network) matchNode(pattern, name string) bool {
	if role, ok := strings.CutPrefix(pattern, "role:"); ok {
		node := n.nodes[name]
		return node != nil && node.Role == role
	}
	return names.Glob(pattern, name)
}

// MatchQueue reports whether a resolved address matches QUEUE@NODE, where QUEUE
// may hold * and NODE is as for MatchNode. Without @NODE it matches on every
// node, and matches clusters too.
func (n *Network) MatchQueue(pattern string, a Address) bool {
	queue, node, qualified := strings.Cut(pattern, "@")
	return names.Glob(queue, a.Queue) && (!qualified || n.matchNode(node, a.Node))
}

// SendQueue returns the first send_queues entry of a node that matches a
// destination. The zero value, with no limits, stands for none.
func (n *Network) SendQueue(node string, to Address) SendQueue {
	if found := n.nodes[node]; found != nil {
		for _, entry := range found.SendQueues {
			if n.MatchQueue(entry.To, to) {
				return entry
			}
		}
	}
	return SendQueue{}
}
