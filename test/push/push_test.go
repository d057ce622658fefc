package push

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/revision"
	"github.com/postroad-mq/postroad/test/rig"
)

func TestAShopUndoesAPushThatCutsItOff(t *testing.T) {
	d := newDesk(t, twoShops, "hq", "a", "b")
	d.push("--wait", "40s")
	d.edit("a: {role: shop,", "a: {role: shop, uplink: {lines: [$closed]},", "      sales: {remote", "      extra: {}\n      sales: {remote",
		"nodes:", "revoked: [abc]\nnodes:")
	d.push("--rollback-after", "500ms")
	d.Node("a").AwaitLog("applied revision 2")
	rig.Restart(d.Node("a")) // The trial goes on after a restart.
	rig.Mentions(t, d.await(1, revision.RolledBack, "a").Reason, "hq did not answer")
	d.await(2, revision.Current, "hq", "b")
	rig.Restart(d.Node("a"))
	d.Node("a").Run("put", "sales", "still here", "--follow")
	if hasQueue(d.Node("a"), "extra") {
		t.Error("the shop kept a part of the revision")
	}
	d.edit(" uplink: {lines: [$closed]},", "")
	d.push("--wait", "40s")
	d.await(3, revision.Current, "a")
}

func TestALineThatIsDownCausesNoRollback(t *testing.T) {
	d := newDesk(t, twoShops, "hq", "a")
	d.edit("a: {role: shop,", "a: {role: shop, uplink: {lines: [$later]},")
	d.push("--rollback-after", "100ms")
	shop := d.Node("a")
	shop.AwaitLog("applied revision 1")
	d.Node("hq").Stop()
	shop.AwaitLog(`(?s)trying the file before.*trying the new file again`)
	rig.NewProxy(t, d.Address("later"), d.Address("listen")).PassTCP(t)
	d.Start("hq")
	d.await(1, revision.Current, "a")
}

func TestAnEditAtTheSiteLastsUntilTheNextPush(t *testing.T) {
	d := newDesk(t, twoShops, "hq", "a", "b")
	shop := d.Node("a")
	d.edit("      sales: {remote", "      pushed: {}\n      sales: {remote")
	d.push("--wait", "40s")
	shop.Run("reload")
	if !hasQueue(shop, "pushed") {
		t.Fatal("a reload without an edit has undone the push")
	}
	d.WriteAs(shop.File, strings.Replace(d.text, "pushed:", "local:", 1))
	rig.Must(t, os.Chtimes(d.Path(shop.File), time.Time{}, time.Now().Add(time.Minute)))
	shop.Run("reload")
	d.await(0, revision.Drifted, "a")
	rig.Mentions(t, shop.Run("config", "show").Out, "local:")
	rig.Restart(shop)
	shop.AwaitChannel("hq", "up")
	if !hasQueue(shop, "local") {
		t.Fatal("a restart has undone the edit")
	}
	rig.Mentions(t, shop.Run("status").Out, "hq runs a different network file, which is older")
	if report := d.run("status", "--network"); strings.Count(report, "different network file") != 1 {
		t.Errorf("the other file is not reported once:\n%s", report)
	} else {
		rig.Mentions(t, report, "a runs a different network file, which is newer")
	}
	rig.Mentions(t, d.push("--wait", "40s"), "Replace the locally edited file at 1 node (a)")
	rig.Restart(shop)
	if hasQueue(shop, "local") || !hasQueue(shop, "pushed") {
		t.Error("the push did not win")
	}
	rig.Mentions(t, d.push(), "Nothing changes")
}

func TestAPushToSomeNodesLeavesTheOthers(t *testing.T) {
	d := newDesk(t, twoShops, "hq", "a")
	d.install("b")
	d.edit("      sales: {remote", "      first: {}\n      sales: {remote")
	d.push()
	d.edit("      sales: {remote", "      second: {}\n      sales: {remote", "client: $a", "client: $a, http: $web")
	rig.Mentions(t, d.run("config", "push", "--dry-run", "--to", "a"), "goes to 1 node", "Nothing was pushed")
	rig.Refused(t, d.try("config", "push"), 2, "--yes")
	rig.Refused(t, d.try("config", "push", "--to", "z*"), 2, "matches no node")
	d.push("--to", "a", "--wait", "40s")
	d.Start("b") // It gets only revision 2, which holds the file of revision 1 for it.
	d.await(1, revision.Current, "hq", "b")
	if !hasQueue(d.Node("a"), "second") || !hasQueue(d.Node("b"), "first") || hasQueue(d.Node("b"), "second") {
		t.Error("a node runs the wrong file")
	}
	if strings.Contains(d.Node("b").Run("config", "show").Out, "second") {
		t.Error("a site shows a file that it does not run")
	}
	rig.Mentions(t, httpGet(t, d.Address("web"), "/v1/admin/config.history"), `"revision":2`)
	d.edit("  b: {", "  c: {role: shop, client: $c}\n  b: {")
	rig.Refused(t, d.try("config", "push", "--dry-run", "--to", "a"), 0, "leaves out every neighbour of 1 node (c)")
	d.edit("  c: {role: shop, client: $c}\n", "")
	d.push("--wait", "40s")
	d.await(3, revision.Current, "hq", "a", "b")
}

func TestTheSiteDecidesWhatAPushMayTouch(t *testing.T) {
	d := newDesk(t, twoShops, "hq", "a")
	shop, elsewhere := d.Node("a"), t.TempDir()
	d.edit("client: $a", fmt.Sprintf("client: $a, queues: {files: {inbox: {dir: '%s/in', exec: ['%[1]s/bin/load']}}}", elsewhere))
	rig.Refused(t, d.try("config", "push", "--yes", "--to", "a", "--wait", "40s"), 4, "a (refused)", "--allow-exec")
	shop.Flags = []string{"--allow-exec", elsewhere + "/bin"}
	rig.Restart(shop)
	rig.Until(t, func() error {
		if reason := d.await(0, revision.Refused, "a").Reason; !strings.Contains(reason, "--allow-dir") {
			return fmt.Errorf("the reason is %q", reason)
		}
		return nil
	})
	shop.Flags = append(shop.Flags, "--allow-dir", elsewhere)
	rig.Restart(shop)
	d.await(1, revision.Current, "a")

	d.edit("nodes:", "data: other\nnodes:")
	rig.Refused(t, d.try("config", "push", "--yes"), 2, "`data` of node", "a push cannot")
}

func TestAShopWhoseCertificateHasExpiredFetchesANewOne(t *testing.T) {
	d := newDesk(t, twoShops, "hq")
	d.Run("cert", "renew", "a", "b", "--valid-for", "1ms")
	expired := map[string]string{"a": d.read("pki", "a.crt"), "b": d.read("pki", "b.crt")}
	d.Run("cert", "renew", "a", "b")
	d.install("a", "b")
	for name, cert := range expired {
		rig.Must(t, os.WriteFile(d.Path("sites", name, "pki", name+".crt"), []byte(cert), 0o600))
	}
	d.Start("a", "b")
	d.Node("a").Run("put", "sales", "waited")
	d.Node("hq").AwaitLog(`certificate of \\"a\\".*expired`)
	if d.Node("hq").Depth("sales") != 0 {
		t.Fatal("a message came from a node whose certificate has expired")
	}
	d.Run("cert", "replace", "b") // Its expired certificate is not among those to revoke.
	d.push()
	d.await(1, revision.Current, "a")
	d.Node("hq").AwaitDepth("sales", 1)
	d.Node("hq").AwaitLog("no certificate for this key of b")
}

func TestTheCAChangesInThreePushes(t *testing.T) {
	d := newDesk(t, twoShops, "hq", "a", "b")
	d.push("--wait", "40s")
	oldCA := d.read("pki", "ca.crt")
	d.Node("b").Stop()
	d.Run("cert", "change-ca", "add")
	rig.Refused(t, d.Try(nil, "cert", "change-ca", "switch"), 1, "config push")
	rig.Mentions(t, d.push(), "Trust a new CA")
	d.Run("cert", "change-ca", "switch")
	rig.Refused(t, d.try("config", "push", "--yes"), 1, "has not reached", "b)")
	d.Start("b")
	d.await(2, revision.Current, "hq", "a", "b")
	d.push("--wait", "40s")
	d.Run("cert", "change-ca", "drop")
	rig.Mentions(t, d.push("--wait", "40s"), "Stop trusting an old CA")
	if now := d.read("sites", "b", "pki", "ca.crt"); now != d.read("pki", "ca.crt") || strings.Contains(now, oldCA) {
		t.Error("the shop's ca.crt is not the new one alone")
	}
	// A site whose pki folder could not be written has the certificates from its stored revision.
	rig.Must(t, os.WriteFile(d.Path("sites", "b", "pki", "ca.crt"), []byte(oldCA), 0o600))
	rig.Restart(d.Node("hq"), d.Node("b"))
	d.Node("b").Run("put", "sales", "under the new CA", "--follow")
}

func TestTwoOperatorsCannotUndoEachOther(t *testing.T) {
	d := newDesk(t, twoShops, "hq")
	d.push()
	rig.CopyDir(t, d.Path("pki"), d.Path("other", "pki"))
	d.WriteAs("other/network.yaml", strings.Replace(d.text, "{sales: {}}", "{sales: {}, theirs: {}}", 1))
	d.push("-c", "other/network.yaml")
	d.edit("{sales: {}}", "{sales: {}, ours: {}}")
	rig.Refused(t, d.try("config", "push", "--yes"), 1, "revision 2 from elsewhere", "--after 2")
	rig.Mentions(t, d.push("--after", "2"), "Remove queue theirs")
}

func TestAShopKeepsItsParentUntilItKnowsOfTheNext(t *testing.T) {
	d := newDesk(t, `network: acme
topology: tree
managed_from: hq
nodes:
  hq: {listen: $listen, client: $hq}
  north: {parent: hq, listen: $northListen, client: $north}
  a: {parent: hq, client: $a}
`, "hq", "north", "a")
	d.push("--wait", "40s")
	d.Node("a").Stop()
	const added = "channels: [{from: a, to: north}]\nnodes:"
	d.edit("nodes:", added)
	d.push()
	d.edit(added, "nodes:", "a: {parent: hq", "a: {parent: north")
	rig.Refused(t, d.try("config", "push", "--yes"), 1, "takes the last line from 1 node (a)")
	d.Start("a")
	d.await(2, revision.Current, "hq", "north", "a")
	d.push()
	d.await(3, revision.Current, "hq", "north", "a")
}

func TestAPushCannotLockTheOperatorsOut(t *testing.T) {
	d := newDesk(t, twoShops, "hq")
	d.edit("nodes:", fmt.Sprintf("users: {ops: {password_hash: '%s', admin: true, nodes: [a]}}\nnodes:", hash(t, "secret")))
	rig.Refused(t, d.try("config", "push", "--yes"), 1, "leaves hq without an admin", "--force")
	d.edit(", nodes: [a]", "")
	d.push()
}

func TestAWaitSaysThatThePushMayHaveMovedItsAddress(t *testing.T) {
	d := newDesk(t, twoShops, "hq")
	d.edit("client: $hq", "client: $moved")
	rig.Refused(t, d.try("config", "push", "--yes", "--wait", "40s"), 3, "on its way", "-s "+d.Address("moved"))
}

func TestARemovedLoginStaysRemovedAfterARollback(t *testing.T) {
	till := fmt.Sprintf("  till: {password_hash: '%s', allow: [{put: '*'}]}\n", hash(t, "till"))
	d := newDesk(t, twoShops+fmt.Sprintf("users:\n  ops: {password_hash: '%s', admin: true}\n", hash(t, "ops"))+till, "hq", "a")
	d.login = d.as("ops", "ops")
	put := append([]string{"put", "sales", "one"}, d.as("till", "till")...)
	d.Node("a").Run(put...)
	d.edit(till, "", "a: {role: shop,", "a: {role: shop, uplink: {lines: [$closed]},")
	d.push("--rollback-after", "100ms")
	d.await(0, revision.RolledBack, "a")
	rig.Refused(t, d.Node("a").Try(nil, put...), 1, "password")
	rig.Restart(d.Node("a"))
	rig.Refused(t, d.Node("a").Try(nil, put...), 1, "password")
}

func TestOnDemandShopsAreReached(t *testing.T) {
	text := strings.NewReplacer("a: {role: shop,", "a: {role: shop, uplink: {mode: on_demand, idle: 100ms, poll: 1s},",
		"b: {role: shop,", "b: {role: shop, listen: $bListen, uplink: {mode: on_demand, idle: 100ms},").Replace(twoShops)
	d := newDesk(t, text, "hq", "a", "b")
	d.push("--wait", "40s")
	d.Node("hq").AwaitChannel("b", "idle")
	d.edit("      sales: {remote", "      extra: {}\n      sales: {remote")
	d.push("--wait", "40s")
	d.Node("hq").AwaitChannel("b", "idle")
}

func TestANeighbourOfTheEarlierReleaseIsLeftAlone(t *testing.T) {
	d := newDesk(t, twoShops, "hq", "a")
	d.install("b")
	old := d.Node("b")
	old.Binary = rig.EarlierRelease(t)
	d.WriteAs(old.File, strings.Replace(d.text, "managed_from: hq\n", "", 1))
	old.Start()
	d.push()
	d.await(1, revision.Current, "hq", "a")
	rig.Mentions(t, d.await(0, revision.Pending, "b").Reason, "upgrade")
	old.Run("put", "sales", "as before", "--follow")
	old.Run("put", "sys.replies", "unwanted")
	old.Run("get", "sys.replies", "--reject")
	rig.Until(t, func() error {
		report := d.run("status", "--network")
		if !strings.Contains(report, "On b, without --at: ") || !strings.Contains(report, "b runs a different network file") ||
			strings.Count(report, "different network file") != 1 {
			return errors.New(report)
		}
		return nil
	})
	if slices.ContainsFunc(old.Status().Channels, func(c admin.Channel) bool { return c.LastError != "" }) {
		t.Errorf("its channel has suffered: %+v", old.Status().Channels)
	}
}
