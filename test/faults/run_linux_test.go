package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

var nodeNames = []string{"a", "b", "c", "d"}

// A shape is a topology of the four nodes. The last of its links is TCP, and the others are QUIC.
type shape struct {
	name        string
	parents     map[string]string
	links       [][2]string // who dials whom
	fixedRoutes bool
}

var (
	tree = shape{"tree", map[string]string{"b": "a", "c": "a", "d": "b"}, [][2]string{{"b", "a"}, {"c", "a"}, {"d", "b"}}, true}
	mesh = shape{"mesh", nil, [][2]string{{"a", "b"}, {"c", "a"}, {"a", "d"}, {"b", "c"}, {"c", "d"}, {"d", "b"}}, false}
)

// file returns the network file. Successive versions differ in a queue's cap, a spare queue and one channel.
func (s shape) file(version int) string {
	text := fmt.Sprintf(`network: faults
topology: %s
data: "disk/{node}"
defaults: {queue: {retries: 10000, retry_delay: 20ms, max_retry_delay: 100ms}}
clusters: {work: {members: [{queue: jobs@a}, {queue: jobs@c}, {queue: jobs@d}]}}
topics: [{match: "ticks.*", retain: 1m}]
roles:
  site:
    min_free_disk: 64MiB
    dedup_window: 1m
    queues: {live: {}, held: {}, jobs: {}, ledger: {}, books: {}, spare%d: {},
      capped: {max_messages: %d}, inbox: {inbox: "inbox/{node}/in"}}
nodes:
`, s.name, version%2, 3+version%5)
	for _, name := range nodeNames {
		text += fmt.Sprintf("  %s:\n    role: site\n    client: $%[1]s\n    listen: $listen_%[1]s\n    http: $http_%[1]s\n", name)
		if parent := s.parents[name]; parent != "" {
			text += "    parent: " + parent + "\n"
		}
	}
	text += "channels:\n"
	for i, link := range s.links {
		settings := "transport: quic"
		if i == len(s.links)-1 {
			settings = "transport: tcp"
		} else if i == 0 {
			settings += fmt.Sprintf(", chunk_size: %dKiB", 16<<(version%3))
		}
		text += fmt.Sprintf("  - {from: %s, to: %s, lines: [$proxy_%d], %s}\n", link[0], link[1], i, settings)
	}
	return text
}

// A trial says what to run.
type trial struct {
	shape    shape
	seed     uint64
	harms    []harm
	faults   int
	duration time.Duration
	pace     time.Duration // the unit of the pauses between puts
	binary   string        // if not the usual one
}

// A site is a node with its disks. An inbox has one of its own, so that the store's syncs cannot make up for one that
// the inbox lacks.
type site struct {
	*rig.Node
	disks   []*rig.Disk
	down    bool // by a fault
	full    bool
	wasFull bool // at some time since it was started
}

// A run is a trial under way. Faults are made on the test's goroutine, and traffic on others.
type run struct {
	trial
	t       *testing.T
	ctx     context.Context
	network *rig.Network
	sites   []*site
	proxies []*rig.Proxy
	version int // of the network file
	history history
	found   []violation // beside those in the history
	done    map[harm]int

	stopProducing, stopConsuming context.CancelFunc
	producers, consumers         sync.WaitGroup
	handling                     sync.RWMutex // shared while a delivery is not yet in the history

	mu     sync.Mutex
	errors map[string]int
}

// begin starts the network and its traffic.
func begin(t *testing.T, tr trial) *run {
	t.Logf("seed %d: %d faults in %s", tr.seed, tr.faults, tr.duration)
	r := &run{trial: tr, t: t, network: rig.New(t, tr.shape.file(0)), done: map[harm]int{}, errors: map[string]int{}}
	for _, name := range nodeNames {
		s := &site{Node: r.network.Node(name)}
		s.Binary = tr.binary
		if slices.Contains(tr.harms, powerLoss) || slices.Contains(tr.harms, fillDisk) {
			s.disks = append(s.disks, rig.NewDisk(t, r.network.Path("disk", name)))
			if slices.Contains(inboxes, "inbox@"+name) {
				s.disks = append(s.disks, rig.NewDisk(t, r.network.Path("inbox", name)))
			}
		}
		r.sites = append(r.sites, s)
	}
	for i, link := range tr.shape.links {
		p := rig.NewProxy(t, r.network.Address(fmt.Sprint("proxy_", i)), r.network.Address("listen_"+link[1]))
		p.PassTCP(t)
		r.proxies = append(r.proxies, p)
	}
	r.network.Start(nodeNames...)
	for _, link := range tr.shape.links {
		r.network.Node(link[0]).AwaitChannel(link[1], "up")
		r.network.Node(link[1]).AwaitChannel(link[0], "up")
	}

	r.ctx, r.stopConsuming = context.WithCancel(t.Context())
	t.Cleanup(func() { r.producers.Wait(); r.consumers.Wait() })
	for _, queue := range slices.Concat(liveQueues, consumerGroups) {
		r.record(queue, queue)
	}
	for _, queue := range workMembers {
		r.record("work", queue)
	}
	r.consume("ledger@b", r.keepBooks)
	var producing context.Context
	producing, r.stopProducing = context.WithCancel(r.ctx)
	for i, s := range streams {
		c := r.dial(s.from)
		r.producers.Go(func() { r.produce(producing, c, s, rand.New(rand.NewPCG(tr.seed, uint64(i)))) })
	}
	return r
}

func (r *run) dial(node string) *client.Client {
	c, err := client.Dial(r.ctx, r.network.Node(node).Client, client.Options{Reconnect: rig.Patience})
	rig.Must(r.t, err)
	r.t.Cleanup(func() { c.Close() })
	return c
}

func (r *run) steps() []step {
	return timeline(schedule(r.seed, r.harms, r.faults, r.duration, len(r.sites), len(r.proxies)))
}

// maxHurry is the most lateness that a schedule makes up for. More puts off the rest of it, so that on a busy machine
// the nodes still get time to work between faults.
const maxHurry = 300 * time.Millisecond

// inflict carries out the whole schedule.
func (r *run) inflict() {
	began := time.Now()
	for _, s := range r.steps() {
		wait := s.at - time.Since(began)
		began = began.Add(max(-wait-maxHurry, 0))
		time.Sleep(wait)
		r.take(s)
	}
}

func (r *run) take(s step) {
	if *trace {
		r.t.Logf("%s %s of %s (%.2f) begins: %t", time.Now().Format("15:04:05.000"), s.harm, s.part(), s.strength, s.begins)
	}
	if s.begins {
		r.done[s.harm]++
	}
	if s.onLink() {
		harmLink(r.proxies[s.target], s)
	} else if s.begins {
		r.harmSite(r.sites[s.target], s.fault)
	} else {
		r.healSite(r.sites[s.target], s.harm)
	}
}

func harmLink(p *rig.Proxy, s step) {
	upTo := func(h harm, most int64) int64 {
		if s.begins && s.harm == h {
			return 1 + int64(s.strength*float64(most))
		}
		return 0
	}
	p.DropForward.Store(s.begins && (s.harm == cutBoth || s.harm == cutForward))
	p.DropBack.Store(s.begins && (s.harm == cutBoth || s.harm == cutBack))
	p.LossPercent.Store(upTo(loss, 40))
	p.Delay.Store(upTo(delay, int64(400*time.Millisecond)))
	p.Jitter.Store(upTo(reorder, int64(80*time.Millisecond)))
}

func (r *run) harmSite(s *site, f fault) {
	if f.harm == fillDisk {
		// Half leave nothing at all, and the others less than min_free_disk.
		for _, disk := range s.disks {
			disk.Fill(int64(max(f.strength-0.5, 0) * (128 << 20)))
		}
		s.full, s.wasFull = true, true
		return
	}
	if f.harm == stop || f.harm == reload {
		r.awaitStart(s) // until then it does not handle signals
	}
	r.noticeFailure(s)
	s.down = true
	switch f.harm {
	case powerLoss:
		for _, disk := range s.disks {
			disk.LosePower(s.Node)
		}
	case kill:
		s.Kill()
	case reload:
		r.version++
		r.network.WriteAs("next.yaml", r.shape.file(r.version))
		rig.Must(r.t, syscall.Rename(r.network.Path("next.yaml"), r.network.Path("network.yaml")))
		s.signal(syscall.SIGHUP)
	case stop:
		s.signal(syscall.SIGTERM) // and a kill, if it has not finished when the fault ends
	case freeze:
		s.signal(syscall.SIGSTOP)
	}
}

func (s *site) signal(signal syscall.Signal) {
	if s.Running() {
		_ = syscall.Kill(s.PID(), signal) // a full disk may have just ended it
	}
}

func (r *run) healSite(s *site, h harm) {
	switch h {
	case fillDisk:
		for _, disk := range s.disks {
			disk.Free()
		}
		s.full = false
		if !s.down && s.failed() {
			r.noticeFailure(s)
			r.restart(s)
		}
	case freeze:
		s.signal(syscall.SIGCONT)
		s.down = false
	case reload:
		s.down = false
	default:
		r.restart(s)
	}
}

func (r *run) restart(s *site) {
	s.Kill()
	if s.wasFull && strings.Contains(s.LatestLog(), "SIGBUS") {
		r.noteError("node", errors.New("ended by SIGBUS on a full disk"))
		s.ExcuseCrash()
	}
	s.Launch()
	s.down, s.wasFull = false, s.full
}

func (s *site) failed() bool {
	return !s.Running() || strings.Contains(s.LatestLog(), "event=unit_failed")
}

// awaitStart waits until the node is ready or has ended.
func (r *run) awaitStart(s *site) {
	rig.Until(r.t, func() error {
		if s.Running() && !strings.Contains(s.LatestLog(), "msg=ready") {
			return fmt.Errorf("%s is not ready", s.Name)
		}
		return nil
	})
}

var signsOfFullDisk = regexp.MustCompile(`SIGBUS|the disk is full|no space left`)

// noticeFailure reports a node that has ended or lost its unit. Only a disk with no room at all may do that to it, and
// the operator then restarts it.
func (r *run) noticeFailure(s *site) {
	if !s.failed() {
		return
	}
	if log := s.LatestLog(); s.wasFull && signsOfFullDisk.MatchString(log) {
		r.noteError("node", errors.New("out of service on a full disk"))
	} else {
		r.found = append(r.found, violation{falseAlarm, fmt.Sprintf("%s failed by itself: %s", s.Name, log[max(0, len(log)-1000):])})
	}
}

func (r *run) consumeHeld() {
	for _, queue := range heldQueues {
		r.record(queue, queue)
	}
}

// recover waits until every node serves again, after the last fault has ended.
func (r *run) recover() {
	for _, s := range r.sites {
		r.awaitStart(s)
		r.noticeFailure(s)
		if s.failed() {
			r.restart(s)
			r.awaitStart(s)
		}
	}
}

// waiting lists what the nodes still hold.
func (r *run) waiting() (held []string) {
	for _, s := range r.sites {
		for _, q := range rig.Ask(s.Node, admin.ListQueues, admin.None{}) {
			if q.Messages > 0 && q.Name != "sys.events" {
				held = append(held, fmt.Sprintf("%s holds %d in %s %s", s.Name, q.Messages, q.Name, q.Via))
			}
		}
		for _, c := range rig.Ask(s.Node, admin.ListConsumers, admin.None{}) {
			if c.Lag > 0 {
				held = append(held, fmt.Sprintf("%s holds %d for %s", s.Name, c.Lag, c.Name))
			}
		}
		for _, p := range rig.Ask(s.Node, admin.ListPrepared, admin.None{}) {
			held = append(held, fmt.Sprintf("%s holds %s undecided", s.Name, p.ID))
		}
	}
	return held
}

// drain ends the traffic and waits until nothing is left anywhere, for as long as there is progress.
func (r *run) drain() {
	r.stopProducing()
	overdue := time.AfterFunc(2*rig.Patience, r.stopConsuming)
	r.producers.Wait()
	if !overdue.Stop() {
		r.found = append(r.found, violation{stuck, "a put was never answered"})
	}
	// Nodes are asked in turn, so a message on its way can be missed once for each hop.
	var before []string
	for quiet, changed := 0, time.Now(); quiet <= len(r.sites); time.Sleep(retryPause) {
		held := append(r.waiting(), r.emptyInboxes()...)
		quiet++
		if len(held) > 0 {
			quiet = 0
		}
		if !slices.Equal(held, before) {
			before, changed = held, time.Now()
		} else if time.Since(changed) > rig.Patience {
			for _, s := range r.sites {
				held = append(held, fmt.Sprintf("%s says %+v", s.Name, s.Status().Problems))
			}
			r.found = append(r.found, violation{stuck, strings.Join(held, "; ")})
			return
		}
	}
}

var alarms = regexp.MustCompile(`.*event=(damage|peer_reset|dead_letter|expired).*`)

// finish drains the network, and returns every violation of the run.
func (r *run) finish() []violation {
	r.history.mu.Lock()
	underFaults := len(r.history.deliveries)
	r.history.mu.Unlock()
	r.drain()
	r.handling.Lock()
	r.stopConsuming()
	r.handling.Unlock()
	r.consumers.Wait()

	for _, s := range r.sites {
		for _, line := range alarms.FindAllString(s.Log(), 10) {
			r.found = append(r.found, violation{falseAlarm, line})
		}
	}
	outcomes, confirmedOf := map[outcome]int{}, map[string]int{}
	for _, p := range r.history.puts {
		outcomes[p.outcome]++
		if p.outcome == confirmed {
			confirmedOf[p.stream]++
		}
	}
	r.t.Logf("faults: %v", r.done)
	r.t.Logf("puts: %d confirmed, in %d of %d streams; %d refused; %d in doubt. Deliveries: %d, of which %d before the faults ended",
		outcomes[confirmed], len(confirmedOf), len(streams), outcomes[refused], outcomes[unknown], len(r.history.deliveries), underFaults)
	for _, text := range slices.Sorted(maps.Keys(r.errors)) {
		r.t.Logf("%d times %s", r.errors[text], text)
	}
	if outcomes[confirmed] == 0 {
		r.t.Fatal("no put was confirmed, so the run shows nothing")
	}
	return append(r.found, r.history.check()...)
}

// violations runs a trial from start to end.
func violations(t *testing.T, tr trial) []violation {
	r := begin(t, tr)
	r.inflict()
	r.recover()
	r.consumeHeld()
	return r.finish()
}
