package faults

import (
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/replica/member"
	"github.com/postroad-mq/postroad/test/rig"
)

// replicated is the node that runs as replicas. It is the root of the tree, and gathers the audit trail.
const replicated = "a"

var replicaNames = []string{"x", "y", "z"}

// withReplicas runs the first node as three replicas.
func (s shape) withReplicas() shape {
	s.replicas = true
	return s
}

func peerProxyName(link int) string { return fmt.Sprint("peer_proxy_", link) }

// replicaEntries returns the entries under `replicas` in a site's file. Each replica is found at the proxy that leads
// there from this site.
func (s shape) replicaEntries(site int) (text string) {
	for i, name := range s.sitesOf(replicated) {
		address, advertise := "peer_"+name, "listen_"+name
		if link := slices.Index(peerLinks, [2]int{slices.Index(replicaSites, site), i}); link >= 0 {
			address = peerProxyName(link)
		}
		if link := slices.Index(s.links, [2]string{s.siteNames()[site], replicated}); link >= 0 {
			advertise = proxyName(link, name)
		}
		text += fmt.Sprintf("      %s: {address: $%s, advertise: $%s, client: $%s, listen: $listen_%[4]s, http: $http_%[4]s, stomp: $stomp_%[4]s}\n",
			replicaNames[i], address, advertise, name)
	}
	return text
}

// skipUnlessAsked keeps a test out of the default run, which has to be short.
func skipUnlessAsked(t *testing.T) {
	asked := false
	flag.Visit(func(f *flag.Flag) { asked = asked || f.Name == "faults" })
	if !asked {
		t.Skip("runs with -faults")
	}
}

func TestFaultsOfReplicas(t *testing.T) {
	t.Parallel()
	skipUnlessAsked(t)
	harms := slices.Concat(everyHarm, harmsToReplicas)
	for _, s := range []shape{tree, mesh} {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			mustHold(t, violations(t, trial{
				shape: s.withAudit().withReplicas(), seed: *seed, harms: harms, faults: (*faults + 1) / 2, duration: *duration, pace: 100 * time.Millisecond,
			}))
		})
	}
}

// Over half of these faults are to replicas, and a sixth destroy the relay or restore a destination.
func TestFaultsWithEverything(t *testing.T) {
	t.Parallel()
	harms := slices.Concat(harmsInCustody, harmsInCustody, harmsToReplicas)
	for _, s := range []shape{tree, mesh} {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			if s.name != tree.name {
				skipUnlessAsked(t)
			}
			mustHold(t, violations(t, trial{
				shape: s.withCustody().withAudit().withReplicas(), seed: *seed, harms: harms, faults: (*faults + 1) / 2, duration: *duration,
				pace: 100 * time.Millisecond,
			}))
		})
	}
}

// A group is the replicas of a run, and what faults have done to them.
type group struct {
	sites   []*site
	nodes   rig.Group
	proxies []*rig.Proxy // of the peerLinks

	peerFaults []fault // that are under way
	cutOff     *site
	// weak is the replica whose data was last harmed, as the member weakID. It stays so until it is another member.
	weak       *site
	weakID     uint64
	snapshotOf *site
	faults     int
}

func (r *run) foundGroup() {
	g := &r.group
	for _, i := range replicaSites {
		g.sites, g.nodes = append(g.sites, r.sites[i]), append(g.nodes, r.sites[i].Node)
	}
	for i, link := range peerLinks {
		g.proxies = append(g.proxies, r.newProxy(peerProxyName(i), "peer_"+r.shape.sitesOf(replicated)[link[1]]))
	}
	g.nodes.Found()
}

func (s *site) memberPath() string { return filepath.Join(s.data, "member") }

// state returns what a replica has stored about itself. It is empty if that is missing or damaged.
func (s *site) state() member.State {
	file, err := member.Open(s.memberPath())
	if err != nil {
		return member.State{}
	}
	return file.State()
}

// leader returns the replica that has stood for the latest term. It asks none of them, so it does not wait.
func (g *group) leader() *site {
	leader, term := g.sites[0], uint64(0)
	for _, s := range g.sites {
		if state := s.state(); state.Vote == state.ID && state.Term > term {
			leader, term = s, state.Term
		}
	}
	return leader
}

func (g *group) isWeak(s *site) bool {
	if s != g.weak {
		return false
	}
	id := s.state().ID
	return id == 0 || id == g.weakID
}

// canLose reports whether the other replicas are voters with sound data, so that the group must outlive one's.
func (g *group) canLose(victim *site) bool {
	var roster member.Roster
	for _, s := range g.sites {
		if known := s.state().Roster; known.Index > roster.Index {
			roster = known
		}
	}
	return !slices.ContainsFunc(g.sites, func(s *site) bool {
		m, _ := roster.Named(s.Replica)
		return s != victim && (g.isWeak(s) || !m.Voter || m.ID != s.state().ID)
	})
}

// awaitCopies waits for as long as a learner's copy advances. After a long run, that may outlast one wait.
func (r *run) awaitCopies() {
	progress := func() (cursors string) {
		for _, s := range r.group.sites {
			cursors += fmt.Sprint(s.state().Copying)
		}
		return cursors
	}
	for whole := false; !whole; {
		before := progress()
		rig.Until(r.t, func() error {
			rows, err := r.group.nodes.List()
			whole = err == nil && !slices.ContainsFunc(rows, func(row admin.Replica) bool { return !row.Counts() })
			if whole || progress() != before {
				return nil
			}
			return errors.Join(err, fmt.Errorf("the copy stays at %q, and the replicas are %+v", before, rows))
		})
	}
}

// examineGroup compares the replicas once all count again, while the held queues are still full. The rest of the run
// is served by the replica whose data was last harmed.
func (r *run) examineGroup() {
	g := &r.group
	r.awaitCopies()
	g.nodes.AwaitWhole()
	for _, s := range g.sites {
		s.signal(syscall.SIGKILL)
	}
	for _, s := range g.sites {
		s.Kill()
	}
	r.compareReplicas()
	for _, s := range g.sites {
		r.restart(s)
	}
	r.recover()
	g.nodes.AwaitWhole()
	if g.weak != nil {
		g.nodes.HandOver(g.weak.Node)
	}
}

func (r *run) logGroup() {
	var logs string
	for _, s := range r.group.sites {
		logs += s.Log()
	}
	r.t.Logf("%d faults were to replicas: %d leaders ran the node, %d replicas were added, and %d values and bodies were mended",
		r.group.faults, strings.Count(logs, "msg=leading"), strings.Count(logs, "a replica has caught up"), strings.Count(logs, "has been mended"))
}
