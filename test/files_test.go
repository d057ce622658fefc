package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/rig"
)

// fileSize is small enough for every run. POSTROAD_FULL_SIZE=1 runs these tests with 1 GiB.
func fileSize() int64 {
	if os.Getenv("POSTROAD_FULL_SIZE") != "" {
		return 1 << 30
	}
	return 64 << 20
}

func awaitFile(t *testing.T, path, hash string) {
	t.Helper()
	rig.Until(t, func() error { _, err := os.Stat(path); return err })
	if got := hashFile(t, path); got != hash {
		t.Fatalf("%s has the hash %s, want %s", path, got, hash)
	}
}

func awaitEmptySpool(t *testing.T, n *rig.Node) {
	t.Helper()
	rig.Until(t, func() error {
		left, err := filepath.Glob(filepath.Join(n.DataDir(), "units", "*", "spool", "*", "*"))
		if len(left) > 0 {
			return fmt.Errorf("%s still has %v", n.Name, left)
		}
		return err
	})
}

// awaitReceived waits until a node has synced about so many bytes of a transfer that has stalled.
func awaitReceived(t *testing.T, n *rig.Node, bytes int64) {
	t.Helper()
	rig.Until(t, func() error {
		if got := n.Channel("shop").ReceivedBytes; got < bytes {
			return fmt.Errorf("%s has received %d of %d bytes", n.Name, got, bytes)
		}
		return nil
	})
}

func TestFileResumesAfterAnInterruption(t *testing.T) {
	t.Parallel()
	for _, victim := range []string{"hq", "shop", "the link"} {
		t.Run(victim, func(t *testing.T) {
			network, hq, shop := twoNodes(t, behindProxy)
			link, size := proxy(network), fileSize()
			hash := randomFile(t, network.Path("big"), size)
			link.CutAfter.Store(size * 6 / 10)
			network.Start("hq", "shop")
			shop.Run("put", "files@hq", "--file", "big")
			awaitForwarded(t, link, link.CutAfter.Load())
			awaitReceived(t, hq, size/2)
			if victim == "the link" {
				shop.AwaitChannel("hq", "down")
			} else {
				hq.AwaitChannel("shop", "down")
				checkMemory(t, hq, shop)
				network.Node(victim).Kill()
				network.Start(victim)
			}
			link.Cut(false)
			awaitForwarded(t, link, size)
			awaitFile(t, network.Path("in", "big"), hash)

			// QUIC's headers take 4% or so of what the proxy passes.
			if passed := link.Forwarded.Load(); passed > size*110/100 {
				t.Errorf("%d bytes crossed the link for a file of %d", passed, size)
			}
			checkMemory(t, hq, shop)
			shop.AwaitDepth("files@hq", 0)
			awaitEmptySpool(t, hq)
			awaitEmptySpool(t, shop)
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
			network, hq, shop := twoNodes(t, behindProxy)
			link := distantProxy(network)
			network.Start("hq", "shop")
			first, second := randomFile(t, network.Path("first"), 100), randomFile(t, network.Path("second"), 2000)
			shop.Run("put", "files@hq", "--file", "first")
			awaitFile(t, network.Path("in", "first"), first)
			shop.AwaitDepth("files@hq", 0)

			// The put must be sent before shop gives up on the silent link.
			producer := shop.Dial()
			link.DropBack.Store(true)
			_, err := producer.Put(t.Context(), fileMessage("files@hq", network.Path("second"), "second"))
			rig.Must(t, err)
			awaitFile(t, network.Path("in", "second"), second)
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
	network, hq, shop := twoNodes(t, twoSites)
	network.Start("hq", "shop")
	hashes := map[string]string{}
	for _, name := range []string{strings.Repeat("a", 255), strings.Repeat("文", 85), "empty", "last"} {
		hashes[name] = randomFile(t, network.Path(name), int64(len(name)%5*100_000))
	}
	if r := shop.Try(nil, "put", "fils@hq", "--file", "last"); r.Code != 1 || !strings.Contains(r.Err, `"files`) {
		t.Fatalf("a put to a misspelt queue gave %+v", r)
	}
	_, err := shop.Dial().Put(t.Context(), fileMessage("files@hq", network.Path("last"), strings.Repeat("b", 300)))
	rig.Must(t, err)
	for name := range hashes {
		shop.Run("put", "files@hq", "--file", name)
	}
	for name, hash := range hashes {
		awaitFile(t, network.Path("in", name), hash)
	}
	hq.AwaitDepth("sys.dead", 1)
}

func TestAbandonedTransfersFreeBothEnds(t *testing.T) {
	t.Parallel()
	for _, end := range []string{"cancelled", "expired"} {
		t.Run(end, func(t *testing.T) {
			network, hq, shop := twoNodes(t, twoSites+"defaults: {channel: {bandwidth: 1Mbit}}\n")
			network.Start("hq", "shop")
			shop.AwaitChannel("hq", "up")
			randomFile(t, network.Path("big"), 32<<20)
			ttl := map[string]string{"cancelled": "1h", "expired": "8s"}[end]
			id := shop.Run("put", "files@hq", "--file", "big", "--ttl", ttl).Lines()[0]
			rig.Until(t, func() error {
				if transfers := rig.Ask(hq, admin.ListTransfers, admin.None{}); len(transfers) != 1 {
					return fmt.Errorf("hq has the transfers %v", transfers)
				}
				return nil
			})
			if end == "cancelled" {
				mentions(t, shop.Run("transfer", "ls").Out, id, "big")
				shop.Run("transfer", "cancel", id)
			}
			awaitEmptySpool(t, shop)
			awaitEmptySpool(t, hq)
			shop.Run("put", "orders", "the flow goes on")
			drain(t, hq, "orders", []string{"the flow goes on"})
		})
	}
}

func TestUrgentMessageOvertakesAFileOnASlowLine(t *testing.T) {
	network, hq, shop := twoNodes(t, twoSites+"defaults: {channel: {bandwidth: 64kbit}}\n")
	network.Start("hq", "shop")
	randomFile(t, network.Path("big"), 8<<20) // a quarter of an hour's worth
	shop.Run("put", "orders", "--file", "big")
	awaitReceived(t, hq, 24<<10)
	shop.Run("put", "orders", "urgent", "--priority", "9")
	drain(t, hq, "orders", []string{"urgent"})
	connectedOnce(t, shop)
}

func TestDefaultsWorkOnPathsThatDropUDP(t *testing.T) {
	t.Parallel()
	for transport, maxPacket := range map[string]int64{"quic": 1232, "tcp": 1} {
		t.Run(transport, func(t *testing.T) {
			network, _, shop := twoNodes(t, behindProxy)
			proxy(network).MaxPacket.Store(maxPacket)
			if transport == "tcp" {
				rig.ForwardTCP(t, network.Address("PROXY"), network.Address("LISTEN"))
			}
			network.Start("hq", "shop")
			hash := randomFile(t, network.Path("big"), 4<<20)
			shop.Run("put", "files@hq", "--file", "big")
			awaitFile(t, network.Path("in", "big"), hash)
			if got := shop.Channel("hq").Transport; got != transport {
				t.Fatalf("the channel runs over %s", got)
			}
		})
	}
}

func TestBytesOnTheWire(t *testing.T) {
	network, hq, shop := twoNodes(t, behindProxy)
	link := proxy(network)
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
	hash := randomFile(t, network.Path("random"), random)
	before = link.Forwarded.Load()
	shop.Run("put", "files@hq", "--file", "random")
	awaitForwarded(t, link, before+random)
	awaitFile(t, network.Path("in", "random"), hash)
	if passed := link.Forwarded.Load() - before; passed > random*108/100 {
		t.Errorf("%d random bytes took %d on the wire", random, passed)
	}
}

func fileMessage(queue, path, name string) client.Message {
	return client.Message{Queue: queue, File: path, FileName: name}
}
