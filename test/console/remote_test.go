package console

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"

	"github.com/postroad-mq/postroad/test/rig"
)

// managed has a shop behind a proxy, and one that never starts. In its zone it is about noon, so 06:00 has passed.
const managed = `network: acme
topology: tree
managed_from: hq
users:
  root: {password_hash: "%s", admin: true}
  auditor: {password_hash: "%[1]s", allow: [{read: audit}]}
roles:
  shop:
    parent: hq
    queues: {orders: {}, files: {inbox: "{node}/in"}}
    subscriptions: [{topic: "lists.**", to: files}]
nodes:
  hq:
    listen: $LISTEN
    advertise: $PROXY
    client: $hq
    http: $WEB
    queues:
      sales: {expect: [{from: "role:shop", name: "sales-*.csv", by: "06:00", timezone: Etc/GMT%+[2]d}]}
  far: {role: shop, client: $far}
  closed: {role: shop, client: $closed}
`

// A desk is the managed network, with 600 ms of delay between hq and far, and its admin at the console.
type desk struct {
	page
	network *rig.Network
	file    string
}

// quickHash returns a hash of the password "secret", for a network file of the rig.
func quickHash(t *testing.T) string {
	hash, err := bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost)
	rig.Must(t, err)
	return strings.ReplaceAll(string(hash), "$", "$$")
}

func startDesk(t *testing.T) desk {
	t.Parallel()
	d := desk{file: fmt.Sprintf(managed, quickHash(t), time.Now().UTC().Hour()-12)}
	d.network = rig.New(t, d.file)
	rig.DistantProxyToHub(d.network)
	d.network.Start("hq", "far")
	rig.Must(t, os.WriteFile(d.network.Path("password"), []byte("secret"), 0o600))
	d.page = openConsole(t, d.network)
	d.logIn("root", "secret")
	d.See(`.node.ok[data-key="far"]`, "up")
	return d
}

func (d desk) run(node string, args ...string) {
	d.t.Helper()
	d.network.Node(node).Run(append(args, "--user", "root", "--password-file", "password")...)
}

func TestADistantShopIsOperated(t *testing.T) {
	d := startDesk(t)
	d.run("far", "put", "orders", "one", "two")
	d.run("far", "get", "orders", "--reject", "-n", "2")
	d.See(`.node.warn[data-key="far"]`, "2 dead letters")
	d.Use(".figures a", "2")
	d.See(`tr[data-key="far"]`, "2 × ")
	d.inspect("dead-everywhere")
	d.Use("td a", "far")

	// While a narrower set is on its way, the buttons of the whole one are gone.
	d.See(".caption", "2 messages")
	d.Eval(`addEventListener("hashchange", () => window.left = document.querySelectorAll(".card button").length, {once: true})`)
	d.Use(".tallies a", "orders@far")
	d.Holds("window.left === 0")
	d.Use(".summary", "two")
	d.See(".detail pre", "two")
	d.Use(".messages li:has(.detail) button:not(.summary)", "Redrive")
	d.See(".caption", "1 message in")

	d.Use("nav a", "Queues")
	d.See(".heading", "What far holds")
	d.Use(`tr[data-key^="local orders"] a`, "orders")
	d.See(".preview", "two")
	d.Use("button", "Pause")
	d.Use("dialog[open] button", "Pause")
	d.See("button", "Resume")
	d.run("far", "pub", "takings.today", "3")
	d.Use("nav a", "Topics")
	d.See("td", "takings.today")
}

func TestADistantShopIsLookedInto(t *testing.T) {
	d := startDesk(t)
	d.run("far", "pub", "takings.today", "3")
	d.visit("#/topics?at=far")
	d.See("td", "takings.today")
	d.Fill(".search input", "coffee")
	d.See(".view:not([aria-busy]) .empty", "No topics")
	d.Use("nav a", "Trace")
	d.Fill("[name=node]", "hq")
	d.Press("Enter")
	d.See(".hops li:first-child + .ok", "hq")
	d.Use("nav a", "Events")
	d.Use("a", "Whole network")
	d.Fill(".search input", "started")
	d.count("tbody tr", 2)
	d.See(".footnote", "closed")
	d.inspect("events")

	d.Use("nav a", "Transfers")
	d.Fill("[name=at]", "closed")
	d.Press("Enter")
	d.See(".banner", "closed did not answer")
	d.Use(".banner a", "Start again at hq")
	d.See(".heading", "between hq and")

	// Only the end that paused a channel can open it.
	d.run("far", "channel", "pause", "hq")
	d.visit("#/network?node=far")
	d.See(".links .tags", "at far")
	d.See(".problems", "paused at far")
	d.count(".links button", 0)
	d.See(".problems", "postroad channel resume hq --at far")
	d.run("far", "channel", "resume", "hq", "--at", "far")
	d.See(".panel h2", "up")
}

func TestFilesAuditAndRevisions(t *testing.T) {
	d := startDesk(t)
	for _, name := range []string{"=prices;@1.csv", "sales-1.csv"} {
		rig.Must(t, os.WriteFile(d.network.Path(name), []byte("tea,3"), 0o600))
	}
	d.run("far", "put", "sales@hq", "--file", "sales-1.csv")
	d.run("hq", "pub", "lists.prices", "--file", "./=prices;@1.csv")
	d.Use(".remedy a", "See who is late")
	d.See(".states", "1 late1 received")
	d.See("tbody tr:only-child", "closed")
	d.inspect("files")
	d.Fill(".search input", "rices")
	d.Use("td a", "=prices")
	d.See(".caption", "At 1 of 2 destinations")
	d.See(`tr[data-key="closed files"]`, "Waits at hq")
	d.See(`[data-key="Its way"] tr`, "landed")
	d.inspect("file")

	d.network.WriteAs("next.yaml", strings.Replace(d.file, "orders: {},", "orders: {}, loads: {inbox: {dir: loads, exec: [/nowhere/load]}},", 1))
	d.run("hq", "config", "push", "-c", "next.yaml", "--yes")
	d.Use("nav a", "Revisions")
	d.See(`[data-key="History"] tr`, "Add queue loads")
	d.See(`tr[data-key="hq"]`, "Revision 1")
	d.See(`tbody tr[data-key="far"]:first-child:has(.badge.bad)`, "--allow-exec")
	d.inspect("revisions")

	d.Use("button", "Log out root")
	d.logIn("auditor", "secret")
	d.See("h1", "Audit")
	d.See("tr", "config.push")
	d.inspect("audit")
	d.Fill("[name=file]", "*prices*")
	d.Fill("[name=node]", "hq")
	d.Press("Enter")
	d.count("tbody tr", 1)
	rig.Mentions(t, string(d.Download("button", "Export", "audit.csv")), `"time","received"`, `"'=prices;'@1.csv"`)
	d.Use("button", "Verify")
	d.See("#notice", "The trail is whole")
}
