package push

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/crypto/bcrypt"

	"github.com/postroad-mq/postroad/internal/revision"
	"github.com/postroad-mq/postroad/test/rig"
)

const chainOfShops = `network: acme
topology: tree
managed_from: hq
users:
  boss: {password_hash: "BOSS", admin: true}
  till: {password_hash: "TILL", allow: [{put: "*"}]}
clusters:
  work: {members: [{queue: sales@hq, weight: 1}, {queue: sales@north, weight: 1}]}
roles:
  shop:
    queues:
      jobs: {retries: 0}
nodes:
  hq: {listen: $old, client: $hq, queues: {sales: {}}}
  north: {parent: hq, listen: $northListen, client: $north, queues: {sales: {}}}
  a: {role: shop, parent: hq, client: $a}
  stolen: {role: shop, parent: north, client: $stolen}
  away: {role: shop, parent: north, client: $away}
`

// hash returns a password_hash that is cheap to check, as it is written for package rig.
func hash(t *testing.T, password string) string {
	text, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	rig.Must(t, err)
	return strings.ReplaceAll(string(text), "$", "$$")
}

func (d *desk) as(user, password string) []string {
	path := d.Path(password + ".password")
	rig.Must(d.t, os.WriteFile(path, []byte(password), 0o600))
	return []string{"--user", user, "--password-file", path}
}

// After their first start, the shops are changed only from the head office. One of them is offline throughout.
func TestOneDeskRunsTheNetwork(t *testing.T) {
	oldHash := hash(t, "old")
	text := strings.NewReplacer("BOSS", hash(t, "boss"), "TILL", oldHash).Replace(chainOfShops)
	d := newDesk(t, text, "hq", "north", "a", "stolen", "away")
	d.login = d.as("boss", "boss")
	d.await(0, revision.Current, "hq", "north", "a", "stolen", "away")
	d.Node("away").Stop()
	online := []string{"hq", "north", "a", "added"}
	put := func(node, password, queue string) rig.Result {
		return d.Node(node).Try(nil, append([]string{"put", queue, "from " + node}, d.as("till", password)...)...)
	}

	// A shop, a queue, a weight and a password.
	d.edit("  a: {", "  added: {role: shop, parent: hq, client: $added}\n  a: {", "      jobs:", "      returns: {}\n      jobs:",
		"north, weight: 1", "north, weight: 3", oldHash, hash(t, "new"))
	rig.Mentions(t, d.push(), "Revision 1 goes to 6 nodes.", "Add 1 node (added).", "Add queue returns at 3 nodes (a, away, stolen).",
		"Change `weight` of member sales@north of cluster work from 1 to 3.", "Change `password_hash` of user till.")
	d.install("added")
	d.Start("added")
	d.await(1, revision.Current, append(online, "stolen")...)
	rig.Refused(t, put("a", "old", "returns"), 1, "password")
	rig.Refused(t, put("added", "new", "returns@a"), 0)
	rig.Mentions(t, d.run("cluster", "ls", "--json"), `"weight":3`)

	// Every certificate is renewed, and one is revoked.
	d.Run("cert", "renew")
	d.edit("users:", d.Run("cert", "replace", "stolen").Out+"users:")
	rig.Mentions(t, d.push(), "Renew the certificate of 5 nodes", "Revoke the certificate", "Expect a new key")
	d.await(2, revision.Current, online...)
	d.Node("north").AwaitLog(`stolen.*is revoked`)
	if strings.Contains(d.Node("stolen").Log(), "applied revision 2") {
		t.Error("the revoked node was given the revision")
	}

	// The head office's port moves, in two steps.
	d.edit("listen: $old", "listen: $new")
	rig.Refused(t, d.try("config", "push", "--yes"), 1, "takes the last line from 5 nodes", "--force")
	lines := "uplink: {lines: [$old, $new]}, parent: hq"
	d.text = strings.ReplaceAll(d.text, "parent: hq", lines)
	d.edit("listen: $new", "listen: $old")
	d.push()
	d.await(3, revision.Current, online...)
	d.text = strings.ReplaceAll(d.text, lines, "parent: hq")
	d.edit("listen: $old", "listen: $new")
	d.push()
	d.await(4, revision.Current, online...)
	rig.Mentions(t, d.run("channel", "ls"), d.Address("new"))

	// A shop's dead letter is sent again, and its log is read.
	at := func(args ...string) string { return d.run(append(args, "--at", "a", "--at-wait", "40s")...) }
	d.run("put", "jobs@a", "stocktaking", "--follow")
	d.Node("a").Run(append([]string{"get", "jobs", "--wait", "40s", "--reject"}, d.login...)...) // as the shop's own program does
	rig.Mentions(t, at("get", "sys.dead", "--peek", "--wait", "40s"), "stocktaking")
	rig.Mentions(t, at("queue", "redrive"), "redrove 1 message")
	rig.Mentions(t, at("get", "jobs", "--peek"), "stocktaking")
	rig.Mentions(t, at("logs"), "applied revision 4, by boss", "operation=queue.redrive")
	rig.Refused(t, d.try("logs", "--at", "away"), 3, "nothing was done there")

	// The shop that was away catches up, and keeps what it has learned.
	rig.Refused(t, d.try("config", "push", "--wait", "1ms"), 4, "away (pending)")
	d.Start("away")
	d.await(4, revision.Current, "away")
	for _, site := range []string{"a", "away"} {
		if d.read("sites", site, "pki", site+".crt") != d.read("pki", site+".crt") {
			t.Errorf("%s does not have its renewed certificate", site)
		}
	}
	rig.Restart(d.Node("hq"), d.Node("away"))
	rig.Refused(t, put("away", "new", "returns@added"), 0)
	rig.Mentions(t, d.Node("added").Run(append([]string{"get", "returns", "--wait", "40s"}, d.login...)...).Out, "from away")

	rig.Mentions(t, d.run("config", "history"), "boss", "Add queue returns")
	if d.run("config", "show") != d.read("network.yaml") || !strings.Contains(d.run("config", "show", "1"), d.Address("old")) {
		t.Error("`config show` does not print the files as they were")
	}
}
