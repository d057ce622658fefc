package network

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

const workers = `network: acme
topology: mesh
nodes:
  a: {listen: $A, client: $a, queues: {jobs: }}
  b: {listen: $B, client: $b, queues: {jobs: }}
  c: {listen: $C, client: $c, queues: {jobs: , more: }}
clusters:
  work:
    members:
      - {queue: jobs@a, weight: 1}
      - {queue: jobs@b, weight: 2}
      - {queue: jobs@c, weight: 3}
`

// spilling has one way to each member. In a mesh, a node that has just started may be taken for a way to a dead one.
const spilling = `network: acme
topology: star
hub: a
nodes:
  a: {listen: $A, client: $a}
  b: {client: $b, queues: {few: {max_messages: 5}}}
  c: {client: $c, queues: {jobs: }}
clusters:
  spill: {policy: failover, members: [{queue: few@b}, {queue: jobs@c}]}
`

// awaitMembers waits for the state of each member. A channel's first dial counts as up though it may yet fail, so
// call awaitChannels first.
func awaitMembers(t *testing.T, n *rig.Node, states ...string) {
	t.Helper()
	rig.Until(t, func() error {
		members := rig.Ask(n, admin.ListClusters, admin.None{})
		if !slices.EqualFunc(members, states, func(m admin.Member, state string) bool { return m.State == state }) {
			return fmt.Errorf("%s sees %+v, want %v", n.Name, members, states)
		}
		return nil
	})
}

func TestClusterSharesFollowTheWeights(t *testing.T) {
	network, nodes := rig.StartAll(t, workers, "a", "b", "c")
	a, b, c := nodes[0], nodes[1], nodes[2]
	shares := func(from *rig.Node, total int, want ...int) {
		t.Helper()
		from.PutLines("work", rig.Numbered("job ", total), "-q")
		for i, share := range want {
			if share > 0 {
				nodes[i].AwaitDepth("jobs", share)
				nodes[i].Run("queue", "purge", "jobs")
			}
		}
	}
	rig.AwaitChannels(t, nodes...)
	for _, from := range nodes {
		awaitMembers(t, from, "up", "up", "up")
		shares(from, 6000, 1000, 2000, 3000)
	}
	b.Stop()
	awaitMembers(t, a, "up", "down", "up")
	shares(a, 400, 100, 0, 300)
	b.Start()
	rig.AwaitChannels(t, nodes...)
	awaitMembers(t, a, "up", "up", "up")
	shares(a, 600, 100, 200, 300)

	network.Write(workers + "      - {queue: more@c, weight: 4}\n")
	a.Run("reload")
	shares(a, 1000, 100, 200, 300)
	c.AwaitDepth("more", 400)
}

func TestClusterPassesOverFullAndDeadMembers(t *testing.T) {
	_, nodes := rig.StartAll(t, spilling, "a", "b", "c")
	a, b, c := nodes[0], nodes[1], nodes[2]
	rig.AwaitChannels(t, nodes...)
	awaitMembers(t, a, "up", "up")
	a.PutLines("spill", rig.Numbered("job ", 20))
	b.AwaitDepth("few", 5)
	c.AwaitDepth("jobs", 15)
	a.AwaitDepth("few@b", 0)

	// With no member up, messages wait for the first, and go to whichever comes back.
	b.Run("queue", "purge", "few")
	b.Stop()
	c.Stop()
	awaitMembers(t, a, "down", "down")
	a.PutLines("spill", rig.Numbered("waits ", 3))
	c.Start()
	c.AwaitDepth("jobs", 18)
	a.AwaitDepth("few@b", 0)
}

func TestClusterKeepsWhatJustFitsForItsMember(t *testing.T) {
	network, nodes := rig.StartAll(t, `network: acme
topology: tree
nodes:
  a: {listen: $A, client: $a, queues: {jobs: }}
  b: {parent: a, client: $b, queues: {few: {max_messages: 5}}}
defaults: {channel: {mode: on_demand}}
clusters:
  spill: {policy: failover, members: [{queue: few@b}, {queue: jobs@a}]}
`, "a")
	a := nodes[0]
	a.PutLines("spill", rig.Numbered("job ", 20))
	a.Run("channel", "release", "b") // returns after a round of rerouting
	if waiting := a.Depth("few@b"); waiting != 5 {
		t.Fatalf("%d messages wait for b, want 5", waiting)
	}
	network.Start("b")
	network.Node("b").AwaitDepth("few", 5)
	a.AwaitDepth("jobs", 15)
}

func TestClusterPassesOverAPausedMember(t *testing.T) {
	_, nodes := rig.StartAll(t, spilling, "a", "b", "c")
	a, b, c := nodes[0], nodes[1], nodes[2]
	rig.AwaitChannels(t, nodes...)
	a.Run("queue", "pause", "few@b")
	awaitMembers(t, a, "paused", "up")
	a.Run("put", "spill", "while paused")
	rig.Drain(t, c, "jobs", []string{"while paused"})
	a.Run("queue", "resume", "few@b")
	a.Run("put", "spill", "afterwards")
	rig.Drain(t, b, "few", []string{"afterwards"})
}

func TestMessageTooLargeForTheOtherMembersStaysAlone(t *testing.T) {
	network, nodes := rig.StartAll(t, strings.Replace(spilling, "{jobs: }", "{jobs: {max_bytes: 1KiB}}", 1), "a")
	a, large := nodes[0], strings.Repeat("x", 2000)
	awaitMembers(t, a, "down", "down")
	a.Run("put", "spill", "before", large, "behind")
	network.Start("c")
	rig.Drain(t, network.Node("c"), "jobs", []string{"before", "behind"})
	network.Start("b")
	rig.Drain(t, network.Node("b"), "few", []string{large})
}
