package replicas

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

const single = `network: acme
topology: tree
nodes:
  hq: {listen: $hq_a_listen, client: $hq, queues: {orders: {}, files: {}}}
  shop: {parent: hq, client: $shop, queues: {prices: {}}}
channels:
  - {from: shop, to: hq, lines: [$hq_a_listen, $hq_b_listen, $hq_c_listen]}
`

// The node is killed, so that its journal is converted too. Its neighbour and client stay on the earlier release.
func TestTheEarlierReleaseIsConvertedAndServed(t *testing.T) {
	t.Parallel()
	earlier := rig.EarlierRelease(t)
	n := rig.New(t, usual)
	n.WriteAs("single.yaml", single)
	old, shop := n.Node("hq"), n.Node("shop")
	old.Binary, old.File, shop.Binary, shop.File = earlier, "single.yaml", earlier, "single.yaml"
	n.Start("hq", "shop")
	stored := append(numbered("old-", 300), large(1))
	put(t, old.Dial(), "orders", stored...)
	shop.Run("put", "files@hq", "one")
	old.AwaitDepth("files", 1)
	mustFail(t, n.Try(nil, "replica", "init", "--node", "hq", "--replica", "a"), "already running")
	old.Kill()
	mustFail(t, n.Try(nil, "run", "--node", "hq", "--replica", "a"), "as a single node")

	hq := n.Group("hq", abc...)
	hq.Found()
	mustFail(t, n.Try(nil, "run", "-c", "single.yaml", "--node", "hq"), "belongs to replica a")
	mustFail(t, n.Try(nil, "replica", "init", "--node", "hq", "--replica", "b"), "already belongs to a group")

	hq.HandOver(hq[0])
	putter := n.Command("put", "orders", "--lines", "-s", hq.Clients())
	putter.Path = earlier
	stdin, err := putter.StdinPipe()
	rig.Must(t, err)
	rig.Must(t, putter.Start())
	lines := numbered("new-", 400)
	write := func(lines []string) {
		_, err := fmt.Fprintln(stdin, strings.Join(lines, "\n"))
		rig.Must(t, err)
	}
	write(lines[:100])
	awaitDepth(t, hq[1], "orders", len(stored)+100)
	write(lines[100:200])
	hq[0].Kill()
	write(lines[200:])
	rig.Must(t, stdin.Close())
	rig.Must(t, putter.Wait())

	shop.Run("put", "files@hq", "two")
	awaitDepth(t, hq[1], "files", 2)
	hq[1].Run("put", "prices@shop", "price")
	shop.AwaitDepth("prices", 1)
	mustHold(t, hq.Dial(), "orders", slices.Concat(stored, lines)...)
	mustHold(t, hq.Dial(), "files", "one", "two")
	mustNotLog(t, "peer_reset", append(hq, shop)...)
}

func TestAMachineIsReplacedUnderLoad(t *testing.T) {
	t.Parallel()
	n, hq := start(t, usual)
	n.Start("shop")
	c := hq.Dial()
	sent := append(numbered(strings.Repeat("x", 1000), 6000), large(1), large(2))
	put(t, c, "orders", sent...)
	lost := hq.Without(hq.Leader())[0]
	lost.Kill()
	rig.Must(t, os.RemoveAll(lost.DataDir()))
	awaitProblem(t, hq.Without(lost)[0], "Replica "+lost.Replica+" cannot be reached")

	n.Write(strings.Replace(usual, "$hq_"+lost.Replica+"_peer", "$new_machine", 1))
	hq.Without(lost)[0].Run("reload")
	lost.Start()
	rig.Until(t, func() error {
		more := numbered(fmt.Sprint("meanwhile-", len(sent), "-"), 20)
		put(t, c, "orders", more...)
		sent = append(sent, more...)
		if rows, err := hq.List(); err != nil || !rows[slices.Index(hq, lost)].Counts() {
			return fmt.Errorf("%+v, %w", rows, err)
		}
		return nil
	})
	hq.HandOver(lost)
	n.Node("shop").Run("reload")
	awaitProblem(t, lost, "Nothing needs attention")
	mustHold(t, c, "orders", sent...)
}

func TestARollingUpgradeKeepsServing(t *testing.T) {
	t.Parallel()
	_, hq := start(t, usual)
	c, leader := hq.Dial(), hq.Leader()
	var sent []string
	for _, r := range append(hq.Without(leader), leader) {
		r.Stop()
		more := numbered(r.Replica, 50)
		put(t, c, "orders", more...)
		sent = append(sent, more...)
		r.Start()
		hq.AwaitLevel()
	}
	mustHold(t, c, "orders", sent...)
	mustFail(t, leader.Try(nil, "replica", "handover", "z"), `no replica "z"`)
	mustNotLog(t, "erases its data", hq...)
}

func TestOneReplicaIsRecoveredAfterAMajorityIsLost(t *testing.T) {
	t.Parallel()
	n, hq := start(t, usual)
	sent := append(numbered("kept-", 100), large(1))
	put(t, hq.Dial(), "orders", sent...)
	survivor := hq.Without(hq.AwaitLevel())[0]
	recover := []string{"replica", "recover", "--node", "hq", "--replica", survivor.Replica}
	survivor.Kill()
	mustFail(t, n.Try(nil, recover...), "is running")
	wiped, stale := hq.Without(survivor)[0], hq.Without(survivor)[1]
	wiped.Kill()
	rig.Until(t, func() error {
		// The address of a stopped replica spares it the wait for a leader.
		if r := n.Try(nil, "doctor", "--node", "hq", "-s", wiped.Client); r.Code != 1 || !strings.Contains(r.Out, "recover "+stale.Replica) {
			return fmt.Errorf("doctor does not miss the leader: %+v", r)
		}
		return nil
	})
	stale.Kill()
	rig.Must(t, os.RemoveAll(wiped.DataDir()))

	n.Run(recover...)
	for _, r := range hq {
		r.Start()
	}
	awaitProblem(t, survivor, "orders is paused")
	awaitProblem(t, survivor, "Replica "+stale.Replica+" belongs to another group")
	stale.AwaitLog("has replaced its group")
	stale.Kill()
	rig.Must(t, os.RemoveAll(stale.DataDir()))
	stale.Start()
	hq.AwaitWhole()
	hq.HandOver(wiped)
	awaitProblem(t, wiped, "orders is paused")
	wiped.Run("queue", "resume", "orders")
	mustHold(t, hq.Dial(), "orders", sent...)
}

func TestABackupRestoresAsASingleNode(t *testing.T) {
	t.Parallel()
	n, hq := start(t, usual)
	put(t, hq.Dial(), "orders", "small", large(1))
	hq.Without(hq.Leader())[0].Run("backup", "hq.backup")
	n.WriteAs("single.yaml", "data: restored\n"+single)
	n.Run("restore", "-c", "single.yaml", "--node", "hq", "hq.backup")
	for _, r := range hq {
		r.Kill()
	}
	restored := n.Node("hq")
	restored.File = "single.yaml"
	restored.Start()
	restored.Run("queue", "resume", "orders")
	mustHold(t, restored.Dial(), "orders", "small", large(1))
}

func TestAGroupGrowsToFiveAndOutlivesTwo(t *testing.T) {
	t.Parallel()
	n, hq := start(t, usual)
	put(t, hq.Dial(), "orders", "first", large(1))
	five := []string{"a", "b", "c", "d", "e"}
	n.Write(file(rig.ReplicasOf("hq", five, "listen", "http", "stomp"), ""))
	hq[0].Run("reload")
	hq = n.Group("hq", five...)
	hq[3].Start()
	hq[4].Start()
	for range 2 {
		leader := hq.AwaitLevel()
		leader.Kill()
		hq = hq.Without(leader)
	}
	mustHold(t, hq.Dial(), "orders", "first", large(1))
}

// A machine that is set up after a push has a later file than the others. That is no edit.
func TestAFailoverKeepsThePushedFile(t *testing.T) {
	t.Parallel()
	managed := func(more string) string {
		return "managed_from: hq\n" + file(rig.ReplicasOf("hq", abc, "listen"), more)
	}
	n, hq := start(t, managed(""))
	n.WriteAs("pushed.yaml", managed(", first: {}, second: {}"))
	hq[0].Run("config", "push", "-c", "pushed.yaml", "--yes")
	rig.Until(t, func() error {
		if r := hq[0].Try(nil, "config", "status", "--json"); !strings.Contains(r.Out, "current") {
			return fmt.Errorf("the push has not been applied: %+v", r)
		}
		return nil
	})
	first := hq.Leader()
	later := hq.Without(first)[0]
	later.Kill()
	n.WriteAs("later.yaml", managed(", first: {}"))
	later.File = "later.yaml"
	later.Start()
	for _, leader := range []*rig.Node{later, first} {
		hq.HandOver(leader)
		leader.Run("put", "second", leader.Replica)
	}

	n.Write(managed(", edited: {}"))
	first.Run("reload")
	first.Run("put", "edited", "a reload still takes an edit")
}
