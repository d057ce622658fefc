package audit

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

// chain has three shops behind a relay. In its zone it is now about noon, so 06:00 has passed and 18:00 has not.
func chain() string {
	return fmt.Sprintf(`network: acme
topology: tree
managed_from: hq
topics: [{match: "lists.**", latest_only: true}]
roles:
  shop:
    parent: region
    queues:
      files: {inbox: "{node}/in"}
    subscriptions: [{topic: "lists.**", to: files}]
nodes:
  hq:
    listen: $LISTEN
    client: $hq
    http: $HTTP
    queues:
      sales:
        expect:
          - {from: "role:shop", name: "sales-*.csv", by: "06:00", timezone: Etc/GMT%+d}
          - {from: shop1, name: "stock.csv", by: "18:00", timezone: Etc/GMT%+[1]d}
  region: {parent: hq, listen: $RELAY, client: $region}
  shop1: {role: shop, client: $shop1}
  shop2: {role: shop, client: $shop2}
  shop3: {role: shop, client: $shop3}
`, time.Now().UTC().Hour()-12)
}

// awaitTrack waits until track has the exit code and exactly these rows, each written as "node queue state".
func awaitTrack(t *testing.T, n *rig.Node, args []string, code int, want ...string) (rows []admin.Destination) {
	t.Helper()
	rig.Until(t, func() error {
		r := n.Try(nil, append([]string{"track", "--json"}, args...)...)
		if r.Code != code || r.Out == "" {
			return fmt.Errorf("track gave %+v", r)
		}
		rows = decode[[]admin.Destination](t, r)
		var got []string
		for _, row := range rows {
			got = append(got, row.Node+" "+row.Queue+" "+row.State)
		}
		return same(got, want)
	})
	return rows
}

func TestTrackNamesTheShopThatIsOffline(t *testing.T) {
	network, nodes := rig.StartAll(t, chain(), "hq", "region", "shop1", "shop3")
	hq, byName := nodes[0], []string{"--name", "prices.csv"}
	hq.Run("pub", "lists.prices", "--file", write(t, network.Path("prices.csv"), "old"), "--id", "old")
	awaitTrack(t, hq, byName, 4, "shop1 files landed", "shop2 files pending", "shop3 files landed")

	hq.Run("pub", "lists.prices", "--file", write(t, network.Path("prices.csv"), "new"), "--id", "new")
	rows := awaitTrack(t, hq, byName, 4, "shop1 files landed", "shop2 files pending", "shop3 files landed")
	if rows[1].ID != "new" || rows[1].WaitsAt != "region" || !strings.Contains(rows[1].Reason, "shop2") {
		t.Errorf("the pending row is %+v", rows[1])
	}
	awaitTrack(t, hq, []string{"old"}, 0, "shop1 files landed", "shop2 files superseded", "shop3 files landed")
	awaitTrack(t, hq, []string{"new", "--state", "pending"}, 4, "shop2 files pending")

	network.Node("shop2").Launch()
	rig.Mentions(t, hq.Run("track", "--name", "prices.csv", "--wait", "40s").Out, "shop2")
	awaitTrack(t, hq, byName, 0, "shop1 files landed", "shop2 files landed", "shop3 files landed")

	network.Node("region").Run("queue", "pause", "files@shop1")
	hq.Run("put", "files@shop1", "--file", network.Path("prices.csv"), "--id", "direct")
	rig.Until(t, func() error {
		if row := awaitTrack(t, hq, []string{"direct"}, 4, "shop1 files pending")[0]; row.WaitsAt != "region" || !strings.Contains(row.Reason, "paused") {
			return fmt.Errorf("the pending row is %+v", row)
		}
		return nil
	})
}

func awaitExpected(t *testing.T, n *rig.Node, code int, want ...string) {
	t.Helper()
	rig.Until(t, func() error {
		r := n.Try(nil, "expect", "ls", "--json")
		var got []string
		for _, row := range decode[[]admin.Expected](t, r) {
			got = append(got, row.Queue+" "+row.Node+" "+row.Due.Format("15:04 ")+row.State)
		}
		if r.Code != code {
			return fmt.Errorf("expect ls gave %+v", r)
		}
		return same(got, want)
	})
}

func TestExpectNamesTheShopThatSentNothing(t *testing.T) {
	network, nodes := rig.StartAll(t, chain(), "hq", "region", "shop1", "shop2", "shop3")
	hq, sales := nodes[0], write(t, network.Path("sales-1.csv"), "1")
	alarms := func() (problems string, metric string) {
		for _, p := range hq.Status().Problems {
			if strings.Contains(p.What, "late") {
				problems += p.What
			}
		}
		status, body := get(t, "http://"+network.Address("HTTP")+"/metrics", "")
		if status != http.StatusOK {
			t.Fatal(body)
		}
		return problems, body
	}
	nodes[2].Run("put", "sales@hq", "--file", sales)
	nodes[3].Run("put", "sales@hq", "--file", sales)
	nodes[4].Run("put", "sales@hq", "--file", write(t, network.Path("other.csv"), "1"))
	hq.AwaitDepth("sales", 3)
	awaitExpected(t, hq, 1, "sales shop1 06:00 received", "sales shop2 06:00 received", "sales shop3 06:00 late", "sales shop1 18:00 waiting")
	problems, metrics := alarms()
	rig.Mentions(t, problems, "no sales-*.csv from shop3,")
	rig.Mentions(t, metrics, `postroad_expect_late{node="hq",queue="sales"} 1`)
	awaitEvent(t, hq, "late", "shop3")

	nodes[4].Run("put", "sales@hq", "--file", sales)
	awaitEvent(t, hq, "late_received", "shop3")
	rig.Restart(hq)
	awaitExpected(t, hq, 0, "sales shop1 06:00 received", "sales shop2 06:00 received", "sales shop3 06:00 received", "sales shop1 18:00 waiting")
	problems, metrics = alarms()
	rig.Mentions(t, metrics, `postroad_expect_late{node="hq",queue="sales"} 0`)
	if problems != "" {
		t.Errorf("the problem stays: %s", problems)
	}
}
