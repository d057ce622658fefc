package network

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

const tree = `network: acme
topology: tree
roles:
  leaf: {queues: {inbox: {}, private: {accept_from: [hq]}}}
nodes:
  hq: {listen: $HQ, client: $hq}
  north: {parent: hq, listen: $NORTH, client: $north}
  south: {parent: hq, listen: $SOUTH, client: $south}
  oslo: {parent: north, role: leaf, client: $oslo}
  rome: {parent: south, role: leaf, client: $rome}
`

func TestLeafToLeafWhileEachRelayIsKilled(t *testing.T) {
	network, nodes := rig.StartAll(t, tree, "oslo", "rome", "north", "hq", "south")
	oslo, rome := nodes[0], nodes[1]
	var want []string
	hashes := map[string]string{}
	for _, relay := range nodes[2:] {
		lines, group, file := rig.Numbered(relay.Name+" line ", 5000), rig.Numbered(relay.Name+" member ", 20_000), relay.Name+".bin"
		hashes[file] = rig.RandomFile(t, network.Path(file), 8<<20)
		before := rome.Depth("inbox")
		oslo.PutLines("inbox@rome", lines, "-q")
		oslo.Run("put", "inbox@rome", "--file", file)
		oslo.PutLines("inbox@rome", group, "--group", "-q")
		rig.Until(t, func() error {
			if rome.Depth("inbox") == before {
				return fmt.Errorf("nothing has passed %s", relay.Name)
			}
			return nil
		})
		rig.Restart(relay)
		want = slices.Concat(want, lines, []string{"out/" + file}, group)
	}
	rome.AwaitDepth("inbox", len(want))
	rig.SameLines(t, rome.Run("get", "inbox", "--all", "--out", "out").Lines(), want)
	for file, hash := range hashes {
		rig.AwaitFile(t, network.Path("out", file), hash)
	}
	for _, n := range nodes {
		n.AwaitDepth("inbox@rome", 0)
	}
	rig.Until(t, func() error {
		if r := oslo.Try(nil, "trace", "rome"); r.Code != 0 || len(r.Lines()) != 6 {
			return fmt.Errorf("trace: %+v", r)
		}
		return nil
	})
	rig.Mentions(t, oslo.Run("route", "ls").Out, "oslo > north > hq > south > rome")
	rig.Refused(t, oslo.Try(nil, "put", "private@rome", "x"), 1, "accept_from")
}

func TestMessagesGoAsFarAsTheyCan(t *testing.T) {
	network, nodes := rig.StartAll(t, tree, "oslo", "north", "hq")
	oslo, hq := nodes[0], nodes[2]
	oslo.Run("put", "inbox@rome", "low", "--priority", "1")
	oslo.Run("put", "inbox@rome", "high", "--priority", "8")
	hq.AwaitDepth("inbox@rome", 2) // the way is open, so none of the lifetime goes on dialling
	oslo.Run("put", "inbox@rome", "ends at the relay", "--ttl", "6s")
	oslo.AwaitDepth("inbox@rome", 0)
	hq.AwaitLog("event=expired")
	hq.AwaitDepth("inbox@rome", 2)
	network.Start("south", "rome")
	rig.Drain(t, network.Node("rome"), "inbox", []string{"high", "low"})
}

// diamond has two ways from a to d, of which the one through b is cheaper. a reaches b through $PROXY.
const diamond = `network: acme
topology: custom
nodes:
  a: {client: $a}
  b: {listen: $LISTEN, client: $b}
  c: {listen: $C, client: $c}
  d: {client: $d, queues: {inbox: }}
channels:
  - {from: a, to: b, lines: [$PROXY]}
  - {from: a, to: c, cost: 2}
  - {from: d, to: b}
  - {from: d, to: c}
`

func awaitRoute(t *testing.T, n *rig.Node, to, via string) {
	t.Helper()
	rig.Until(t, func() error {
		routes := rig.Ask(n, admin.ListRoutes, admin.None{})
		if !slices.ContainsFunc(routes, func(r admin.Route) bool { return r.Node == to && r.Via == via && r.Up }) ||
			n.Channel(via).State != "up" {
			return fmt.Errorf("no route to %s through %s: %+v", to, via, routes)
		}
		return nil
	})
}

// startDiamond returns once both ends use the cheaper way. Those who dial start last: a first dial that failed would
// spread word of a channel that is down, which could change a route later.
func startDiamond(t *testing.T) (link *rig.Proxy, a, b, d *rig.Node) {
	t.Parallel()
	network := rig.New(t, diamond)
	link, a, b, d = rig.ProxyToHub(network), network.Node("a"), network.Node("b"), network.Node("d")
	network.Start("b", "c")
	network.Start("a", "d")
	rig.AwaitChannels(t, a, b, network.Node("c"), d)
	awaitRoute(t, a, "d", "b")
	awaitRoute(t, d, "a", "b")
	return link, a, b, d
}

func TestMeshRoutesAroundAFailureAndReturns(t *testing.T) {
	t.Parallel()
	for _, failure := range []string{"node", "link"} {
		t.Run(failure, func(t *testing.T) {
			link, a, b, d := startDiamond(t)
			producer, sent := a.Dial(), 0
			put := func() {
				_, err := producer.Put(t.Context(), client.Message{Queue: "inbox@d", Body: fmt.Append(nil, sent)})
				rig.Must(t, err)
				sent++
			}
			put()
			d.AwaitDepth("inbox", 1)

			began := time.Now()
			link.Cut(failure == "link")
			if failure == "node" {
				b.Kill()
			}
			rig.Until(t, func() error {
				put()
				if d.Depth("inbox") == 1 {
					return fmt.Errorf("none of %d new messages has arrived", sent-1)
				}
				return nil
			})
			t.Logf("new messages arrived after %s", time.Since(began))

			link.Cut(false)
			if failure == "node" {
				b.Start()
			}
			awaitRoute(t, a, "d", "b")
			put()
			a.AwaitDepth("inbox@d", 0)
			d.AwaitDepth("inbox", sent)
			got, want := d.Run("get", "inbox", "--all").Lines(), rig.Numbered("", sent)
			slices.Sort(got)
			slices.Sort(want)
			rig.SameLines(t, got, want)
		})
	}
}

func TestBoundMessagesWaitUntilReleased(t *testing.T) {
	link, a, _, d := startDiamond(t)
	a.Run("put", "inbox@d", "opens the flow")
	rig.Drain(t, d, "inbox", []string{"opens the flow"})
	rig.Refused(t, a.Try(nil, "put", "inbox@e", "x"), 1, `"e"`)
	a.AwaitDepth("inbox@d", 0)

	producer := a.Dial()
	link.Cut(true)
	_, err := producer.Put(t.Context(), client.Message{Queue: "inbox@d", Body: []byte("in doubt")})
	rig.Must(t, err)
	rig.Restart(a)
	awaitRoute(t, a, "d", "c")
	a.Run("put", "inbox@d", "goes round")
	rig.Drain(t, d, "inbox", []string{"goes round"})
	a.AwaitDepth("inbox@d", 1)
	rig.Refused(t, a.Try(nil, "queue", "move", "inbox@d", "sys.replies"), 1, "0 moved and 1 stay", "channel release b")
	rig.Mentions(t, a.Run("channel", "release", "b").Err, "duplicates")
	rig.Drain(t, d, "inbox", []string{"in doubt"})
}

func TestLineBackupTakesOverInMidFile(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.TwoSites+"channels: [{from: shop, to: hq, lines: [$PROXY, $LISTEN]}]\n")
	link := rig.ProxyToHub(network)
	link.CutAfter.Store(8 << 20)
	network.Start("hq", "shop")
	awaitLine := func(name string) {
		rig.Until(t, func() error {
			if c := shop.Channel("hq"); c.State != "up" || c.Line != network.Address(name) {
				return fmt.Errorf("the channel is %+v", c)
			}
			return nil
		})
	}
	awaitLine("PROXY")
	hash := rig.RandomFile(t, network.Path("big"), 16<<20)
	shop.Run("put", "files@hq", "--file", "big")
	rig.AwaitForwarded(t, link, link.CutAfter.Load())
	rig.AwaitFile(t, network.Path("in", "big"), hash)
	awaitLine("LISTEN")
	if received := hq.Channel("shop").ReceivedBytes; received > 18<<20 {
		t.Fatalf("%d bytes were received", received)
	}
	link.Cut(false)
	awaitLine("PROXY")
}

func TestOnDemandChannelDialsHangsUpAndPolls(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.TwoSites+"defaults: {channel: {mode: on_demand, idle: 1s, poll: 3s}}\n")
	network.Start("hq", "shop")
	shop.AwaitChannel("hq", "idle")
	shop.Run("put", "orders", "dials")
	rig.Drain(t, hq, "orders", []string{"dials"})
	hq.AwaitChannel("shop", "idle")
	hq.Run("put", "prices@shop", "is polled for")
	hq.Run("status", "--check")
	rig.Drain(t, shop, "prices", []string{"is polled for"})
}

func TestPausedChannelOutlastsARestart(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.TwoSites)
	network.Start("hq", "shop")
	shop.Run("channel", "pause", "hq")
	shop.Run("put", "orders", "waits")
	rig.Restart(shop)
	shop.AwaitChannel("hq", "paused")
	shop.AwaitDepth("orders@hq", 1)
	shop.Run("channel", "resume", "hq")
	rig.Drain(t, hq, "orders", []string{"waits"})
}

func TestReloadUnderTraffic(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.TwoSites)
	network.Start("hq", "shop")
	producer, sent := shop.Dial(), 0
	traffic := func() {
		for range 2000 {
			_, err := producer.PutAsync(t.Context(), client.Message{Queue: "orders", Body: fmt.Append(nil, sent)})
			rig.Must(t, err)
			sent++
		}
	}
	changed := strings.Replace(rig.TwoSites, "      capped:", "      added:\n      capped:", 1)
	for _, file := range []string{rig.TwoSites, changed} {
		network.Write(file)
		traffic()
		shop.Run("reload")
		traffic()
	}

	// hq does not know the new queue yet.
	shop.Run("put", "added@hq", "waits for the reload")
	rig.Until(t, func() error {
		if out := shop.Run("status").Out; !strings.Contains(out, "different network file") || !strings.Contains(out, "unknown destination") {
			return fmt.Errorf("status: %s", out)
		}
		return nil
	})
	hq.Signal(syscall.SIGHUP)
	traffic()
	rig.Drain(t, hq, "added", []string{"waits for the reload"})

	network.WriteAs("network.yaml", changed+"topolgy: star\n")
	if r := shop.Try(nil, "reload"); r.Code == 0 || !strings.Contains(r.Err, `"topology"`) {
		t.Fatalf("the reload of an invalid file gave %+v", r)
	}
	traffic()
	rig.Must(t, producer.Flush(t.Context()))
	rig.Drain(t, hq, "orders", rig.Numbered("", sent))
	rig.ConnectedOnce(t, shop)
}

func TestRemovedQueueKeepsItsMessages(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.TwoSites+"unknown_destination_wait: 1s\n")
	network.Start("hq", "shop")
	hq.Run("put", "capped", "a", "b")
	network.Write(strings.Replace(rig.TwoSites, "      capped: {max_messages: 100}\n", "", 1) + "unknown_destination_wait: 1s\n")
	hq.Run("reload")
	shop.Run("put", "capped@hq", "too late")
	rig.Mentions(t, rig.Views(t, shop, "get", "sys.dead", "--wait", "30s")[0].Dead.Reason, "unknown destination")

	rig.Restart(hq)
	rig.Mentions(t, hq.Run("status").Out, "capped holds 2 messages", "no longer in the network file")
	hq.Run("queue", "move", "capped", "prices@shop")
	rig.Drain(t, shop, "prices", []string{"a", "b"})
	hq.Run("status", "--check")
}

const chain = `network: acme
topology: tree
nodes:
  hq: {listen: $HQ, client: $hq, queues: {work: {}, orders: {}, private: {accept_from: [hq]}}}
  region: {parent: hq, listen: $REGION, client: $region}
  shop: {parent: region, client: $shop}
`

func TestAClusterIsNoWayRoundAcceptFrom(t *testing.T) {
	network, nodes := rig.StartAll(t, chain, "hq", "region")
	hq, region := nodes[0], nodes[1]
	network.Write(strings.Replace(chain, "work: {}, ", "", 1) + "clusters: {work: {members: [{queue: private@hq}]}}\n")
	hq.Run("reload")
	region.Run("put", "work@hq", "uninvited")
	rig.Mentions(t, rig.Views(t, region, "get", "sys.dead", "--wait", "30s")[0].Dead.Reason, "private@hq does not accept")
}

func TestARemovedNodeHoldsUpNoOtherOrigin(t *testing.T) {
	network, nodes := rig.StartAll(t, chain, "hq", "region", "shop")
	hq, region, shop := nodes[0], nodes[1], nodes[2]
	region.Run("queue", "pause", "orders@hq")
	shop.Run("put", "orders@hq", "last words", "--follow")
	region.Run("put", "orders@hq", "behind them")
	network.Write(strings.Replace(chain, "  shop: {parent: region, client: $shop}\n", "", 1))
	hq.Run("reload")
	region.Run("queue", "resume", "orders@hq")
	rig.Drain(t, hq, "orders", []string{"behind them"})
	region.AwaitDepth("sys.dead", 1)
	region.Run("queue", "move", "sys.dead", "orders@hq")
	rig.Drain(t, hq, "orders", []string{"last words"})
}

func TestARemovedBrokerKeepsItsPublications(t *testing.T) {
	const shop = "  shop: {parent: region, client: $shop}\n"
	subscribed := strings.Replace(chain, "$shop}", "$shop, queues: {news: {}}, subscriptions: [{topic: news, to: news}]}", 1)
	network, nodes := rig.StartAll(t, subscribed, "region")
	region := nodes[0]
	region.Run("pub", "news", "closing down")
	region.AwaitDepth("#**@shop", 1)
	network.Write(strings.Replace(chain, shop, "", 1))
	rig.Restart(region)
	network.Start("hq")
	region.AwaitChannel("hq", "up")
	rig.Mentions(t, region.Run("status").Out, "#**@shop holds 1 message", "no longer in the network file")
	region.Run("queue", "move", "#**@shop", "orders@hq")
	rig.Drain(t, network.Node("hq"), "orders", []string{"closing down"})
}

func TestExpiredCertificateIsRenewedWithoutARestart(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.TwoSites)
	network.Run("cert", "renew", "shop", "--valid-for", "3s")
	network.Start("hq", "shop")
	hq.AwaitLog("shop.*expired")
	shop.AwaitChannel("hq", "down")
	shop.Run("put", "orders", "waits")
	rig.Mentions(t, shop.Run("status").Out, "expired")
	network.Run("cert", "renew", "shop")
	shop.Run("reload")
	rig.Drain(t, hq, "orders", []string{"waits"})
}

func TestCloneIsRefusedWhileTheOriginalLives(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.BehindProxy)
	rig.DistantProxyToHub(network) // the original must answer a ping before hq takes it for dead
	network.Start("hq", "shop")
	rig.AwaitChannels(t, hq, shop)
	network.WriteAs("clone.yaml", strings.Replace(rig.TwoSites, "$shop", "$clone", 1)+"data: cloned\n")
	clone := network.Command("run", "-c", "clone.yaml", "--node", "shop")
	rig.Must(t, clone.Start())
	defer func() { _ = clone.Process.Signal(os.Kill); _ = clone.Wait() }() // it may have ended
	hq.AwaitLog(`127\.0\.0\.1:\d+.*127\.0\.0\.1:\d+.*event=peer_re`)
	shop.Run("put", "orders", "from the original")
	rig.Drain(t, hq, "orders", []string{"from the original"})
}
