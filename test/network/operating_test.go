package network

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/test/rig"
)

// The procedures of docs/guides/operating.md.

// install unpacks a node's bundle into a folder of its own, as on another machine, and has the node run from there.
func install(t *testing.T, network *rig.Network, name, folder string) *rig.Node {
	t.Helper()
	network.Run("config", "bundle", "--node", name)
	rig.Must(t, os.Mkdir(network.Path(folder), 0o700))
	bundle := network.Path(name + ".tar.gz")
	if out, err := exec.Command("tar", "-xzf", bundle, "-C", network.Path(folder)).CombinedOutput(); err != nil {
		t.Fatalf("tar: %v: %s", err, out)
	}
	rig.Must(t, os.Remove(bundle))
	n := network.Node(name)
	n.File = folder + "/network.yaml"
	return n
}

func TestAddingABranch(t *testing.T) {
	network, nodes := rig.StartAll(t, tree, "hq", "north", "south", "rome")
	hq, north, rome := nodes[0], nodes[1], nodes[3]
	network.Write(tree + "  bergen: {parent: north, role: leaf, client: $bergen}\n")
	bergen := install(t, network, "bergen", "site")
	north.Run("reload")
	bergen.Start()

	// It can send before hq has the new file, and reaches nodes that never get it.
	bergen.Run("put", "inbox@rome", "from the new branch")
	bergen.AwaitDepth("inbox@rome", 0)
	hq.Run("reload")
	rig.Drain(t, rome, "inbox", []string{"from the new branch"})
	hq.Run("put", "inbox@bergen", "welcome")
	rig.Drain(t, bergen, "inbox", []string{"welcome"})
}

func TestReplacingADeadMachine(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.TwoSites)
	install(t, network, "shop", "old")
	network.Start("hq", "shop")
	hq.AwaitChannel("shop", "up")
	shop.Kill()
	hq.Run("put", "prices@shop", "waited for the new machine")

	replaced := network.Run("cert", "replace", "shop")
	network.Write(rig.TwoSites + regexp.MustCompile(`revoked: \[.*\]`).FindString(replaced.Out+replaced.Err) + "\n")
	hq.Run("reload")
	shop.Start() // as a thief would
	hq.AwaitLog("shop.*revoked")
	shop.Kill()

	install(t, network, "shop", "new").Start()
	rig.Drain(t, shop, "prices", []string{"waited for the new machine"})
	hq.AwaitLog("event=peer_reset")
}

func TestColdStandby(t *testing.T) {
	file := rig.TwoSites + "channels: [{from: shop, to: hq, lines: [$LISTEN, $STANDBY]}]\n"
	network, hq, shop := rig.TwoNodes(t, file)
	network.Start("hq", "shop")
	shop.Run("put", "orders", "in the backup")
	hq.AwaitDepth("orders", 1)
	shop.Run("channel", "pause", "hq")
	hq.Run("put", "prices@shop", "sent after the backup")
	hq.Run("backup", "hq.backup")
	shop.Run("channel", "resume", "hq")
	rig.Drain(t, shop, "prices", []string{"sent after the backup"})
	hq.Kill()
	shop.Run("put", "orders", "during the outage")

	network.WriteAs("standby.yaml", strings.Replace(file, "listen: $LISTEN", "listen: $STANDBY", 1)+"data: standby\n")
	network.Run("restore", "-c", "standby.yaml", "--node", "hq", "hq.backup")
	hq.File = "standby.yaml"
	hq.Start()
	hq.Run("queue", "resume", "--all")
	rig.Drain(t, hq, "orders", []string{"in the backup", "during the outage"})
	hq.AwaitDepth("prices@shop", 0)
	shop.AwaitDepth("prices", 0)
}

func TestDoctor(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.BehindProxy)
	doctor := func() rig.Result { return network.Try(nil, "doctor", "--node", "shop") }
	matches := func(r rig.Result, code int, patterns ...string) {
		t.Helper()
		for _, pattern := range patterns {
			if r.Code != code || !regexp.MustCompile(pattern).MatchString(r.Out) {
				t.Fatalf("want exit code %d and %q: %+v", code, pattern, r)
			}
		}
	}
	matches(doctor(), 1, `certificate +ok`, `disk +ok`, `line to hq +fail.*neither`, `node +warn`)

	rig.ProxyToHub(network)
	network.Start("hq", "shop")
	shop.AwaitChannel("hq", "up")
	matches(doctor(), 0, `line to hq +warn.*by TCP`, `channel to hq +ok.*same network file`, `clock of hq +ok`)

	rig.ForwardTCP(t, network.Address("PROXY"), network.Address("LISTEN"))
	network.Write(rig.BehindProxy + "unknown_destination_wait: 1h\n")
	hq.Run("reload")
	matches(doctor(), 0, `line to hq +ok`, `node +warn.*reload`)
	rig.ConnectedOnce(t, shop)
}
