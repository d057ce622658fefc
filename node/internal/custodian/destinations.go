package custodian

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/node/internal/linkstate"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

// support says whether a node knows custody.
type support int

const (
	// Messages to a node of unknown support are numbered and copied. But nothing is sent twice, and no probe goes, which
	// an earlier release would hand to an application.
	unknown support = iota
	supported
	unsupported
)

var askSupport = call.Method[call.None, call.None]{Name: "custody"}

const (
	askTimeout = 5 * time.Second
	// A node that has not said yes is asked again when the way to it changes, and otherwise after askAgain.
	askAgain = time.Minute
	// overdue is how long a node's support may stay unknown before that is a problem.
	overdue = time.Minute
)

// Destinations knows which of the nodes that this one sends to know custody. It is safe for concurrent use, and Policy
// also with a unit locked.
type Destinations struct {
	links   *linkstate.State
	units   *units.Set
	calls   *call.Exchange
	changed wake.Signal

	mu    sync.Mutex // guards nodes; taken inside a unit's lock
	nodes map[string]*destination
}

type destination struct {
	support
	applied support // as the units' policies have it
	since   time.Time
	awaited bool // copies wait for its answer
	askedAt time.Time
	way     string // when it was last asked
}

// NewDestinations returns the destinations of a node, and has the node answer others that it knows custody.
func NewDestinations(links *linkstate.State, set *units.Set, calls *call.Exchange) *Destinations {
	askSupport.Handle(calls, func(context.Context, call.Caller, call.None) (call.None, error) { return call.None{}, nil })
	return &Destinations{links: links, units: set, calls: calls, changed: wake.New(), nodes: map[string]*destination{}}
}

// Policy returns how a send queue treats this node's own messages.
func (d *Destinations) Policy(name queue.Name) queue.CustodyPolicy {
	routes := d.links.Routes()
	to, _ := plan.ParseAddress(name.Queue) // what is no address has no custody
	custody := routes.Network.CustodyOf(to)
	if name.Kind != queue.Send || name.Via == routes.Self {
		return queue.CustodyPolicy{}
	}
	if !custody.On { // what was put before a reload turned it off is still kept
		return queue.CustodyPolicy{Copies: name.Via != to.Node}
	}
	support := d.supportOf(to.Node)
	return queue.CustodyPolicy{
		On: support != unsupported, Supported: support == supported,
		// When the next node is the destination, its acknowledgement is the confirmation.
		Copies: support != unsupported && (name.Via != to.Node || custody.Keep > 0),
	}
}

// supportOf returns what is known of a node, and has it asked if that is nothing.
func (d *Destinations) supportOf(node string) support {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.node(node).support
}

func (d *Destinations) node(name string) *destination {
	if d.nodes[name] == nil {
		d.nodes[name] = &destination{since: time.Now()}
		d.changed.Notify()
	}
	return d.nodes[name]
}

// waitFor notes that copies wait to hear whether a node knows custody.
func (d *Destinations) waitFor(node string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.node(node).awaited = true
}

// heardFrom notes that a node has sent an answer, and so knows custody. That works where a call never does, such as
// between two sites that are not connected at the same time.
func (d *Destinations) heardFrom(node string) {
	if d.links.Routes().Network.Node(node) != nil {
		d.set(node, supported)
	}
}

func (d *Destinations) set(node string, s support) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if n := d.node(node); n.support != s {
		n.support = s
		d.changed.Notify()
	}
}

// Run asks the nodes whose support is not certain, and tells the units what it learns, until ctx ends.
func (d *Destinations) Run(ctx context.Context) {
	d.load()
	for ctx.Err() == nil {
		d.apply()
		for _, node := range d.due() {
			d.ask(ctx, node)
		}
		d.changed.Wait(ctx, longestRest)
	}
}

func (d *Destinations) load() {
	var stored []string
	if u, err := d.units.Default(); err == nil { // or else they are asked again
		u.ViewIfOpen(func(tx *queue.ReadTx) { stored = queue.CustodyNodeTable.Keys(tx.Notes(false), "") })
	}
	for _, node := range stored {
		d.set(node, supported)
	}
}

// due returns the nodes to ask now.
func (d *Destinations) due() (nodes []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for name, n := range d.nodes {
		if n.support == supported {
			continue
		}
		way, up := d.links.Way(name)
		// The links are taken to be up before they are, so a node that has only just become a destination is asked often.
		wait := min(time.Since(n.since)/4, askAgain)
		if up && (way != n.way || time.Since(n.askedAt) >= wait) {
			nodes, n.askedAt = append(nodes, name), time.Now()
		}
		n.way = way
	}
	return nodes
}

func (d *Destinations) ask(ctx context.Context, node string) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	switch _, err := askSupport.Call(ctx, d.calls.To(node), call.None{}); {
	case err == nil:
		d.set(node, supported)
	case call.IsUnknownMethod(err):
		d.set(node, unsupported)
	}
}

// apply stores what has been learned, and has the units take up their policies again.
func (d *Destinations) apply() {
	learned := map[string]support{}
	d.mu.Lock()
	for name, n := range d.nodes {
		if n.applied != n.support {
			learned[name], n.applied = n.support, n.support
		}
	}
	d.mu.Unlock()
	if len(learned) == 0 {
		return
	}
	for _, u := range d.units.All() {
		u.Reconfigure()
	}
	if u, err := d.units.Default(); err == nil { // or else they are asked again after the next start
		u.UpdateIfOpen(func(tx *queue.Tx) {
			for name, s := range learned {
				if s == supported {
					queue.CustodyNodeTable.Set(tx.Notes(false), name, struct{}{})
				}
			}
		})
	}
}

// Problems names the destinations whose messages are not protected as the network file asks.
func (d *Destinations) Problems() (problems []admin.Problem) {
	d.mu.Lock()
	defer d.mu.Unlock()
	network := d.links.Routes().Network
	for _, name := range slices.Sorted(maps.Keys(d.nodes)) {
		node := network.Node(name)
		switch n := d.nodes[name]; {
		case node == nil || !slices.ContainsFunc(node.Queues, func(q *plan.Queue) bool { return q.Custody.On }):
		case n.support == unsupported:
			problems = append(problems, admin.Problem{
				What:   fmt.Sprintf("%s runs a release without custody, so no copies are kept of the messages for it.", name),
				Remedy: fmt.Sprintf("Upgrade %s. Until then its messages are lost if a relay that holds them is.", name),
			})
		case n.support == unknown && n.awaited && time.Since(n.since) > overdue:
			problems = append(problems, admin.Problem{
				What:   fmt.Sprintf("%s has not yet confirmed that it knows custody, so lost messages are not sent to it again.", name),
				Remedy: fmt.Sprintf("Check that %s can be reached, and that it runs this release. The copies are kept meanwhile.", name),
			})
		}
	}
	return problems
}
