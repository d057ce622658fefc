package faults

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/wire"
	"github.com/postroad-mq/postroad/test/rig"
)

// A trial says what to run.
type trial struct {
	shape    shape
	seed     uint64
	harms    []harm
	faults   int
	duration time.Duration
	pace     time.Duration // the unit of the pauses between puts
	binary   string        // if not the usual one
	script   func(*run)    // if set, it makes the faults, and there is no schedule
}

// A run is a trial under way. Faults are made on the test's goroutine, and traffic on others.
type run struct {
	trial
	workload workload
	t        *testing.T
	ctx      context.Context
	network  *rig.Network
	sites    []*site
	proxies  [][]*rig.Proxy // of each link: one to each site of the node that listens
	group    group          // empty without replicas
	version  int            // of the network file
	history  history
	found    []violation // beside those in the history
	done     map[harm]int

	stopProducing, stopConsuming context.CancelFunc
	producers, consumers         sync.WaitGroup
	handling                     sync.RWMutex // shared while a delivery is not yet in the history

	mu     sync.Mutex
	errors map[string]int
}

// begin starts the network and its traffic.
func begin(t *testing.T, tr trial) *run {
	t.Logf("seed %d: %d faults in %s", tr.seed, tr.faults, tr.duration)
	r := &run{trial: tr, workload: tr.shape.workload, t: t, network: rig.New(t, tr.shape.file(0, 0)), done: map[harm]int{}, errors: map[string]int{}}
	for _, name := range tr.shape.siteNames() {
		s := &site{Node: r.network.Node(name)}
		if node, replica, ok := strings.Cut(name, "_"); ok {
			s.Node = r.network.Replica(node, replica)
		}
		s.Binary, s.File, s.data = tr.binary, name+".yaml", r.network.Path("disk", s.Name, s.Replica)
		if slices.ContainsFunc(tr.harms, harm.needsDisk) {
			s.disks = append(s.disks, rig.NewDiskOf(t, s.data, tr.shape.diskBytes()))
			if slices.Contains(r.workload.inboxes, "inbox@"+name) { // that of replicas is on another machine
				s.disks = append(s.disks, rig.NewDisk(t, r.network.Path("inbox", name)))
			}
		}
		r.sites = append(r.sites, s)
	}
	for i, link := range tr.shape.links {
		var proxies []*rig.Proxy
		for _, listener := range tr.shape.sitesOf(link[1]) {
			proxies = append(proxies, r.newProxy(proxyName(i, listener), "listen_"+listener))
		}
		r.proxies = append(r.proxies, proxies)
	}
	r.writeFiles()
	if tr.shape.replicas {
		r.foundGroup()
	}
	for _, s := range r.sites {
		if !s.Running() {
			s.Launch()
		}
	}
	for _, link := range tr.shape.links {
		r.awaitChannel(link[0], link[1])
		r.awaitChannel(link[1], link[0])
	}

	r.ctx, r.stopConsuming = context.WithCancel(t.Context())
	t.Cleanup(func() { r.producers.Wait(); r.consumers.Wait() })
	for _, queue := range slices.Concat(r.workload.live, r.workload.groups) {
		r.record(queue, queue)
	}
	for _, queue := range workMembers {
		r.record("work", queue)
	}
	r.consume(ledger, r.keepBooks)
	r.consume(receipts, r.noteReceipt)
	r.consumers.Go(r.moveParked)
	var producing context.Context
	producing, r.stopProducing = context.WithCancel(r.ctx)
	for i, s := range r.workload.streams {
		c := r.dial(s.from)
		r.producers.Go(func() { r.produce(producing, c, s, rand.New(rand.NewPCG(tr.seed, uint64(i)))) })
	}
	return r
}

func (r *run) newProxy(listen, target string) *rig.Proxy {
	p := rig.NewProxy(r.t, r.network.Address(listen), r.network.Address(target))
	p.PassTCP(r.t)
	return p
}

// writeFiles replaces the network file of each site with the current version.
func (r *run) writeFiles() {
	for i, s := range r.sites {
		r.network.WriteAs("next.yaml", r.shape.file(r.version, i))
		rig.Must(r.t, os.Rename(r.network.Path("next.yaml"), r.network.Path(s.File)))
	}
}

// clients returns a node's addresses, as an application lists them.
func (r *run) clients(node string) string {
	var addresses []string
	for _, name := range r.shape.sitesOf(node) {
		addresses = append(addresses, r.network.Address(name))
	}
	return strings.Join(addresses, ",")
}

// call runs an operation once.
func call[A, R any](r *run, addresses string, limit time.Duration, op admin.Op[A, R], args A) (result R, err error) {
	ctx, cancel := context.WithTimeout(r.t.Context(), limit)
	defer cancel()
	operator, err := wire.DialOperator(ctx, wire.Target{Addresses: addresses})
	if err != nil {
		return result, errNotConnected
	}
	defer operator.Close()
	return op.Call(ctx, operator.Call, args)
}

// ask runs an operation at a node until it succeeds, since replicas may be electing a leader.
func ask[A, R any](r *run, node string, op admin.Op[A, R], args A) (result R) {
	r.t.Helper()
	rig.Until(r.t, func() (err error) {
		result, err = call(r, r.clients(node), rig.Patience, op, args)
		return err
	})
	return result
}

func (r *run) status(node string) admin.Status { return ask(r, node, admin.GetStatus, admin.None{}) }

func (r *run) awaitChannel(node, peer string) {
	rig.Until(r.t, func() error {
		channels := ask(r, node, admin.ListChannels, admin.None{})
		if !slices.ContainsFunc(channels, func(c admin.Channel) bool { return c.Peer == peer && c.State == "up" }) {
			return fmt.Errorf("%s has no channel to %s: %+v", node, peer, channels)
		}
		return nil
	})
}

func (r *run) dial(node string) (c *client.Client) {
	rig.Until(r.t, func() (err error) {
		c, err = client.Dial(r.ctx, r.clients(node), client.Options{Reconnect: rig.Patience})
		return err
	})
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
	if r.script != nil {
		r.script(r)
		return
	}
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
		r.t.Logf("%s %s of %s (%.2f) begins: %t", time.Now().Format("15:04:05.000"), s.harm, s.parts(), s.strength, s.begins)
	}
	done := s.harm
	switch {
	case s.onLink():
		for _, p := range r.proxies[s.target] {
			harmLink(p, s)
		}
	case slices.Contains(harmsToReplicas, s.harm):
		done = r.harmGroup(s)
	case s.begins:
		r.harmSite(r.sites[s.target], s.fault)
	default:
		r.healSite(r.sites[s.target], s.harm)
	}
	if !s.begins {
		r.done[done]++
		if slices.Contains(harmsToReplicas, s.harm) || !s.onLink() && r.sites[s.target].Replica != "" {
			r.group.faults++
		}
	}
}

func (r *run) consumeHeld() {
	for _, queue := range r.workload.held {
		r.record(queue, queue)
	}
}

// waiting lists what the nodes still hold.
func (r *run) waiting() (held []string) {
	for _, node := range nodeNames {
		for _, q := range ask(r, node, admin.ListQueues, admin.None{}) {
			if q.Messages+q.Unconfirmed > 0 && q.Name != "sys.events" {
				held = append(held, fmt.Sprintf("%s holds %d in %s %s", node, q.Messages+q.Unconfirmed, q.Name, q.Via))
			}
		}
		for _, c := range ask(r, node, admin.ListConsumers, admin.None{}) {
			if c.Lag > 0 {
				held = append(held, fmt.Sprintf("%s holds %d for %s", node, c.Lag, c.Name))
			}
		}
		for _, p := range ask(r, node, admin.ListPrepared, admin.None{}) {
			held = append(held, fmt.Sprintf("%s holds %s undecided", node, p.ID))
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
	patience := rig.Patience
	if r.shape.custody {
		patience *= 4 // an origin waits ever longer between probes that were lost
	}
	for quiet, changed := 0, time.Now(); quiet <= len(nodeNames); time.Sleep(retryPause) {
		held := slices.Concat(r.waiting(), r.emptyInboxes(), r.owedAfterRestore())
		quiet++
		if len(held) > 0 {
			quiet = 0
		}
		if !slices.Equal(held, before) {
			before, changed = held, time.Now()
		} else if time.Since(changed) > patience {
			for _, node := range nodeNames {
				held = append(held, fmt.Sprintf("%s says %+v, with the channels %+v and the transfers %+v", node, r.status(node).Problems,
					ask(r, node, admin.ListChannels, admin.None{}), ask(r, node, admin.ListTransfers, admin.None{})))
			}
			r.found = append(r.found, violation{stuck, strings.Join(held, "; ")})
			return
		}
	}
}

var alarms = regexp.MustCompile(`.*event=(damage|peer_reset|dead_letter|expired).*`)

// mayExpire matches the event for the queues whose messages have short lifetimes.
var mayExpire = regexp.MustCompile(`brief@.*event=expired`)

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
		for _, line := range alarms.FindAllString(s.Log(), -1) {
			if !mayExpire.MatchString(line) && !r.excusesReset(line) {
				r.found = append(r.found, violation{falseAlarm, line})
			}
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
	if r.shape.replicas {
		r.logGroup()
	}
	r.t.Logf("deltas have saved %d bytes since each node's last start", r.savedBytes())
	r.t.Logf("puts: %d confirmed, in %d of %d streams; %d refused; %d in doubt. Deliveries: %d, of which %d before the faults ended",
		outcomes[confirmed], len(confirmedOf), len(r.workload.streams), outcomes[refused], outcomes[unknown], len(r.history.deliveries), underFaults)
	for _, text := range slices.Sorted(maps.Keys(r.errors)) {
		r.t.Logf("%d times %s", r.errors[text], text)
	}
	if outcomes[confirmed] == 0 {
		r.t.Fatal("no put was confirmed, so the run shows nothing")
	}
	if r.shape.audit {
		r.found = append(r.found, r.checkTrail()...)
	}
	return append(r.found, r.history.check()...)
}

func (r *run) savedBytes() (bytes int64) {
	for _, node := range nodeNames {
		for _, c := range r.status(node).Channels {
			bytes += c.SavedBytes
		}
	}
	return bytes / 2 // both ends count them
}

// violations runs a trial from start to end.
func violations(t *testing.T, tr trial) []violation {
	r := begin(t, tr)
	r.inflict()
	r.recover()
	if r.shape.replicas {
		r.examineGroup()
	}
	r.consumeHeld()
	return r.finish()
}
