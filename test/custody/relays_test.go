package custody

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/test/rig"
)

func TestDestroyedRelayLosesNothing(t *testing.T) {
	network, hq, region, shop := startChain(t)
	hq.Stop()
	lines := rig.Numbered("sale", 5000)
	shop.PutLines("sales@hq", lines)
	c := shop.Dial()
	_, err := c.Commit(t.Context(), client.Transaction{Puts: []client.Message{{Queue: "sales@hq", Body: []byte("in a transaction")}}})
	rig.Must(t, err)
	id, err := c.Prepare(t.Context(), client.Message{Queue: "sales@hq", Body: []byte("in two phases"), Producer: "till"})
	rig.Must(t, err)
	rig.Must(t, c.Decide(t.Context(), id, client.Commit))
	shop.PutLines("sales@hq", []string{"first member", "second member"}, "--group")
	lines = append(lines, "in a transaction", "in two phases", "first member", "second member")
	hash := rig.RandomFile(t, network.Path("sales.csv"), 2<<20)
	rig.Must(t, os.Rename(network.Path("sales.csv"), network.Path("out", "sales.csv")))
	region.AwaitDepth("sales@hq", len(lines))
	region.AwaitDepth("files@hq", 1)
	awaitCopies(t, shop, "sales@hq", int64(len(lines)), int64(len(lines)))
	awaitCopies(t, shop, "files@hq", 1, 1)

	rig.Restart(shop)
	destroy(t, region)
	hq.Start()
	rig.AwaitFile(t, network.Path("in", "sales.csv"), hash)
	rig.Drain(t, hq, "sales", lines)
	awaitCopies(t, shop, "sales@hq", 0, 0)
	rig.AwaitEmptySpool(t, shop)
	await(t, shop.Log, fmt.Sprintf("sent %d again, which sales@hq", len(lines)-1))
	if got := problems(shop); got != "[]" {
		t.Fatalf("nothing can be lost, and the shop reports %s", got)
	}
}

func TestBacklogAtARelayIsNotSentAgain(t *testing.T) {
	_, hq, region, shop := startChain(t)
	lines := rig.Numbered("sale", 300)
	shop.PutLines("capped@hq", lines)
	region.AwaitDepth("capped@hq", 290)
	hq.Kill()
	rig.Restart(shop, region) // each start makes the shop probe at once
	hq.Start()
	rig.SameLines(t, hq.Run("get", "capped", "-n", "300", "--wait", "40s").Lines(), lines)
	awaitCopies(t, shop, "capped@hq", 0, 0)
	hq.AwaitDepth("capped", 0)
	neverResent(t, shop)
}

func TestWhatEndsOnTheWayIsSettled(t *testing.T) {
	network, hq, region, shop := startChain(t)
	hq.Stop()
	shop.Run("put", "sales@hq", "purged", "--name", "purged")
	shop.Run("put", "sales@hq", "moved", "--name", "moved")
	shop.Run("put", "sales@hq", "arrives")
	_, err := shop.Dial().Put(t.Context(), client.Message{Queue: "sales@hq", Body: make([]byte, 2<<20), Name: "too large"})
	rig.Must(t, err)
	region.AwaitDepth("sales@hq", 4)
	shop.Run("put", "sales@hq", "expires", "--ttl", "2s", "--receipt", "receipts")
	rig.Mentions(t, shop.Run("get", "receipts", "--wait", "40s").Out, `"expired"`)
	region.Run("queue", "purge", "sales@hq", "--name", "purged")
	region.Run("queue", "move", "sales@hq", "plain@hq", "--name", "moved")
	awaitCopies(t, shop, "sales@hq", 2, 2)

	hq.Start()
	awaitCopies(t, shop, "sales@hq", 0, 0)
	rig.Drain(t, hq, "sales", []string{"arrives"})
	rig.Drain(t, hq, "plain", []string{"moved"})
	shop.AwaitDepth("sys.dead", 1)
	region.AwaitDepth("sys.dead", 0)
	shop.AwaitDepth("receipts", 0)
	neverResent(t, shop)

	// The dead letter's number is settled by now, so it must go under a new one.
	hq.Stop()
	network.Write(strings.Replace(chain, "max_message_size: 1MiB", "max_message_size: 4MiB", 1))
	hq.Start()
	shop.Run("queue", "redrive")
	hq.AwaitDepth("sales", 1)
}

func TestFollowWaitsForTheDestination(t *testing.T) {
	network, hq, region, shop := startChain(t)
	hq.Stop()
	follow := network.Command("put", "sales@hq", "followed", "--follow", "-s", shop.Client)
	rig.Must(t, follow.Start())
	ended := make(chan error, 1)
	go func() { ended <- follow.Wait() }()
	region.AwaitDepth("sales@hq", 1)
	awaitCopies(t, shop, "sales@hq", 1, 1)
	rig.Mentions(t, shop.Run("queue", "ls").Out, "1 unconfirmed")
	rig.Mentions(t, shop.Run("status").Out, "1 unconfirmed")
	rig.Refused(t, shop.Try(nil, "queue", "move", "sales@hq", "plain@hq"), 1, "1 stay in custody", "channel release hq")
	destroy(t, region)
	select {
	case err := <-ended:
		t.Fatalf("it ended before the message had arrived: %v", err)
	default:
	}
	hq.Start()
	rig.Must(t, <-ended)
	rig.SameLines(t, hq.Run("get", "sales", "--all").Lines(), []string{"followed"})
}

func TestResetWithoutCustodyStandsUntilDismissed(t *testing.T) {
	_, hq, region, shop := startChain(t)
	hq.Stop()
	shop.PutLines("plain@hq", rig.Numbered("sale", 7))
	shop.AwaitDepth("plain@hq", 0)
	destroy(t, region)
	hq.Start()
	await(t, func() string { return problems(shop) }, "at most 7 for plain@hq")
	shop.Stop()
	shop.Start()
	rig.Refused(t, shop.Try(nil, "status", "--check"), 1)
	rig.Mentions(t, problems(shop), "channel dismiss region")
	shop.Run("channel", "dismiss", "region")
	if got := problems(shop); strings.Contains(got, "wiped") {
		t.Fatalf("it still reports %s", got)
	}
	rig.Refused(t, shop.Try(nil, "channel", "dismiss", "region"), 1, "no report")
}

func TestResetCountsWhatLeftWithoutACopy(t *testing.T) {
	network, hq, region, shop := startChain(t)
	hq.Stop()
	shop.PutLines("plain@hq", rig.Numbered("before custody", 3))
	shop.PutLines("sales@hq", rig.Numbered("in custody", 5))
	shop.AwaitDepth("plain@hq", 0)
	awaitCopies(t, shop, "sales@hq", 5, 5)
	shop.Stop()
	network.Write(strings.NewReplacer("plain:", "plain: {custody: true}", "sales: {custody: true}", "sales:").Replace(chain))
	shop.Start()
	destroy(t, region)
	await(t, func() string { return problems(shop) }, "at most 3 for plain@hq.")

	// A second reset adds only what has left since the first.
	shop.PutLines("sales@hq", rig.Numbered("after custody", 2))
	shop.AwaitDepth("sales@hq", 0)
	destroy(t, region)
	await(t, func() string { return problems(shop) }, "at most 3 for plain@hq, 2 for sales@hq.")
}

func TestCopiesThatCanNoLongerBeConfirmedAreReported(t *testing.T) {
	network, hq, region, shop := startChain(t)
	hq.Stop()
	for _, to := range []string{"sales@hq", "capped@hq"} {
		shop.Run("put", to, "stranded")
		awaitCopies(t, shop, to, 1, 1)
	}
	region.Kill()
	network.Write(strings.NewReplacer("sales: {custody: true}", "", "max_messages: 10", "accept_from: region").Replace(chain))
	shop.Run("reload")
	rig.Must(t, os.RemoveAll(region.DataDir()))
	network.Start("hq", "region")
	rig.AwaitChannels(t, hq, region, shop)
	rig.Mentions(t, problems(shop), "sales@hq has not confirmed 1", "capped@hq has not confirmed 1", "channel release hq")
	rig.Mentions(t, shop.Run("channel", "release", "hq").Out, "released 2")
	shop.Run("queue", "move", "sys.dead", "plain@hq")
	rig.Drain(t, hq, "plain", []string{"stranded", "stranded"})
	await(t, func() string { return problems(shop) }, "[]")
}

const diamond = `network: acme
defaults: {queue: {custody: true}}
clusters: {work: {policy: failover, members: [jobs@d, jobs@c]}}
nodes:
  a: {client: $a}
  b: {listen: $B, client: $b}
  c: {listen: $C, client: $c, queues: {jobs: }}
  d: {listen: $D, client: $d, queues: {jobs: , sales: }}
channels:
  - {from: a, to: b, lines: [$PROXY]}
  - {from: b, to: d}
  - {from: a, to: c, cost: 2}
  - {from: c, to: d, cost: 2}
`

// startDiamond returns once a's messages for d go through b, and a knows that d has custody.
func startDiamond(t *testing.T) (link *rig.Proxy, a, b, c, d *rig.Node) {
	network, nodes := rig.StartAll(t, diamond, "a", "b", "c", "d")
	link = rig.NewProxy(t, network.Address("PROXY"), network.Address("B"))
	rig.AwaitChannels(t, nodes...)
	a, b, c, d = nodes[0], nodes[1], nodes[2], nodes[3]
	await(t, func() string { return a.Run("trace", "d", "--json").Out }, `"b"`)
	a.Run("put", "sales@d", "first", "--follow")
	rig.Drain(t, d, "sales", []string{"first"})
	return link, a, b, c, d
}

func TestMeshRoutesBoundMessagesRoundADeadNeighbour(t *testing.T) {
	link, a, b, _, d := startDiamond(t)
	link.DropBack.Store(true) // b passes messages on, and a never hears of it
	lines := rig.Numbered("sale", 2000)
	a.PutLines("sales@d", lines)
	b.Kill()
	a.AwaitDepth("sales@d", 0)
	awaitCopies(t, a, "sales@d", 0, 0)
	d.AwaitDepth("sales", len(lines))
	got := d.Run("get", "sales", "--all").Lines()
	rig.SameLines(t, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(lines)))
}

func TestReleaseHandsADeadMembersCopiesToTheOthers(t *testing.T) {
	_, a, b, c, d := startDiamond(t)
	b.Run("queue", "pause", "jobs@d")
	lines := rig.Numbered("job", 20)
	a.PutLines("work", lines)
	awaitCopies(t, a, "jobs@d", 20, 20)
	rig.Refused(t, a.Try(nil, "channel", "release", "d"), 1, "can be reached")
	d.Kill()
	await(t, func() string { return a.Try(nil, "channel", "release", "d").Out }, "released 20")
	rig.Drain(t, c, "jobs", lines)
	awaitCopies(t, a, "jobs@d", 0, 0)
}
