package interest

import (
	"flag"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
)

var (
	schedules = flag.Int("schedules", 300, "how many seeded schedules the simulation runs")
	onlyUpset = flag.Int("upset", -1, "run only the schedules of this kind")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first schedule")
)

// TestSimulation runs five brokers in one thread on a fake clock. The seed decides the order of every call, transfer
// and timer; the cuts and restarts; the calls that are lost, late or repeated; and one change of the tree, wipe, restore
// or clone. It checks that interest converges, nothing loops, and each group gets each publication once and in order.
//
//	go test ./psbroker/internal/interest -run Simulation -schedules 10000
//	go test ./psbroker/internal/interest -run Simulation -schedules 1 -seed 4711 -v
//
// Real: the exchange of interest (tell, hear, sums, versions, restatements, the rules after a wipe), its notes and
// their restoring, the checks of an arrival, the seen set, whom a publication is for and which way it goes, the switch
// of trees, and the dismissal of a former neighbour.
//
// Modelled, in model_test.go: the store and the channel. The store includes the log with its readers' positions, so
// the trie, the pump, retention, history and a group's leases are not run. The loops around the real steps
// are restated too: the start, keepTold, FinishMoves, the walk of a survey and the sweep of reroute.
func TestSimulation(t *testing.T) {
	t.Parallel()
	trees, owed := simTrees(t), map[upset]int{}
	for i := range uint64(*schedules) {
		if seed := *firstSeed + i; *onlyUpset < 0 || upsetOf(seed) == upset(*onlyUpset) {
			owed[upsetOf(seed)] += simulate(t, trees, seed).owed
		}
	}
	for u := range upsets {
		if owed[u] == 0 && *schedules >= 100 && *onlyUpset < 0 {
			t.Errorf("no schedule of kind %d owed a group anything", u)
		}
	}
	t.Logf("deliveries that were owed and checked, by kind of schedule: %v", owed)
}

// In these schedules a publication is still on its way by the old tree when the new one has long been whole. A
// change to the calls changes every schedule. Then find seeds again that fail if Keeper.dismiss ignores `settled`.
func TestAFormerNeighbourIsServedUntilTheOldTreeIsEmpty(t *testing.T) {
	t.Parallel()
	trees := simTrees(t)
	for _, seed := range []uint64{8251, 10561, 10986, 11086} {
		simulate(t, trees, seed)
	}
}

func TestASeedAlwaysGivesTheSameRun(t *testing.T) {
	t.Parallel()
	trees := simTrees(t)
	for seed := range uint64(10) {
		if a, b := simulate(t, trees, seed), simulate(t, trees, seed); !slices.Equal(a.hops, b.hops) {
			t.Errorf("seed %d moved other publications the second time", seed)
		}
	}
}

// An upset is what a schedule adds to cuts, restarts, and calls that are lost, late or repeated.
type upset int

const (
	noUpset upset = iota
	move          // each node reloads another tree at a time of its own
	wipe
	restore
	resume // a clone from a memory snapshot takes over, and so uses its epoch's numbers again
	upsets
)

func upsetOf(seed uint64) upset { return upset(seed % uint64(upsets)) }

var (
	simNames    = []string{"a", "b", "c", "d", "e"}
	simTopics   = []string{"x.1", "x.2", "y.1", "z"}
	simPatterns = []string{"x.1", "x.*", "*.1", "y.**", "z", "**"}
)

func simTrees(t *testing.T) (trees []*plan.Network) {
	for _, parents := range []string{"abcd", "aaaa", "aabb", "aacc", "abbd", "abac"} { // of b, c, d and e
		text := "network: t\ntopology: tree\nnodes:\n  a: {listen: 127.0.0.1:1}\n"
		for i, parent := range parents {
			text += fmt.Sprintf("  %s: {parent: %c, listen: 127.0.0.1:%d}\n", simNames[i+1], parent, i+2)
		}
		file := filepath.Join(t.TempDir(), "network.yaml")
		must(t, os.WriteFile(file, []byte(text), 0o600))
		loaded, err := config.Load(file)
		must(t, err)
		trees = append(trees, plan.Open(loaded))
	}
	return trees
}

type simPublication struct {
	id      int
	header  message.Header
	owedTo  []int // the groups that its broker knew of
	excused bool  // the node that forgot may have had the only copy
}

func (p *simPublication) String() string {
	return fmt.Sprintf("publication %d (%s at %s)", p.id, p.header.Topic, p.header.Origin)
}

type hop struct {
	publication int
	from, to    string
}

type link [2]string

func linkOf(a, b string) link { return link{min(a, b), max(a, b)} }

type simulation struct {
	t       *testing.T
	seed    uint64
	rng     *rand.Rand
	verbose bool
	upset   upset
	calm    bool // the faults are over
	lastID  int

	network *plan.Network // the newest file
	nodes   map[string]*simNode
	cut     map[link]bool
	late    []func()
	tasks   []func() (struct{}, bool)
	yield   func(struct{}) bool // of the running task

	victim      string // the node that is wiped, restored or resumed
	backup      *simStore
	backupEpoch uint64
	forgot      bool

	published []*simPublication
	known     map[string][]int // for each node, the groups whose survey reached it
	hops      []hop
	owed      int
}

func simulate(t *testing.T, trees []*plan.Network, seed uint64) *simulation {
	s := &simulation{
		seed: seed, rng: rand.New(rand.NewPCG(seed, 0)), upset: upsetOf(seed), verbose: *schedules == 1,
		nodes: map[string]*simNode{}, cut: map[link]bool{}, known: map[string][]int{},
	}
	synctest.Test(t, func(t *testing.T) {
		s.t, s.network, s.victim = t, pick(s, trees), pick(s, simNames)
		defer s.finishTasks()
		for _, name := range simNames {
			s.start(name, s.network, newSimStore(), s.newEpoch())
		}
		for round := range 3 {
			for range 250 {
				s.step()
			}
			s.disturb(round, trees)
		}
		s.settle()
		s.checkInterest()
		// Whatever happened, every group now gets all that is published.
		for _, name := range simNames {
			s.known[name] = nil
			for _, other := range simNames {
				s.known[name] = slices.AppendSeq(s.known[name], maps.Keys(s.nodes[other].readers))
			}
			s.publish(s.nodes[name])
		}
		s.settle()
		s.checkNothingIsMissing()
	})
	return s
}

func pick[T any](s *simulation, from []T) T { return from[s.rng.IntN(len(from))] }

func (s *simulation) unlucky(oneIn int) bool { return !s.calm && s.rng.IntN(oneIn) == 0 }
func (s *simulation) newID() int             { s.lastID++; return s.lastID }
func (s *simulation) newEpoch() uint64       { return uint64(s.newID()) }

func (s *simulation) logf(format string, args ...any) {
	if s.verbose {
		s.t.Logf(format, args...)
	}
}

func (s *simulation) failf(format string, args ...any) {
	s.t.Fatalf("-seed %d -schedules 1 (kind %d): %s", s.seed, s.upset, fmt.Sprintf(format, args...))
}

// spawn makes a task: a coroutine that runs only when it is picked, and until it waits.
func (s *simulation) spawn(work func()) {
	next, _ := iter.Pull(func(yield func(struct{}) bool) {
		s.yield = yield
		work()
	})
	s.tasks = append(s.tasks, next)
}

func (s *simulation) wait() {
	yield := s.yield
	yield(struct{}{})
	s.yield = yield
}

func (s *simulation) runTask() {
	if len(s.tasks) == 0 {
		return
	}
	i := s.rng.IntN(len(s.tasks))
	if _, more := s.tasks[i](); !more {
		s.tasks = slices.Delete(s.tasks, i, i+1)
	}
}

func (s *simulation) finishTasks() {
	for len(s.tasks) > 0 {
		s.runTask()
	}
}

func (s *simulation) step() {
	n := s.nodes[pick(s, simNames)]
	switch r := s.rng.IntN(100); {
	case r < 25:
		for range 4 {
			s.runTask()
		}
	case r < 55:
		if len(n.store.shares) > 0 {
			n.send(pick(s, n.store.shares).share)
		}
	case r < 65:
		s.keepTold(n)
	case r < 75:
		s.publish(n)
	case r < 78:
		s.subscribe(n)
	case r < 81:
		n.table.Replace(n.plain, []string{pick(s, simPatterns)}[:s.rng.IntN(2)], nil)
	case r < 84 && len(s.late) > 0:
		i := s.rng.IntN(len(s.late))
		s.late[i]()
		s.late = slices.Delete(s.late, i, i+1)
	case r < 86:
		s.setCut(n.name, pick(s, n.neighbours()).name, true)
	case r < 90:
		s.setCut(n.name, pick(s, n.neighbours()).name, false)
	case r < 91:
		s.logf("%s restarts", n.name)
		s.start(n.name, n.trees.Load().Network, n.store.clone(), s.newEpoch())
	case r < 94:
		s.reload(n)
	case r < 98:
		s.tend(n)
	default:
		time.Sleep(time.Duration(s.rng.Int64N(int64(linger))))
	}
}

func (s *simulation) setCut(a, b string, cut bool) {
	if s.cut[linkOf(a, b)] != cut {
		s.logf("%s-%s is cut: %t", a, b, cut)
		s.cut[linkOf(a, b)] = cut
		s.nodes[a].table.Changed(b)
		s.nodes[b].table.Changed(a)
	}
}

// keepTold acts on the wake-ups that the table has sent, so a missing one shows as interest that does not converge.
func (s *simulation) keepTold(n *simNode) {
	for _, to := range n.neighbours() {
		if len(to.wake) > 0 && !n.telling[to] {
			<-to.wake
			if n.State(to.name) == channel.Up {
				s.spawn(func() { n.tell(to) })
			}
		}
	}
}

func (s *simulation) reload(n *simNode) {
	if n.trees.Load().Network == s.network {
		return
	}
	n.table.mu.Lock()
	n.table.setTreeLocked(tree.New(s.network, n.name))
	n.table.mu.Unlock()
	s.logf("%s reloads, and is next to %v", n.name, n.trees.Load().Neighbours())
	for _, other := range s.nodes {
		other.table.Changed(n.name)
	}
}

func (s *simulation) tend(n *simNode) {
	n.reroute()
	if former := n.keeper.formerNeighbours(); len(former) > 0 && !n.tending {
		n.tending = true
		s.spawn(func() {
			reached := n.survey("", 0)
			n.keeper.dismiss(former, reached)
			s.logf("%s has reached %v, and has %d former neighbours", n.name, reached, len(n.keeper.formerNeighbours()))
			n.tending = false
		})
	}
}

func (s *simulation) publish(n *simNode) {
	time.Sleep(time.Millisecond)
	n.store.number++
	p := &simPublication{id: s.newID(), owedTo: slices.Clone(s.known[n.name]), header: message.Header{
		Topic: pick(s, simTopics), Origin: n.name, Epoch: n.epoch, Number: n.store.number, PutAt: time.Now(),
	}}
	s.logf("%v is made", p)
	s.published = append(s.published, p)
	n.append(parcel{simPublication: p})
}

// subscribe makes or removes a group. A new one is owed what each broker publishes once the survey has returned from it.
func (s *simulation) subscribe(n *simNode) {
	if groups := n.store.groups; len(groups) > 0 && s.rng.IntN(3) == 0 {
		n.table.Remove(n.readers[groups[0].id])
		delete(n.readers, groups[0].id)
		n.store.groups = groups[1:]
		return
	}
	g := simGroup{id: s.newID(), pattern: pick(s, simPatterns)}
	s.logf("group %d at %s wants %s", g.id, n.name, g.pattern)
	n.store.groups = append(n.store.groups, g)
	n.attach(g)
	s.spawn(func() {
		forgot := s.forgot
		for _, r := range n.survey("", 0) {
			if n.alive() && forgot == s.forgot {
				s.logf("%s knows of group %d", r.Node, g.id)
				s.known[r.Node] = append(s.known[r.Node], g.id)
			}
		}
	})
}

// disturb brings the schedule's upset, between two rounds.
func (s *simulation) disturb(round int, trees []*plan.Network) {
	n := s.nodes[s.victim]
	switch {
	case round == 0 && s.upset == move:
		s.network = pick(s, trees)
	case round == 0:
		s.backup, s.backupEpoch = n.store.clone(), n.epoch
	case round == 1 && s.upset >= wipe:
		s.logf("%s forgets", n.name)
		for _, p := range n.store.shares {
			p.excused = true
		}
		store, epoch := s.backup, s.newEpoch()
		if s.upset == wipe {
			store = newSimStore()
		} else {
			// An older state looks whole, so only groups that are made from now on are owed anything before the end.
			s.known = map[string][]int{}
			for _, p := range s.published {
				p.excused = true
			}
		}
		if s.upset == resume {
			epoch = s.backupEpoch
		}
		s.forgot = true
		s.start(n.name, s.network, store, epoch)
	}
}

// settle ends the faults, and runs until nothing is left to do.
func (s *simulation) settle() {
	s.calm = true
	for _, late := range s.late {
		late()
	}
	s.late = nil
	for _, a := range simNames {
		s.reload(s.nodes[a])
		for _, b := range simNames {
			s.setCut(a, b, false)
		}
	}
	for range 100 {
		busy := false
		for _, name := range simNames {
			n := s.nodes[name]
			s.keepTold(n)
			s.tend(n)
			busy = busy || len(s.tasks)+len(n.store.shares) > 0
			for range len(n.store.shares) {
				n.send(pick(s, n.store.shares).share)
			}
		}
		if !busy {
			return
		}
		s.finishTasks()
		time.Sleep(time.Second)
	}
	s.failf("the network does not come to rest")
}

// checkInterest wants each broker to hold for each neighbour exactly the patterns of the readers on that side.
func (s *simulation) checkInterest() {
	for _, n := range s.nodes {
		for _, peer := range n.neighbours() {
			want := set{}
			for _, name := range simNames {
				for _, r := range append(slices.Collect(maps.Values(s.nodes[name].readers)), s.nodes[name].plain) {
					for pattern := range r.Patterns() {
						if n.trees.Load().Toward(name) == peer.name {
							want[pattern] = struct{}{}
						}
					}
				}
			}
			if got := slices.Sorted(maps.Keys(peer.reader.Patterns())); !slices.Equal(got, slices.Sorted(maps.Keys(want))) {
				s.failf("%s holds %v for %s, whose side wants %v", n.name, got, peer.name, want)
			}
		}
	}
}

// checkHop wants no loop and, while the tree stands and no one forgets, each link crossed once and in one direction.
func (s *simulation) checkHop(p parcel, from, to string) {
	if int(p.Hops) >= 3*len(simNames) {
		s.failf("%v has made %d hops", p.simPublication, p.Hops)
	}
	h := hop{p.id, from, to}
	if s.upset == noUpset && (slices.Contains(s.hops, h) || slices.Contains(s.hops, hop{h.publication, to, from})) {
		s.failf("%v crosses %s-%s again", p.simPublication, from, to)
	}
	s.hops = append(s.hops, h)
}

func (s *simulation) checkDelivery(g *simGroup, p *simPublication) {
	for _, earlier := range g.got {
		switch {
		case earlier == p && (s.upset != resume || p.header.Origin != s.victim):
			s.failf("group %d gets %v twice", g.id, p)
		case s.upset == noUpset && earlier.header.Origin == p.header.Origin && earlier.id > p.id:
			s.failf("group %d gets %v after %v", g.id, p, earlier)
		}
	}
}

func (s *simulation) checkNothingIsMissing() {
	for _, name := range simNames {
		for _, g := range s.nodes[name].store.groups {
			for _, p := range s.published {
				if p.excused || !slices.Contains(p.owedTo, g.id) || !names.MatchTopic(g.pattern, p.header.Topic) {
					continue
				}
				s.owed++
				if !slices.Contains(g.got, p) {
					s.failf("group %d at %s never gets %v", g.id, name, p)
				}
			}
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
