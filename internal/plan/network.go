// Package plan is the meaning of a network file: checked, typed, and with
// roles, defaults and paths already applied. Package config builds it.
//
// Nothing changes a Network after New returns, so any goroutine may read it and
// none may write to it. A reload makes a new one. Sizes are in bytes and rates
// in messages a second; a limit of 0 means no limit unless its field says
// otherwise.
package plan

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"path/filepath"
	"slices"
	"time"

	"github.com/zeebo/blake3"
)

// Topology says which channels exist without being listed.
type Topology string

// The topologies.
const (
	Tree   Topology = "tree"
	Star   Topology = "star"
	Mesh   Topology = "mesh"
	Custom Topology = "custom"
)

// DefaultUnit is the unit that every network has.
const DefaultUnit = "default"

// Network is the whole network file.
type Network struct {
	File     string `json:"-"` // Absolute path of the network file.
	Name     string
	Topology Topology
	Hub      string // Set in a star.
	// ManagedFrom is the node that may operate the others; empty if none may.
	ManagedFrom string `json:",omitzero"`
	// StrictNames is `naming: strict`, the strict argument of package names.
	StrictNames bool
	PKIDir      string   // Holds ca.crt and ca.key.
	Revoked     []string // Serial numbers, as big.Int.Text(16) writes them.

	UnknownDestinationWait time.Duration
	Audit                  AuditLimits `json:",omitzero"`

	Units    []*Unit    // By name; includes DefaultUnit.
	Nodes    []*Node    // By name.
	Channels []*Channel // By the names of their ends.
	Clusters []*Cluster // By name.
	Topics   []*Topic   // In file order, then an entry for "**" with the defaults.
	Users    []*User    // By name.

	// QueueDefaults is `defaults.queue`, which consumer groups follow too.
	QueueDefaults *Queue

	// SystemQueues exist on every node: sys.events, sys.replies and each unit's dead letters.
	SystemQueues []*Queue `json:"-"`
	// Digest is equal for files that mean the same, whatever their comments,
	// layout, order of names and folder.
	Digest string `json:"-"`

	Text     []byte    `json:"-"` // The file as it was read.
	Changed  time.Time `json:"-"` // When it was saved or pushed.
	Revision uint64    `json:"-"` // The one that pushed it; 0 for a node's own file.
	Pushed   *Pushed   `json:"-"` // nil unless the node has a revision.

	nodes map[string]*Node
}

// Pushed is the certificates that the newest revision has for the node that runs the file, in DER.
type Pushed struct {
	Authorities [][]byte
	Certificate []byte // May be empty.
}

// Unit is a store with a quota of its own.
type Unit struct {
	Name     string
	MaxBytes int64 // 0: the disk less the node's MinFreeDisk.
}

// New completes n and takes ownership of it. It sorts and indexes, adds the
// default unit, the default topic entry and the system queues, resolves cluster
// members and the units of remote queues, and makes paths absolute against
// n.File. Both ends of each channel must be nodes; other checks are the caller's.
func New(n *Network) *Network {
	if !slices.ContainsFunc(n.Units, func(u *Unit) bool { return u.Name == DefaultUnit }) {
		n.Units = append(n.Units, &Unit{Name: DefaultUnit})
	}
	if n.QueueDefaults == nil {
		n.QueueDefaults = NewQueue("")
	}
	n.Topics = append(n.Topics, NewTopic("**"))
	n.sort()
	n.index()
	n.resolveUnits()
	n.Digest = n.digest() // Before paths depend on where the file lies.
	n.anchorPaths()
	return n
}

// Node returns the named node, or nil.
func (n *Network) Node(name string) *Node { return n.nodes[name] }

// Unit returns the named unit, or nil.
func (n *Network) Unit(name string) *Unit { return find(n.Units, name) }

// Cluster returns the named cluster, or nil.
func (n *Network) Cluster(name string) *Cluster { return find(n.Clusters, name) }

// User returns the named user, or nil.
func (n *Network) User(name string) *User { return find(n.Users, name) }

// NodeNames returns the names of all nodes, sorted.
func (n *Network) NodeNames() []string { return namesOf(n.Nodes) }

// ChannelsOf returns the channels of a node, sorted by peer.
func (n *Network) ChannelsOf(node string) []*Channel {
	if found := n.nodes[node]; found != nil {
		return found.channels
	}
	return nil
}

// Neighbours returns the nodes that share a channel with node, sorted.
func (n *Network) Neighbours(node string) []string {
	var peers []string
	for _, c := range n.ChannelsOf(node) {
		peers = append(peers, c.Peer(node))
	}
	return peers
}

// Channel returns the channel between two nodes, in either order, or nil.
func (n *Network) Channel(a, b string) *Channel {
	channels := n.ChannelsOf(a)
	i, ok := slices.BinarySearchFunc(channels, b, func(c *Channel, peer string) int {
		return cmp.Compare(c.Peer(a), peer)
	})
	if !ok {
		return nil
	}
	return channels[i]
}

func (n *Network) sort() {
	sortByName(n.Units)
	sortByName(n.Nodes)
	sortByName(n.Clusters)
	sortByName(n.Users)
	slices.Sort(n.Revoked)
	for _, node := range n.Nodes {
		sortByName(node.Queues)
		sortByName(node.Replicas)
	}
	// In this order each node meets its peers by name, which index relies on.
	slices.SortFunc(n.Channels, func(a, b *Channel) int {
		return cmp.Or(cmp.Compare(min(a.From, a.To), min(b.From, b.To)), cmp.Compare(max(a.From, a.To), max(b.From, b.To)))
	})
}

func (n *Network) index() {
	n.SystemQueues = systemQueues(n.Units)
	n.nodes = make(map[string]*Node, len(n.Nodes))
	for i, node := range n.Nodes {
		node.Index, node.system = i, n.SystemQueues
		n.nodes[node.Name] = node
	}
	for _, c := range n.Channels {
		from, to := n.nodes[c.From], n.nodes[c.To]
		from.channels, to.channels = append(from.channels, c), append(to.channels, c)
	}
}

func (n *Network) resolveUnits() {
	for _, c := range n.Clusters {
		for i, member := range c.Members {
			if d, _, ok := n.follow("", member.Queue); ok && d.Cluster == nil {
				c.Members[i].Queue, c.Unit = d.Address, cmp.Or(c.Unit, d.Unit)
			}
		}
	}
	for _, node := range n.Nodes {
		for _, q := range node.Queues {
			if !q.IsRemote() {
				continue
			}
			if d, _, ok := n.follow(node.Name, q.Remote); ok {
				q.Unit = d.Unit
			}
		}
	}
}

func (n *Network) digest() string {
	hash := blake3.New()
	if err := json.NewEncoder(hash).Encode(n); err != nil {
		panic("plan: " + err.Error()) // Every field is plain, finite data.
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

func (n *Network) anchorPaths() {
	dir := filepath.Dir(n.File)
	anchor := func(paths ...*string) {
		for _, path := range paths {
			if *path == "" {
				continue
			}
			*path = filepath.FromSlash(*path)
			if !filepath.IsAbs(*path) {
				*path = filepath.Join(dir, *path)
			}
		}
	}
	anchor(&n.PKIDir)
	for _, node := range n.Nodes {
		anchor(&node.DataDir, &node.PKIDir)
		if node.TLS != nil {
			anchor(&node.TLS.Cert, &node.TLS.Key)
		}
	}
	n.anchorFolders(anchor)
}

// Sealed carries a Network through the public API without exposing it.
type Sealed struct{ network *Network }

// Seal wraps n for an outside program.
func Seal(n *Network) *Sealed { return &Sealed{n} }

// Open returns the Network in s, or nil if s did not come from Seal.
func Open(s *Sealed) *Network {
	if s == nil {
		return nil
	}
	return s.network
}

type named interface{ name() string }

func (u *Unit) name() string    { return u.Name }
func (n *Node) name() string    { return n.Name }
func (q *Queue) name() string   { return q.Name }
func (c *Cluster) name() string { return c.Name }
func (u *User) name() string    { return u.Name }

func sortByName[T named](list []T) {
	slices.SortFunc(list, func(a, b T) int { return cmp.Compare(a.name(), b.name()) })
}

func find[T named](sorted []T, name string) (found T) {
	if i, ok := slices.BinarySearchFunc(sorted, name, func(t T, name string) int { return cmp.Compare(t.name(), name) }); ok {
		found = sorted[i]
	}
	return found
}

func namesOf[T named](list []T) []string {
	all := make([]string, len(list))
	for i, t := range list {
		all[i] = t.name()
	}
	return all
}
