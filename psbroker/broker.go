// Package psbroker is publish and subscribe: topics, subscriptions, consumer groups, and interest along the broker
// tree. It is a part of the daemon, not an API for other programs: its constructor takes internal types.
//
// Each entry of `topics` has a Log, and a publication is appended to it once. Everything else is a reader of that log,
// with patterns and a position of its own. A plain subscriber reads it directly. A durable reader (a neighbouring
// broker, a consumer group, an entry of `subscriptions`) has its share copied into a queue, in the same commit in
// which its position moves, and retention keeps what it has yet to read. Flows and consumers do the rest.
//
// Locks are taken in the order Broker.mu, then a unit's. Nothing that runs with a unit locked takes Broker.mu.
// A Broker and what it returns are safe for concurrent use.
package psbroker

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

// Limits on a broker.
const (
	MaxPatterns     = 1024    // of one subscription
	MaxGroups       = 4096    // consumer groups on one node
	MaxNodePatterns = 250_000 // different patterns that one broker knows, its neighbours' included
	maxLogs         = 2000    // twice the entries that a network file may have
)

// Host is the node around a broker.
type Host interface {
	// Unit returns a unit of the network file, opening it if need be.
	Unit(name string) (*queue.Unit, error)
	// Units returns the units that hold data.
	Units() []*queue.Unit
	// Place returns the queue of tx's unit in which a message for a destination waits.
	Place(tx *queue.Tx, to *plan.Destination, h *message.Header) *queue.Queue
	// Forward appends a message to that queue, or refuses it.
	Forward(tx *queue.Tx, to *plan.Destination, e message.Entry, h message.Header) error
	// CheckArrival applies the limits that hold for every message from a neighbour.
	CheckArrival(m *queue.Incoming) error
	// Ask returns a caller of what another node's broker has registered. With wake, it dials idle channels.
	Ask(node string, wake bool) admin.Caller
	// Event reports to the operator. It may be called with a unit locked.
	Event(event.Event)

	// Call, State and Wake are those of channel.Manager.
	Call(ctx context.Context, peer, name string, request []byte) ([]byte, error)
	State(peer string) channel.State
	Wake(peer string)
}

// A Broker is one node's part in publish and subscribe.
type Broker struct {
	self string
	host Host
	ctx  context.Context
	stop context.CancelFunc
	// home changes the notes that belong to no log, and reports whether it could.
	home func(change func(queue.NoteWriter)) bool

	// These are read with units locked, and so take no lock themselves.
	tree       atomic.Pointer[tree]
	logs       atomic.Pointer[map[logID]*Log]
	movedAt    atomic.Int64 // when a broker last changed its place in the tree, in Unix seconds
	groups     sync.Map     // name to *group
	neighbours sync.Map     // name to *neighbour

	mu      sync.Mutex
	started bool
	readers map[*reader]struct{}
	wanted  map[string]int // for each pattern, the readers that have it
	feeds   map[string]*feed

	groupsMu   sync.Mutex // makes creating, removing and rewinding groups take turns; taken before mu
	groupCount int

	spawning sync.Mutex
	workers  sync.WaitGroup
}

// New returns a broker that can answer Policy. Everything else needs Start.
func New(network *plan.Network, self string, host Host) *Broker {
	b := &Broker{self: self, host: host, readers: map[*reader]struct{}{}, wanted: map[string]int{}, feeds: map[string]*feed{}}
	b.ctx, b.stop = context.WithCancel(context.Background())
	b.home = b.updateHome
	b.tree.Store(newTree(network, self))
	b.logs.Store(&map[logID]*Log{})
	return b
}

// Start restores the logs and their durable readers, and sets them going.
func (b *Broker) Start() error {
	for _, unit := range b.host.Units() {
		for _, q := range queuesOf(unit) {
			if q.Name().Kind == queue.Topic {
				if _, err := b.log(logID{unit.Name(), q.Name().Queue}); err != nil {
					return err
				}
			}
		}
	}
	if err := b.openEntries(b.network()); err != nil {
		return err
	}
	b.groupsMu.Lock()
	defer b.groupsMu.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.restoreGroups()
	b.restoreNeighbours()
	b.apply(b.network())
	b.started = true
	for _, l := range *b.logs.Load() {
		l.start()
	}
	for g := range each[*group](&b.groups) {
		g.resume()
	}
	b.startNeighbours()
	b.spawn(b.tendTree)
	return nil
}

// openEntries makes the logs of the units that hold prepared messages, which Commit cannot do.
func (b *Broker) openEntries(network *plan.Network) error {
	for _, unit := range b.host.Units() {
		if !slices.ContainsFunc(queuesOf(unit), func(q *queue.Queue) bool { return q.Name().Kind == queue.Prepared }) {
			continue
		}
		for _, entry := range network.Topics {
			if entry.Unit != unit.Name() {
				continue
			}
			if _, err := b.log(logID{entry.Unit, entry.Match}); err != nil {
				return err
			}
		}
	}
	return nil
}

// Reload applies a new network file. The caller then has the units ask for their policies again.
func (b *Broker) Reload(network *plan.Network) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.apply(network)
	if b.started {
		b.startNeighbours()
	}
}

func (b *Broker) apply(network *plan.Network) {
	b.setTree(newTree(network, b.self))
	b.setFeeds(network)
	for _, l := range *b.logs.Load() {
		l.configure(network)
	}
}

// Close returns when the broker no longer uses the units.
func (b *Broker) Close() {
	b.spawning.Lock()
	b.stop()
	b.spawning.Unlock()
	b.workers.Wait()
}

// spawn runs work until it sees b.ctx end, and reports false if that has already happened.
func (b *Broker) spawn(work func()) bool {
	b.spawning.Lock()
	defer b.spawning.Unlock()
	if b.ctx.Err() != nil {
		return false
	}
	b.workers.Go(work)
	return true
}

func (b *Broker) network() *plan.Network { return b.tree.Load().network }

func (b *Broker) errStopping() error {
	return fault.New(fault.Closed, "node %s is stopping", b.self).WithRemedy("try again when it is back")
}

// Log returns the log that takes this node's publications on a topic.
func (b *Broker) Log(topic string) (*Log, error) {
	network := b.network()
	if err := names.CheckTopic(topic, network.StrictNames); err != nil {
		return nil, fault.New(fault.Invalid, "%v", err)
	}
	entry := network.Topic(topic)
	if err := mayPublish(network, entry, b.self, topic); err != nil {
		return nil, err
	}
	return b.log(logID{entry.Unit, entry.Match})
}

func mayPublish(network *plan.Network, entry *plan.Topic, node, topic string) error {
	if network.MatchNode(entry.PublishFrom, node) {
		return nil
	}
	return fault.New(fault.Denied, "node %s may not publish on %s", node, topic).
		WithRemedy("add it to publish_from of the topics entry %q", entry.Match)
}

// log returns a log, making it if need be. A log outlives its entry, for the sake of its history and its readers.
func (b *Broker) log(id logID) (*Log, error) {
	if l := (*b.logs.Load())[id]; l != nil {
		return l, nil
	}
	unit, err := b.host.Unit(id.Unit)
	if err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	logs := *b.logs.Load()
	if l := logs[id]; l != nil {
		return l, nil
	}
	if len(logs) >= maxLogs && b.started && b.network().Topic(id.Match).Match != id.Match {
		return nil, fault.New(fault.Full, "%s has logs for %d topics entries and makes none for %q, which its network file lacks",
			b.self, len(logs), id.Match).WithRemedy("reload the same file everywhere")
	}
	l, err := openLog(b, unit, id)
	if err != nil {
		return nil, err
	}
	for r := range b.readers {
		l.register(r, r.patterns, nil)
	}
	logs = maps.Clone(logs)
	logs[id] = l
	b.logs.Store(&logs)
	if b.started {
		l.start()
	}
	return l, nil
}

func queuesOf(unit *queue.Unit) (queues []*queue.Queue) {
	unit.ViewIfOpen(func(tx *queue.ReadTx) { queues = tx.Queues() }) // a stopped unit has none
	return queues
}

// each returns the values of a map that holds only Ts.
func each[T any](m *sync.Map) func(yield func(T) bool) {
	return func(yield func(T) bool) {
		m.Range(func(_, value any) bool { return yield(value.(T)) })
	}
}

// lookup returns a value of a map that holds only *Ts, or nil.
func lookup[T any](m *sync.Map, name string) *T {
	value, _ := m.Load(name)
	found, _ := value.(*T)
	return found
}

// pause waits for d, and reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
