package messages

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

// fileSize is small enough for every run. POSTROAD_FULL_SIZE=1 runs these tests with 1 GiB.
func fileSize() int64 {
	if os.Getenv("POSTROAD_FULL_SIZE") != "" {
		return 1 << 30
	}
	return 64 << 20
}

func TestFileResumesAfterAnInterruption(t *testing.T) {
	t.Parallel()
	for _, victim := range []string{"hq", "shop", "the link"} {
		t.Run(victim, func(t *testing.T) {
			network, hq, shop := rig.TwoNodes(t, rig.BehindProxy)
			link, size := rig.ProxyToHub(network), fileSize()
			hash := rig.RandomFile(t, network.Path("big"), size)
			link.CutAfter.Store(size * 6 / 10)
			network.Start("hq", "shop")
			shop.Run("put", "files@hq", "--file", "big")
			rig.AwaitForwarded(t, link, link.CutAfter.Load())
			rig.AwaitReceived(t, hq, size/2)
			if victim == "the link" {
				shop.AwaitChannel("hq", "down")
			} else {
				hq.AwaitChannel("shop", "down")
				checkMemory(t, hq, shop)
				network.Node(victim).Kill()
				network.Start(victim)
			}
			link.Cut(false)
			rig.AwaitForwarded(t, link, size)
			rig.AwaitFile(t, network.Path("in", "big"), hash)

			// QUIC's headers take 4% or so of what the proxy passes.
			if passed := link.Forwarded.Load(); passed > size*110/100 {
				t.Errorf("%d bytes crossed the link for a file of %d", passed, size)
			}
			checkMemory(t, hq, shop)
			shop.AwaitDepth("files@hq", 0)
			rig.AwaitEmptySpool(t, hq)
			rig.AwaitEmptySpool(t, shop)
		})
	}
}

func checkMemory(t *testing.T, nodes ...*rig.Node) {
	t.Helper()
	for _, n := range nodes {
		if peak := n.PeakResident(); peak > 200<<20 {
			t.Errorf("%s had %d MiB resident", n.Name, peak>>20)
		}
	}
}

func TestKillJustAfterAFileLands(t *testing.T) {
	t.Parallel()
	for _, victim := range []string{"hq", "shop"} {
		t.Run(victim, func(t *testing.T) {
			network, hq, shop := rig.TwoNodes(t, rig.BehindProxy)
			link := rig.DistantProxyToHub(network)
			network.Start("hq", "shop")
			first, second := rig.RandomFile(t, network.Path("first"), 100), rig.RandomFile(t, network.Path("second"), 2000)
			shop.Run("put", "files@hq", "--file", "first")
			rig.AwaitFile(t, network.Path("in", "first"), first)
			shop.AwaitDepth("files@hq", 0)

			// The put must be sent before shop gives up on the silent link.
			producer := shop.Dial()
			link.DropBack.Store(true)
			_, err := producer.Put(t.Context(), rig.FileMessage("files@hq", network.Path("second"), "second"))
			rig.Must(t, err)
			rig.AwaitFile(t, network.Path("in", "second"), second)
			network.Node(victim).Kill()
			link.Delay.Store(0)
			link.Cut(false)
			network.Start(victim)
			shop.AwaitDepth("files@hq", 0)
			hq.AwaitDepth("files", 0)
			if landed, _ := os.ReadDir(network.Path("in")); len(landed) != 2 {
				t.Fatalf("the inbox has %v", landed)
			}
		})
	}
}

func TestAwkwardFilesFailAlone(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.TwoSites)
	network.Start("hq", "shop")
	hashes := map[string]string{}
	for _, name := range []string{strings.Repeat("a", 255), strings.Repeat("文", 85), "empty", "last"} {
		hashes[name] = rig.RandomFile(t, network.Path(name), int64(len(name)%5*100_000))
	}
	if r := shop.Try(nil, "put", "fils@hq", "--file", "last"); r.Code != 1 || !strings.Contains(r.Err, `"files`) {
		t.Fatalf("a put to a misspelt queue gave %+v", r)
	}
	_, err := shop.Dial().Put(t.Context(), rig.FileMessage("files@hq", network.Path("last"), strings.Repeat("b", 300)))
	rig.Must(t, err)
	for name := range hashes {
		shop.Run("put", "files@hq", "--file", name)
	}
	for name, hash := range hashes {
		rig.AwaitFile(t, network.Path("in", name), hash)
	}
	hq.AwaitDepth("sys.dead", 1)
}

func TestAbandonedTransfersFreeBothEnds(t *testing.T) {
	t.Parallel()
	for _, end := range []string{"cancelled", "expired"} {
		t.Run(end, func(t *testing.T) {
			network, hq, shop := rig.TwoNodes(t, rig.TwoSites+"defaults: {channel: {bandwidth: 1Mbit}}\n")
			network.Start("hq", "shop")
			shop.AwaitChannel("hq", "up")
			rig.RandomFile(t, network.Path("big"), 32<<20)
			ttl := map[string]string{"cancelled": "1h", "expired": "8s"}[end]
			id := shop.Run("put", "files@hq", "--file", "big", "--ttl", ttl).Lines()[0]
			rig.Until(t, func() error {
				if transfers := rig.Ask(hq, admin.ListTransfers, admin.None{}); len(transfers) != 1 {
					return fmt.Errorf("hq has the transfers %v", transfers)
				}
				return nil
			})
			if end == "cancelled" {
				rig.Mentions(t, shop.Run("transfer", "ls").Out, id, "big")
				shop.Run("transfer", "cancel", id)
			}
			rig.AwaitEmptySpool(t, shop)
			rig.AwaitEmptySpool(t, hq)
			shop.Run("put", "orders", "the flow goes on")
			rig.Drain(t, hq, "orders", []string{"the flow goes on"})
		})
	}
}

func TestUrgentMessageOvertakesAFileOnASlowLine(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.TwoSites+"defaults: {channel: {bandwidth: 64kbit}}\n")
	network.Start("hq", "shop")
	rig.RandomFile(t, network.Path("big"), 8<<20) // a quarter of an hour's worth
	shop.Run("put", "orders", "--file", "big")
	rig.AwaitReceived(t, hq, 24<<10)
	shop.Run("put", "orders", "urgent", "--priority", "9")
	rig.Drain(t, hq, "orders", []string{"urgent"})
	rig.ConnectedOnce(t, shop)
}

func TestDefaultsWorkOnPathsThatDropUDP(t *testing.T) {
	t.Parallel()
	for transport, maxPacket := range map[string]int64{"quic": 1232, "tcp": 1} {
		t.Run(transport, func(t *testing.T) {
			network, _, shop := rig.TwoNodes(t, rig.BehindProxy)
			rig.ProxyToHub(network).MaxPacket.Store(maxPacket)
			if transport == "tcp" {
				rig.ForwardTCP(t, network.Address("PROXY"), network.Address("LISTEN"))
			}
			network.Start("hq", "shop")
			hash := rig.RandomFile(t, network.Path("big"), 4<<20)
			shop.Run("put", "files@hq", "--file", "big")
			rig.AwaitFile(t, network.Path("in", "big"), hash)
			if got := shop.Channel("hq").Transport; got != transport {
				t.Fatalf("the channel runs over %s", got)
			}
		})
	}
}

func TestBytesOnTheWire(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.BehindProxy)
	link := rig.ProxyToHub(network)
	network.Start("hq", "shop")
	shop.AwaitChannel("hq", "up")

	lines, size := make([]string, 20_000), 0
	for i := range lines {
		lines[i] = fmt.Sprintf(`{"order":%d,"customer":"C%06d","sku":"SKU-%05d","quantity":%d,"price":%d.%02d,"currency":"EUR",`+
			`"store":"shop-%03d","status":"confirmed","placed_at":"2026-03-%02dT%02d:%02d:%02dZ","note":"leave at the door"}`,
			1_000_000+i, i*7919%999_983, i*104_729%99_991, i%9+1, i*31%500, i*17%100, i%400, i%28+1, i%24, i*7%60, i*13%60)
		size += len(lines[i])
	}
	before := link.Forwarded.Load()
	shop.PutLines("orders", lines)
	hq.AwaitDepth("orders", len(lines))
	if passed := link.Forwarded.Load() - before; passed > int64(size)/3 {
		t.Errorf("%d bytes of JSON took %d on the wire", size, passed)
	}

	const random = 16 << 20
	hash := rig.RandomFile(t, network.Path("random"), random)
	before = link.Forwarded.Load()
	shop.Run("put", "files@hq", "--file", "random")
	rig.AwaitForwarded(t, link, before+random)
	rig.AwaitFile(t, network.Path("in", "random"), hash)
	if passed := link.Forwarded.Load() - before; passed > random*108/100 {
		t.Errorf("%d random bytes took %d on the wire", random, passed)
	}
}
