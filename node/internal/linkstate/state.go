// Package linkstate knows which channels of the network are down, and so the route to each node.
//
// Each node advertises which of its own channels are down. A State holds the latest advert of every node, and a
// Spreader exchanges adverts with the neighbours.
package linkstate

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/route"
	"github.com/postroad-mq/postroad/queue"
)

// An advert is one node's list of its channels that are down. A higher version replaces a lower one.
type advert struct {
	Node    string   `json:"node"`
	Version uint64   `json:"version"`
	Down    []string `json:"down,omitempty"`
	// Process is drawn at each start. Relays of the earlier release leave it out.
	Process uint64 `json:"process,omitempty"`

	serial uint64 // State.serial when it was stored
}

// State is what one node knows of all channels. It does no I/O, and is safe for concurrent use.
type State struct {
	self    string
	process uint64
	routes  atomic.Pointer[Routes]

	mu      sync.Mutex // guards the fields below, and orders changes of routes
	version uint64     // of this node's latest advert
	down    []string   // the neighbours to which this node's channel is down
	adverts map[string]advert
	serial  uint64 // counts the adverts stored
}

// Routes are the ways from one node to the others, under one network file and one state of the channels.
// They never change.
type Routes struct {
	*route.Table
	Network *plan.Network
	Trust   *route.Trust
	Self    string
}

// New returns the state of the node self, with every channel taken to be up. starts is how often the node has been
// started, which makes its adverts newer than those of its earlier runs.
func New(network *plan.Network, self string, starts uint64) *State {
	s := &State{self: self, process: rand.Uint64(), version: starts << 32, adverts: map[string]advert{}}
	s.Reload(network)
	return s
}

// Routes returns the current routes, without taking a lock.
func (s *State) Routes() *Routes { return s.routes.Load() }

// NextHop returns the neighbour that leads to node.
func (s *State) NextHop(node string) (peer string, ok bool) {
	to, ok := s.Routes().To(node)
	return to.Next, ok
}

// Way describes the route to a node, and reports whether all its channels are up. The text changes when the route
// does, when it goes down or up, and when a node on it starts.
func (s *State) Way(node string) (way string, up bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	routes := s.Routes()
	to, _ := routes.To(node)
	text := strconv.AppendBool(nil, to.Up)
	for _, hop := range routes.Path(node) {
		text = fmt.Append(text, " ", hop, " ", s.adverts[hop].Process)
	}
	return string(text), to.Up
}

// Behind reports whether what node sends can arrive through the neighbour peer.
func (s *State) Behind(node, peer string) bool { return s.Routes().Trust.Allows(node, peer) }

// QueueFor names the queue in which a message for an address waits: the queue itself, or the send queue for the next
// hop. During a reload there may be no next hop, and rerouting then finds one.
func (r *Routes) QueueFor(to plan.Address, cluster string) queue.Name {
	if to.Node == r.Self {
		return queue.Name{Queue: to.Queue}
	}
	next, _ := r.To(to.Node)
	return queue.Name{Kind: queue.Send, Queue: to.String(), Via: next.Next, Cluster: cluster}
}

// Reload switches to another network file.
func (s *State) Reload(network *plan.Network) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.computeRoutes(network, route.NewTrust(network, s.self))
}

func (s *State) computeRoutes(network *plan.Network, trust *route.Trust) {
	down := map[route.Link]bool{}
	for _, peer := range s.down {
		down[route.Between(s.self, peer)] = true
	}
	for _, a := range s.adverts {
		for _, peer := range a.Down {
			if a.Node != s.self && peer != s.self { // a node knows its own channels best
				down[route.Between(a.Node, peer)] = true
			}
		}
	}
	s.routes.Store(&Routes{Table: route.NewTable(network, s.self, down), Network: network, Trust: trust, Self: s.self})
}

// update records which of this node's channels are down, and computes the routes from all that is known.
func (s *State) update(down []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	routes := s.Routes()
	own, advertised := s.adverts[s.self]
	changed := !slices.Equal(down, s.down)
	s.down = down
	// A leaf has nothing to add to what its one neighbour says, but must withdraw what it said before it became one.
	// If copies are kept for it, their origins must hear of each start, after which it may lack some.
	// So must the nodes whose audit records it gathers.
	hasKeep := slices.ContainsFunc(routes.Network.Node(s.self).Queues, func(q *plan.Queue) bool { return q.Custody.Keep > 0 })
	tellsOfStart := hasKeep || routes.Network.ManagedFrom == s.self
	isLeaf := len(routes.Network.ChannelsOf(s.self)) <= 1
	if !isLeaf && (changed || !advertised) || changed && len(own.Down) > 0 || tellsOfStart && !advertised {
		s.advertise(s.version + 1)
	}
	s.computeRoutes(routes.Network, routes.Trust)
}

func (s *State) advertise(version uint64) {
	s.version = version
	s.store(advert{Node: s.self, Version: version, Down: s.down, Process: s.process})
}

func (s *State) store(a advert) {
	s.serial++
	a.serial = s.serial
	s.adverts[a.Node] = a
}

// merge stores the adverts that are new, and reports whether there were any. They reach the routes at the next update.
func (s *State) merge(adverts []advert) (changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	network := s.Routes().Network
	for _, a := range adverts {
		known := s.adverts[a.Node]
		// A node that was wiped or restored can reach the very version that it had before.
		forgotten := a.Node == s.self && a.Version == known.Version && a.Process != 0 && a.Process != s.process
		switch {
		case a.Version <= known.Version && !forgotten || network.Node(a.Node) == nil || len(a.Down) > len(network.Nodes):
			continue
		case a.Node == s.self: // from before a wipe or a restore, so it needs a newer one to replace it
			s.advertise(a.Version + 1)
		default:
			s.store(a)
		}
		changed = true
	}
	return changed
}

// since returns the adverts stored after a serial number, and the latest such number.
func (s *State) since(serial uint64) (adverts []advert, latest uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if serial == s.serial {
		return nil, serial
	}
	for _, a := range s.adverts {
		if a.serial > serial {
			adverts = append(adverts, a)
		}
	}
	return adverts, s.serial
}

func (s *State) latestSerial() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.serial
}
