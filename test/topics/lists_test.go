package topics

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

const headOffice = `network: acme
topology: star
hub: hq
roles:
  shop:
    queues: {news: , files: {inbox: "in/{node}"}}
    subscriptions: [{topic: "news.*", to: news, from: retained}, {topic: "lists.*", to: files, from: retained}]
nodes:
  hq: {listen: $HQ, client: $hq}
`

const oneShop = "  oslo: {role: shop, client: $oslo}\n"

func TestANewShopGetsTheCurrentListOnce(t *testing.T) {
	network, nodes := rig.StartAll(t, headOffice, "hq")
	hq := nodes[0]
	publish(t, hq, "news.a", []string{"a1", "a2"})
	publish(t, hq, "news.b", []string{"b1"})
	hash := rig.RandomFile(t, network.Path("prices.csv"), 1<<20)
	hq.Run("pub", "lists.prices", "--file", "prices.csv")

	// The shop first starts while the head office is away. Another shop never starts, and holds up nothing.
	network.Write(headOffice + oneShop + "  riga: {role: shop, client: $riga}\n")
	hq.Run("reload")
	publish(t, hq, "news.b", []string{"b2", "b3"})
	hq.Stop()
	network.Start("oslo")
	oslo := network.Node("oslo")
	rig.Restart(oslo)
	hq.Start()
	rig.AwaitFile(t, network.Path("in", "oslo", "prices.csv"), hash)
	oslo.AwaitDepth("news", 3)
	rig.SameLines(t, slices.Sorted(slices.Values(oslo.Run("get", "news", "--all").Lines())), []string{"a2", "b2", "b3"})

	rig.Restart(oslo)
	oslo.Run("reload")
	publish(t, hq, "news.a", []string{"a3"})
	rig.Drain(t, oslo, "news", []string{"a3"})
}

func TestAShopThatWasAwayFetchesOnlyTheLatestList(t *testing.T) {
	// A first fetch of what is retained, which the stop may cut short, would bring the list by a second way.
	file := strings.ReplaceAll(headOffice, ", from: retained", "")
	network, nodes := startBrokers(t, file+oneShop+"topics: [{match: 'lists.**', latest_only: true}]\n", "hq", "oslo")
	hq, oslo := nodes[0], nodes[1]
	oslo.Stop()
	var hash string
	for range 4 {
		hash = rig.RandomFile(t, network.Path("prices.csv"), 1<<20)
		hq.Run("pub", "lists.prices", "--file", "prices.csv")
	}
	hq.AwaitDepth("#lists.**@oslo", 1)
	oslo.Start()
	rig.AwaitFile(t, network.Path("in", "oslo", "prices.csv"), hash)
	if received := oslo.Channel("hq").ReceivedBytes; received > 3<<19 {
		t.Fatalf("one list of 1 MiB took %d bytes", received)
	}
}

func TestTheOperatorSeesAndChangesWhatAbsentShopsAreOwed(t *testing.T) {
	file := "topics: [{match: '**', max_bytes: 1MiB}]\n" + headOffice
	for i := range 20 {
		file += fmt.Sprintf("  s%d: {role: shop}\n", i)
	}
	network, nodes := rig.StartAll(t, file, "hq")
	hq := nodes[0]
	publish(t, hq, "news.a", noise(2000))
	for _, id := range []string{"first", "second"} {
		rig.RandomFile(t, network.Path("prices.csv"), 300<<10)
		hq.Run("pub", "lists.prices", "--file", "prices.csv", "--id", id)
	}
	rig.Restart(hq)
	hq.AwaitDepth("#**@s19", 2002)
	hq.AwaitChannel("s19", "down")
	rig.Mentions(t, hq.Run("status").Out, "with 2002 messages waiting")
	transfers := func(want int) {
		t.Helper()
		if got := rig.Ask(hq, admin.ListTransfers, admin.None{}); len(got) != want {
			t.Fatalf("%d transfers are listed, want %d", len(got), want)
		}
	}
	transfers(40)
	if used := hq.Status().Units[0].UsedBytes; used > 4<<20 {
		t.Fatalf("the unit holds %d bytes", used)
	}
	hq.Run("transfer", "cancel", "first")
	transfers(20)
	if purged := rig.Ask(hq, admin.PurgeQueue, admin.Selection{Queue: "#**@s0"}); purged.Messages != 2001 {
		t.Fatalf("purged %d", purged.Messages)
	}
	hq.AwaitDepth("#**@s0", 0)
	hq.AwaitDepth("#**@s1", 2001)
}

func TestAPublicationDialsAnIdleChannel(t *testing.T) {
	const file = `network: acme
topology: star
hub: hq
defaults: {channel: {mode: on_demand, idle: 100ms}}
nodes:
  hq: {listen: $HQ, client: $hq, queues: {sales: }, subscriptions: [{topic: sales, to: sales}]}
  shop: {client: $shop}
`
	_, nodes := rig.StartAll(t, file, "hq", "shop")
	for _, body := range []string{"1", "2"} {
		nodes[1].AwaitChannel("hq", "idle")
		publish(t, nodes[1], "sales", []string{body})
		rig.Drain(t, nodes[0], "sales", []string{body})
	}
}
