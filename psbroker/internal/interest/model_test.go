package interest

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/psbroker/internal/arrival"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/psbroker/internal/worker"
	"github.com/postroad-mq/postroad/queue"
)

// simNotes are a unit's notes.
type simNotes map[string][]byte

func (n simNotes) Get(table, key string) []byte { return n[table+key] }
func (n simNotes) Delete(table, key string)     { delete(n, table+key) }

func (n simNotes) Set(table, key string, value []byte, _ time.Duration) {
	n[table+key] = slices.Clone(value)
}

func (n simNotes) Keys(table, prefix, _ string, _ int) (keys []string) {
	for _, name := range slices.Sorted(maps.Keys(n)) {
		if strings.HasPrefix(name, table+prefix) {
			keys = append(keys, name[len(table):])
		}
	}
	return keys
}

// A parcel is a publication in a log or a send queue.
type parcel struct {
	*simPublication
	message.Entry
	share queue.Name
	seq   int // stands for its position in the flow
}

// A simStore is all that a node has on disk. Every change is synced at once, and the log is never trimmed.
type simStore struct {
	notes  simNotes
	log    []parcel
	shares []parcel // of all send queues, oldest first
	marks  map[int]bool
	groups []simGroup
	number uint64 // of the last publication made here
}

type simGroup struct {
	id      int
	pattern string
	got     []*simPublication
}

func newSimStore() *simStore { return &simStore{notes: simNotes{}, marks: map[int]bool{}} }

func (s *simStore) clone() *simStore {
	c := &simStore{maps.Clone(s.notes), slices.Clone(s.log), slices.Clone(s.shares), maps.Clone(s.marks), slices.Clone(s.groups), s.number}
	for i := range c.groups {
		c.groups[i].got = slices.Clone(c.groups[i].got)
	}
	return c
}

// A simNode is one run of a node: a real Table with no goroutines and no logs, and the channels and notes around it.
type simNode struct {
	sim     *simulation
	name    string
	trees   *tree.Current
	table   *Table
	keeper  *Keeper
	calls   *call.Exchange
	store   *simStore
	epoch   uint64
	readers map[int]*topiclog.Reader // of the groups
	plain   *topiclog.Reader
	sinks   map[queue.Name]*arrival.Gate // by the sender's share, with the sender as Via
	telling map[*neighbour]bool
	tending bool
	rewound map[string]bool
}

func (n *simNode) Update(change func(queue.NoteWriter)) { change(n.store.notes) }
func (*simNode) Sync(context.Context) error             { return nil }
func (*simNode) Wake(string)                            {}
func (*simNode) Connect(context.Context, string)        {}

func (n *simNode) alive() bool { return n.sim.nodes[n.name] == n }

// start is the start of a broker, without logs and goroutines.
func (s *simulation) start(name string, network *plan.Network, store *simStore, epoch uint64) {
	n := &simNode{
		sim: s, name: name, store: store, epoch: epoch, readers: map[int]*topiclog.Reader{}, sinks: map[queue.Name]*arrival.Gate{},
		telling: map[*neighbour]bool{}, rewound: map[string]bool{},
	}
	n.trees, n.calls, n.plain = tree.NewCurrent(tree.New(network, name)), call.NewExchange(name, n, nil), topiclog.NewPlainReader(nil)
	workers := worker.NewPool(name)
	n.table = NewTable(Parts{
		Trees: n.trees, Logs: topiclog.NewSet(nil, n.trees, workers, nil), Notes: n, Channels: n, Calls: n.calls, Workers: workers,
	}, NewResets(n))
	n.keeper, s.nodes[name] = NewKeeper(n.table, nil, nil), n
	for _, g := range store.groups {
		n.attach(g)
	}
	n.table.Restore()
	n.table.started = true
	for _, other := range s.nodes {
		other.table.Changed(name)
	}
}

func (n *simNode) attach(g simGroup) {
	n.readers[g.id] = topiclog.NewPlainReader(nil)
	n.table.Replace(n.readers[g.id], []string{g.pattern}, nil)
}

func (n *simNode) neighbours() (all []*neighbour) {
	for _, name := range simNames {
		if found := n.table.all()[name]; found != nil {
			all = append(all, found)
		}
	}
	return all
}

func (n *simNode) State(peer string) channel.State {
	if !n.alive() || n.sim.cut[linkOf(n.name, peer)] || !n.trees.Load().Adjacent(peer) || n.sim.nodes[peer] == nil ||
		!n.sim.nodes[peer].trees.Load().Adjacent(n.name) {
		return channel.Down
	}
	return channel.Up
}

// Call lets anything happen before the request arrives and before the answer does. It loses either, and delivers
// requests late or twice.
func (n *simNode) Call(ctx context.Context, peer, name string, request []byte) ([]byte, error) {
	s, to := n.sim, n.sim.nodes[peer]
	s.wait()
	if n.State(peer) != channel.Up || !to.alive() {
		return nil, fault.Closed
	}
	if s.unlucky(6) {
		deadline := time.Now().Add(linger / 2)
		s.late = append(s.late, func() {
			if n.alive() && to.alive() && time.Now().Before(deadline) {
				s.logf("a late call of %s reaches %s: %s", n.name, peer, request)
				_, _ = to.answer(ctx, n.name, name, request) // no one waits for it
			}
		})
	}
	if s.unlucky(12) {
		return nil, fault.Closed
	}
	answer, err := to.answer(ctx, n.name, name, request)
	if s.verbose {
		s.logf("%s tells %s %s: %s %v", n.name, peer, request, answer, err)
	}
	s.wait()
	if s.unlucky(12) || n.State(peer) != channel.Up || !to.alive() {
		return nil, fault.Closed
	}
	return answer, err
}

// answer does for the modelled log what topiclog.Set.Change does for a pattern that begins topiclog.FromStart.
func (n *simNode) answer(ctx context.Context, peer, name string, request []byte) ([]byte, error) {
	answer, err := n.calls.Answer(ctx, peer, name, request)
	if caller := n.table.all()[peer]; caller != nil {
		var lost []string
		for pattern, j := range caller.reader.Patterns() {
			if j == topiclog.FromStart && !n.rewound[peer+pattern] {
				lost, n.rewound[peer+pattern] = append(lost, pattern), true
			}
		}
		for _, p := range n.store.log {
			n.offer(caller, lost, p)
		}
	}
	return answer, err
}

// append stores a publication, and gives each durable reader its share at once.
func (n *simNode) append(p parcel) {
	n.store.log = append(n.store.log, p)
	for _, to := range n.neighbours() {
		n.offer(to, slices.Collect(maps.Keys(to.reader.Patterns())), p)
	}
	for i := range n.store.groups {
		if g := &n.store.groups[i]; names.MatchTopic(g.pattern, p.header.Topic) {
			n.sim.checkDelivery(g, p.simPublication)
			g.got = append(g.got, p.simPublication)
		}
	}
}

func (n *simNode) offer(to *neighbour, patterns []string, p parcel) {
	if topiclog.MatchesAny(patterns, p.header.Topic) && to.reader.Gets(p.For) {
		p.For = ""
		p.share = n.trees.Load().Route("**", to.name, &p.Entry)
		n.enqueue(p)
	}
}

func (n *simNode) enqueue(p parcel) {
	p.seq = n.sim.newID()
	n.store.shares = append(n.store.shares, p)
}

// send moves the first publication of one flow over its channel, and may lose the acknowledgement.
func (n *simNode) send(share queue.Name) {
	s := n.sim
	if n.State(share.Via) != channel.Up {
		return
	}
	i := slices.IndexFunc(n.store.shares, func(p parcel) bool { return p.share == share })
	if s.nodes[share.Via].accept(n.name, n.store.shares[i]) && !s.unlucky(8) {
		n.store.shares = slices.Delete(n.store.shares, i, i+1)
	}
}

func (n *simNode) accept(peer string, p parcel) bool {
	if n.store.marks[p.seq] {
		return true
	}
	flow, t := queue.Name{Queue: p.share.Queue, Via: peer}, n.trees.Load()
	match, to, _ := tree.ParseAddress(p.share.Queue)
	if n.sinks[flow] == nil {
		n.sinks[flow] = arrival.NewGate(n.trees, func(*queue.Incoming) error { return nil }, peer, match, to)
	}
	in, m := n.sinks[flow], &queue.Incoming{Entry: p.Entry, Header: p.header}
	if err := in.Check(m); err != nil {
		n.sim.logf("%s holds up %v of %s: %v", n.name, p.simPublication, peer, err)
		return false
	}
	e, keep := in.Receive(n.store.notes, m)
	n.sim.logf("%v goes from %s to %s for %s, kept: %t", p.simPublication, peer, n.name, to, keep)
	n.sim.checkHop(p, peer, n.name)
	p.Entry, n.store.marks[p.seq] = e, true
	if keep && to == n.name {
		n.append(p)
	} else if keep {
		p.share = t.SendQueue(match, to)
		n.enqueue(p)
	}
	return true
}

// reroute is Keeper.reroute for the modelled send queues.
func (n *simNode) reroute() {
	held := n.store.shares
	n.store.shares = nil
	for _, p := range held {
		match, to, _ := tree.ParseAddress(p.share.Queue)
		if better := n.trees.Load().SendQueue(match, to); better != p.share {
			p.share, p.seq = better, n.sim.newID()
		}
		n.store.shares = append(n.store.shares, p)
	}
}

// tell waits for its turn here, since a task that blocked on the real lock would stop the simulation.
func (n *simNode) tell(to *neighbour) bool {
	for n.telling[to] {
		n.sim.wait()
	}
	n.telling[to] = true
	defer delete(n.telling, to)
	return n.State(to.name) == channel.Up && to.tell(context.Background()) == nil
}

// survey makes the calls of Surveyor.survey and of its answer, with one neighbour at a time.
func (n *simNode) survey(asker string, depth int) []Reach {
	behind := slices.ContainsFunc(n.store.shares, func(p parcel) bool { return time.Since(p.header.PutAt) > overdue })
	reached := []Reach{{Node: n.name, Behind: behind}}
	for _, next := range n.neighbours() {
		if next.name == asker || next.former() {
			continue
		}
		var beyond []Reach
		peer := n.sim.nodes[next.name]
		if n.tell(next) && depth < len(simNames) && peer.alive() {
			beyond = peer.survey(n.name, depth+1)
			if back := peer.table.all()[n.name]; back == nil || !peer.tell(back) {
				beyond = nil
			}
		}
		reached = append(reached, beyond...)
		if beyond == nil {
			reached[0].Cut = append(reached[0].Cut, next.name)
		}
	}
	return reached
}
