package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/test/rig"
)

var scripted = flag.Bool("scripts", false, "run TestScriptedFaultsOfReplicas")

// A script is faults in an order that a random schedule seldom finds. Replica x leads when it begins.
type script struct {
	name    string
	streams []stream
	run     func(r *run, x, y, z *site)
}

var intoBacklog = []stream{{plain, "a", "held@a", 4, 1}, {file, "a", "held@a", 4, 2}, {plain, "c", "held@a", 4, 2}, {file, "c", "inbox@a", 4, 4}}

func (s script) trial() trial {
	shape := tree.withReplicas()
	shape.workload = workload{streams: s.streams, live: []string{"live@a"}, held: []string{"held@a", "brief@a"}, inboxes: []string{"inbox@a"}}
	return trial{shape: shape, seed: *seed, harms: harmsToReplicas, pace: 30 * time.Millisecond, script: func(r *run) {
		g := &r.group
		g.nodes.HandOver(g.nodes[0])
		s.run(r, g.sites[0], g.sites[1], g.sites[2])
	}}
}

// during has a fault last while meanwhile runs.
func (r *run) during(f fault, meanwhile func()) {
	r.take(step{fault: f, begins: true})
	meanwhile()
	r.take(step{fault: f})
}

func (r *run) to(s *site, h harm) fault { return fault{harm: h, target: slices.Index(r.sites, s)} }

// awaitPuts waits until the replicas have confirmed so many more puts.
func (r *run) awaitPuts(more int) {
	count := func() int {
		r.history.mu.Lock()
		defer r.history.mu.Unlock()
		return len(slices.DeleteFunc(slices.Clone(r.history.puts), func(p put) bool {
			return p.outcome != confirmed || strings.Split(p.stream, "-")[1] != replicated
		}))
	}
	want := count() + more
	for got := count(); got < want; got = count() { // a busy machine may take long, but must not stand still
		rig.Until(r.t, func() error {
			if count() == got {
				return fmt.Errorf("%d of %d puts are confirmed", got, want)
			}
			return nil
		})
	}
}

var followersStall = script{"the followers' disks stall, and only they come back", intoBacklog, func(r *run, x, y, z *site) {
	r.awaitPuts(50)
	mendY, mendZ := y.disks[0].Stall(), z.disks[0].Stall()
	time.Sleep(time.Second) // in which nothing may be confirmed
	x.Kill()
	y.signal(syscall.SIGKILL)
	z.signal(syscall.SIGKILL)
	mendY()
	mendZ()
	for _, s := range []*site{y, z} {
		s.disks[0].LosePower(s.Node)
		r.restart(s)
	}
	r.awaitPuts(50)
	r.restart(x)
}}

var followerIsAway = script{"a follower catches up on files", intoBacklog, func(r *run, _, _, z *site) {
	r.during(r.to(z, kill), func() { r.awaitPuts(200) })
	r.group.nodes.AwaitWhole()
	r.awaitPuts(50)
}}

var slowElection = script{"all start again, and the new leader's first entry is slow", intoBacklog, func(r *run, _, _, _ *site) {
	r.awaitPuts(200)
	for link := range peerLinks {
		slow := step{fault: fault{harm: slowPeers, target: link, strength: 0.75}}
		defer r.take(slow)
		slow.begins = true
		r.take(slow)
	}
	r.during(fault{harm: blackout}, func() {})
	r.awaitPuts(20)
}}

// Nothing else may be waiting for a commit, or the question would wait behind that.
var loneLeader = script{"a leader that is cut off is asked what it has", nil, func(r *run, x, _, _ *site) {
	c := x.Dial()
	p := r.expect(intoBacklog[0], 1)
	_, err := c.Put(r.ctx, client.Message{Queue: "held@a", Name: p.String(), Body: content(p.label, 0)})
	p.outcome = outcomeOf(err)
	r.history.addPut(p)
	r.awaitChannel(replicated, "b")
	r.awaitChannel(replicated, "c")
	time.Sleep(time.Second) // for lazy commits
	r.during(fault{harm: cutLeader}, func() {
		ctx, cancel := context.WithTimeout(r.ctx, 2*time.Second)
		defer cancel()
		if err := c.Decide(ctx, "prepared-elsewhere", client.Commit); errors.Is(err, client.ErrNotFound) {
			r.found = append(r.found, violation{unconfirmed, "replica x has said that no such put is prepared, which it cannot know"})
		}
	})
}}

var scripts = []script{
	followersStall, followerIsAway, slowElection, loneLeader,
	{"a former leader's entries are overwritten, and it leads again", intoBacklog, func(r *run, x, _, _ *site) {
		for range 2 {
			r.awaitPuts(20)
			r.during(fault{harm: cutLeader}, func() { r.group.nodes.Without(x.Node).Leader(); r.awaitPuts(20) })
			r.group.nodes.HandOver(x.Node)
		}
	}},
	{"a frozen leader wakes beside its successor", intoBacklog, func(r *run, _, _, _ *site) {
		for range 3 {
			r.awaitPuts(20)
			leader := r.group.leader()
			r.during(r.to(leader, freeze), func() { r.group.nodes.Without(leader.Node).Leader(); r.awaitPuts(20) })
		}
	}},
	{"a follower that cannot answer is shown as down", intoBacklog, func(r *run, _, _, _ *site) {
		r.during(fault{harm: oneWay, target: slices.Index(peerLinks, [2]int{2, 0})}, func() {
			rig.Until(r.t, func() error {
				if problems := fmt.Sprint(r.status(replicated).Problems); !strings.Contains(problems, "Replica z is running, but") {
					return errors.New(problems)
				}
				return nil
			})
		})
	}},
	{"the leader's disk stalls", intoBacklog, func(r *run, x, _, _ *site) {
		r.during(r.to(x, stallDisk), func() { r.group.nodes.Without(x.Node).Leader(); r.awaitPuts(20) })
	}},
	{"a follower loses its data, and then the leader is killed", intoBacklog, func(r *run, _, _, z *site) {
		r.during(r.to(z, snapshot), func() {})
		for _, h := range []harm{rollBack, wipe, clone} {
			r.group.nodes.AwaitWhole()
			r.group.nodes.HandOver(r.group.nodes[0])
			r.awaitPuts(50)
			r.during(r.to(z, h), func() { r.awaitPuts(5) })
			r.awaitStart(z)
			r.during(fault{harm: killLeader}, func() {})
		}
	}},
	{"a follower lacks bodies that are consumed, and only the leader comes back", []stream{{file, "a", "live@a", 4, 1}}, func(r *run, x, y, z *site) {
		r.during(r.to(z, kill), func() {
			r.awaitPuts(60)
			time.Sleep(time.Second) // in which the bodies are collected
			r.take(step{fault: r.to(y, kill), begins: true})
			r.during(r.to(x, kill), func() {})
		})
		r.awaitPuts(20)
		r.take(step{fault: r.to(y, kill)})
	}},
	{"each kind of file is damaged, and that replica elected", intoBacklog, func(r *run, x, _, z *site) {
		r.awaitPuts(100)
		for _, h := range []harm{flipBit, truncate} {
			for _, kind := range []string{"bodies/*", "store/*.vlog", "store/*.sst", "store/MANIFEST", "log/*.log", "z/member"} {
				r.group.nodes.HandOver(x.Node)
				r.awaitStart(z)
				z.Stop() // so that the store has everything
				for _, path := range r.filesByKind(z)[kind] {
					r.damage(path, h, rand.New(rand.NewPCG(r.seed, 0)))
				}
				r.done[h]++
				r.group.weak, r.group.weakID = z, z.state().ID
				r.restart(z)
				r.group.nodes.HandOver(z.Node)
				r.awaitPuts(5)
			}
		}
	}},
	{"damaged values and bodies are mended", intoBacklog, func(r *run, _, _, z *site) {
		r.awaitPuts(300)
		for range 2 { // the second start begins a new value log, so that the first is not checked as the store opens
			z.Stop()
			z.Start()
			r.group.nodes.AwaitLevel()
		}
		z.Stop()
		kinds, random := r.filesByKind(z), rand.New(rand.NewPCG(r.seed, 0))
		for _, path := range slices.Concat(kinds["bodies/*"], slices.Repeat(kinds["store/*.vlog"][:1], 10)) {
			r.damage(path, flipBit, random)
		}
		r.group.weak, r.group.weakID = z, z.state().ID
		r.restart(z)
		r.t.Cleanup(func() {
			rig.Mentions(r.t, z.Log(), "a damaged value has been mended", "a damaged body has been mended")
		})
	}},
	{"each end of a copy is killed", intoBacklog, func(r *run, _, _, z *site) {
		r.awaitPuts(800)
		r.during(r.to(z, wipe), func() {})
		for _, f := range []fault{r.to(z, powerLoss), {harm: killLeader}} {
			rig.Until(r.t, func() error {
				if z.state().ID == 0 {
					return errors.New("replica z has not joined")
				}
				return nil
			})
			r.during(f, func() {})
		}
	}},
	{"a replica whose clock has jumped is elected", []stream{{timed, "a", "brief@a", 4, 2}}, func(r *run, x, y, z *site) {
		r.during(r.to(z, kill), func() { // z falls behind, so that only y can be elected
			r.awaitPuts(50)
			r.take(step{fault: r.to(x, kill), begins: true})
			r.during(r.to(y, skewClock), func() {})
		})
		r.awaitPuts(20)
		r.take(step{fault: r.to(x, kill)})
	}},
}

func TestScriptedFaultsOfReplicas(t *testing.T) {
	if !*scripted {
		t.Skip("runs with -scripts")
	}
	for _, s := range scripts {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			mustHold(t, violations(t, s.trial()))
		})
	}
}
