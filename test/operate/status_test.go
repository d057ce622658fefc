package operate

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

// problems returns all that a node's status says needs attention.
func problems(n *rig.Node) string { return fmt.Sprintf("%+v", n.Status().Problems) }

func TestARefusedReloadIsAProblemUntilOneSucceeds(t *testing.T) {
	network, hq, _ := rig.TwoNodes(t, rig.TwoSites)
	hq.Start()
	network.WriteAs("network.yaml", rig.TwoSites+"colour: blue\n")
	rig.Refused(t, hq.Try(nil, "reload"), 2)
	rig.Mentions(t, problems(hq), "reload was refused", "colour")
	network.Write(rig.TwoSites)
	hq.Run("reload")
	if strings.Contains(problems(hq), "reload") {
		t.Fatal(problems(hq))
	}
}

func TestTheClientsCertificateIsWatched(t *testing.T) {
	network, hq, _ := rig.TwoNodes(t, rig.TwoSites)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(48 * time.Hour), IPAddresses: []net.IP{net.ParseIP(strings.Split(hq.Client, ":")[0])}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	rig.Must(t, err)
	secret, err := x509.MarshalPKCS8PrivateKey(key)
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(network.Path("own.crt"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	rig.Must(t, os.WriteFile(network.Path("own.key"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret}), 0o600))
	network.Write(strings.Replace(rig.TwoSites, "    client: $hq\n", "    client: $hq\n    tls: {cert: own.crt, key: own.key}\n", 1))
	hq.Start()
	hq.AwaitLog("`tls` certificate.*event=certificate")
	status := network.Run("status", "--json", "--ca", "own.crt", "-s", hq.Client)
	rig.Mentions(t, status.Out, "which clients check, expires on", "tls_certificate_expires")
}

func TestAnOnDemandSiteThatStopsCallingIsAProblem(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, strings.Replace(rig.TwoSites, "    parent: hq\n",
		"    parent: hq\n    uplink: {mode: on_demand, idle: 1s, poll: 1s}\n", 1))
	hq.Start() // and shop never calls
	hq.Run("put", "prices@shop", "waits")
	rig.Until(t, func() error {
		if r := hq.Try(nil, "status", "--check"); r.Code != 1 || !strings.Contains(r.Err, "shop has not called") {
			return fmt.Errorf("%+v", r)
		}
		return nil
	})
	rig.Mentions(t, hq.Run("status", "--network").Out, "1 unreachable")
	network.Start("shop")
	rig.Drain(t, shop, "prices", []string{"waits"})
	if strings.Contains(problems(hq), "not called") {
		t.Fatal(problems(hq))
	}
}

func TestRenamingANode(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.TwoSites)
	shop.Start()
	orders := rig.Numbered("order", 50)
	shop.PutLines("orders", orders, "--reply-to", "prices@shop")
	rig.Must(t, os.WriteFile(network.Path("large"), make([]byte, 1<<20), 0o600))
	shop.Run("put", "capped@hq", "--file", "large")
	shop.Stop()

	network.Write(strings.NewReplacer("  shop:", "  store:", "$shop", "$store").Replace(rig.TwoSites))
	store := network.Node("store")
	store.Start()
	rig.Mentions(t, problems(store), shop.DataDir(), "postroad rename shop store")
	store.Stop()
	rig.Refused(t, network.Try(nil, "rename", "shop", "store"), 1, "never overwrites")
	rig.Refused(t, network.Try(nil, "rename", "shpo", "store"), 1, "not a data folder")
	rig.Must(t, os.RemoveAll(store.DataDir()))

	network.Run("rename", "shop", "store")
	network.Start("hq", "store")
	hq.AwaitDepth("capped", 1)
	hq.AwaitDepth("orders", len(orders))
	rig.Mentions(t, hq.Run("get", "orders", "--peek", "--json").Out, `"origin":"store"`, `"reply_to":"prices@store"`)
	rig.Drain(t, hq, "orders", orders)
	if found := store.Status().Problems; len(found) > 0 {
		t.Fatalf("%+v", found)
	}
}

func TestRenamingANodeWithMessagesInCustody(t *testing.T) {
	const file = `network: acme
topology: tree
nodes:
  hq: {listen: $listen_hq, client: $hq, queues: {orders: {custody: {keep: 1h}}}}
  relay: {parent: hq, listen: $listen_relay, client: $relay}
  shop: {parent: relay, client: $shop}
`
	network, nodes := rig.StartAll(t, file, "hq", "relay", "shop")
	hq, relay, shop := nodes[0], nodes[1], nodes[2]
	awaitUnconfirmed := func(want int64) {
		rig.Until(t, func() error {
			var waiting, unconfirmed int64
			for _, q := range rig.Ask(shop, admin.ListQueues, admin.None{}) {
				if q.Name == "orders@hq" {
					waiting, unconfirmed = waiting+q.Messages, unconfirmed+q.Unconfirmed
				}
			}
			if waiting > 0 || unconfirmed != want {
				return fmt.Errorf("%d wait, and %d are unconfirmed", waiting, unconfirmed)
			}
			return nil
		})
	}
	shop.Run("put", "orders@hq", "confirmed")
	awaitUnconfirmed(0)
	rig.Drain(t, hq, "orders", []string{"confirmed"})
	hq.Stop()
	shop.Run("put", "orders@hq", "at the relay")
	awaitUnconfirmed(1)
	shop.Stop()
	relay.Stop()
	rig.Must(t, os.RemoveAll(relay.DataDir()))

	network.Write(strings.NewReplacer("  shop:", "  store:", "$shop", "$store").Replace(file))
	network.Run("rename", "shop", "store")
	network.Start("hq", "relay", "store")
	store := network.Node("store")
	store.AwaitDepth("sys.dead", 1)
	store.Run("put", "orders@hq", "later")
	store.Run("queue", "redrive", "sys.dead")
	rig.Drain(t, hq, "orders", []string{"later", "at the relay"})
	if log := store.Log(); strings.Contains(log, "no longer knows") {
		t.Errorf("it takes its new name for a neighbour's loss: %s", log)
	}
}
