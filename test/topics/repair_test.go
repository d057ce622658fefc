package topics

import (
	"os"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

// relayed has a shop behind a relay. Its inbox gets the lists, and its queue the news.
const relayed = `network: acme
topology: tree
nodes:
  hq: {listen: $HQ, client: $hq}
  relay: {parent: hq, listen: $RELAY, client: $relay}
  shop:
    parent: relay
    client: $shop
    queues: {news: , files: {inbox: in}}
    subscriptions: [{topic: news, to: news}, {topic: "lists.*", to: files}]
`

// awaitHandedOver waits until a broker has nothing left for its neighbours.
func awaitHandedOver(t *testing.T, n *rig.Node, peers ...string) {
	t.Helper()
	for _, peer := range peers {
		n.AwaitDepth("#**@"+peer, 0)
	}
}

func wipe(t *testing.T, n *rig.Node) {
	n.Kill()
	rig.Must(t, os.RemoveAll(n.DataDir()))
}

func TestPublicationsLostWithARelayAreFetchedOnce(t *testing.T) {
	network, nodes := startBrokers(t, relayed, "hq", "relay")
	hq, relay := nodes[0], nodes[1]
	publish(t, hq, "jobs", []string{"before the group"})
	network.Start("shop")
	shop := network.Node("shop")
	rig.AwaitChannels(t, relay, shop)
	makeGroup(shop, "g", "jobs")
	had, lost := noise(300), rig.Numbered("lost ", 600)
	publish(t, hq, "news", had)
	rig.Drain(t, shop, "news", had)

	shop.Stop()
	publish(t, hq, "news", lost)
	publish(t, hq, "jobs", []string{"job"})
	hash := rig.RandomFile(t, network.Path("prices.csv"), 1<<20)
	hq.Run("pub", "lists.prices", "--file", "prices.csv")
	awaitHandedOver(t, hq, "relay")
	wipe(t, relay)

	// The origin is away at first, and the shop restarts before it is back.
	hq.Stop()
	network.Start("relay", "shop")
	shop.AwaitLog("has a new data folder")
	rig.Restart(shop)
	hq.Start()
	shop.AwaitLog("602 publications had not arrived")
	rig.Drain(t, shop, "news", lost)
	rig.AwaitFile(t, network.Path("in", "prices.csv"), hash)
	rig.SameLines(t, shop.Run("sub", "jobs", "--consumer", "g", "--all").Lines(), []string{"jobs: job"})

	// A second repair fetches only what is missing this time.
	shop.Stop()
	publish(t, hq, "news", []string{"again"})
	awaitHandedOver(t, hq, "relay")
	wipe(t, relay)
	network.Start("relay", "shop")
	shop.AwaitLog(`"1 publications had not arrived`)
	rig.Drain(t, shop, "news", []string{"again"})
	if received := shop.Channel("relay").ReceivedBytes; received > 100<<10 {
		t.Fatalf("finding one publication took %d bytes", received)
	}
}

func TestARestoreFarAwayIsRepairedFromAnEarlierRelease(t *testing.T) {
	network := rig.New(t, strings.Replace(relayed, "  relay: {parent: hq,", "  region: {parent: hq, listen: $REGION, client: $region}\n  relay: {parent: region,", 1))
	hq, region, relay, shop := network.Node("hq"), network.Node("region"), network.Node("relay"), network.Node("shop")
	hq.Binary = rig.EarlierRelease(t)
	network.Start("hq", "region", "relay", "shop")
	rig.AwaitChannels(t, hq, region, relay, shop)
	region.Stop()
	rig.CopyDir(t, region.DataDir(), network.Path("copy"))
	region.Start()
	rig.AwaitChannels(t, hq, region, relay)
	relay.Stop()

	publish(t, hq, "news", []string{"1", "2"})
	hash := rig.RandomFile(t, network.Path("prices.csv"), 1<<20)
	hq.Run("pub", "lists.prices", "--file", "prices.csv")
	region.AwaitDepth("#**@relay", 3)
	awaitHandedOver(t, hq, "region")
	wipe(t, region)
	rig.CopyDir(t, network.Path("copy"), region.DataDir())
	network.Start("region", "relay")
	rig.Drain(t, shop, "news", []string{"1", "2"})
	rig.AwaitFile(t, network.Path("in", "prices.csv"), hash)

	// The earlier release also gets a body from this one.
	hash = rig.RandomFile(t, network.Path("map.bin"), 1<<20)
	shop.Run("pub", "maps", "--file", "map.bin")
	rig.AwaitChannels(t, hq, region, relay, shop)
	hq.Run("sub", "maps", "--from", "retained", "--all", "--out", "fetched")
	rig.AwaitFile(t, network.Path("fetched", "map.bin"), hash)
}
