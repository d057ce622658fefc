package custody

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

func TestKeepRefillsARestoredDestination(t *testing.T) {
	network, hq, _, shop := startChain(t)
	before, after := rig.Numbered("before", 50), rig.Numbered("after", 70)
	shop.PutLines("kept@hq", before)
	awaitCopies(t, shop, "kept@hq", 50, 0)
	hq.Stop()
	rig.CopyDir(t, hq.DataDir(), network.Path("backup"))
	hq.Start()
	shop.PutLines("kept@hq", after)
	awaitCopies(t, shop, "kept@hq", 120, 0)
	rig.Restart(shop)

	hq.Kill()
	rig.CopyDir(t, network.Path("backup"), hq.DataDir())
	hq.Start()
	await(t, shop.Log, "sent 70 again, which kept@hq")
	rig.Drain(t, hq, "kept", slices.Concat(before, after))

	destroy(t, hq)
	await(t, shop.Log, "sent 120 again, which kept@hq")
	rig.Drain(t, hq, "kept", slices.Concat(before, after))
	awaitCopies(t, shop, "kept@hq", 120, 0)
}

func TestKeptCopiesGiveWayAndUnconfirmedOnesDoNot(t *testing.T) {
	_, nodes := rig.StartAll(t, strings.Replace(chain, "nodes:", "units: {default: {max_bytes: 8MiB}}\nnodes:", 1), "hq", "region", "shop")
	hq, shop := nodes[0], nodes[2]
	round := slices.Repeat([]string{strings.Repeat("x", 10_000)}, 50)
	for range 20 { // 10 MB in all
		shop.PutLines("kept@hq", round, "--follow")
		rig.Drain(t, hq, "kept", round)
	}
	shop.Run("queue", "purge", "kept@hq")
	awaitCopies(t, shop, "kept@hq", 0, 0)

	hq.Stop()
	var refused rig.Result
	for i := 0; i < 20 && refused.Code == 0; i++ {
		refused = shop.Try(strings.NewReader(strings.Join(round, "\n")), "put", "sales@hq", "--lines")
	}
	rig.Mentions(t, refused.Err, "no room")
	shop.Run("put", "receipts", "other queues still have room")
}

// withoutCustody is the file of a node of the earlier release, which knows none of the new keys.
var withoutCustody = regexp.MustCompile(`custody: (true|\{keep: 1h\}),? ?`).ReplaceAllString(chain, "")

func startWithEarlier(t *testing.T, name string) (hq, region, shop *rig.Node) {
	t.Parallel()
	network := rig.New(t, chain)
	network.WriteAs("earlier.yaml", withoutCustody)
	network.Node(name).Binary, network.Node(name).File = rig.EarlierRelease(t), "earlier.yaml"
	network.Start("hq", "region", "shop")
	return network.Node("hq"), network.Node("region"), network.Node("shop")
}

func TestRelayOfTheEarlierRelease(t *testing.T) {
	hq, region, shop := startWithEarlier(t, "region")
	shop.Run("put", "sales@hq", "first", "--follow")
	region.Run("channel", "pause", "hq")
	lines := rig.Numbered("sale", 100)
	shop.PutLines("sales@hq", lines)
	awaitCopies(t, shop, "sales@hq", 100, 100)
	destroy(t, region)
	rig.Drain(t, hq, "sales", append([]string{"first"}, lines...))
	awaitCopies(t, shop, "sales@hq", 0, 0)

	// It is upgraded while it holds messages and probes.
	region.Run("queue", "pause", "sales@hq")
	shop.PutLines("sales@hq", lines)
	rig.Until(t, func() error {
		if region.Depth("sales@hq") <= 100 {
			return errors.New("the relay holds no probe, which it would count")
		}
		return nil
	})
	region.Stop()
	region.Binary, region.File = "", "network.yaml"
	region.Start()
	region.Run("queue", "resume", "sales@hq")
	rig.Drain(t, hq, "sales", lines)
	region.AwaitDepth("sales@hq", 0)
	if strings.Contains(region.Log(), "event=damage") {
		t.Fatal("the upgraded relay reports damage")
	}
}

func TestDestinationOfTheEarlierRelease(t *testing.T) {
	hq, region, shop := startWithEarlier(t, "hq")
	lines := rig.Numbered("sale", 100)
	shop.PutLines("sales@hq", lines)
	await(t, func() string { return problems(shop) }, "hq runs a release without custody")
	shop.PutLines("sales@hq", lines)
	hq.AwaitDepth("sales", 200)
	awaitCopies(t, shop, "sales@hq", 0, 0)

	hq.Stop()
	hq.Binary, hq.File = "", "network.yaml"
	hq.Start()
	await(t, func() string { return problems(shop) }, "[]")
	region.Run("queue", "pause", "sales@hq")
	shop.PutLines("sales@hq", lines)
	awaitCopies(t, shop, "sales@hq", 100, 100)
	destroy(t, region)
	rig.Drain(t, hq, "sales", slices.Repeat(lines, 3))
}
