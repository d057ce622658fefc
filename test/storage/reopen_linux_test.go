package storage

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/disktest"
	"github.com/postroad-mq/postroad/test/rig"
)

const twoSites = `network: acme
topology: tree
nodes:
  hq:
    listen: $HQ
    client: $hq
    queues: {old: {}, filler: {}, orders: {}, feed: {}, files: {inbox: in}}
    subscriptions: [{topic: "prices.**", to: feed}]
  shop: {parent: hq, client: $shop}
`

var large = strings.Repeat("x", 100_000)

// withBacklog returns the two sites, with three messages of queue old in a finished value log of hq.
func withBacklog(t *testing.T) (network *rig.Network, hq, shop *rig.Node, valueLog string) {
	network, hq, shop = rig.TwoNodes(t, twoSites)
	network.Start("hq", "shop")
	hq.PutLines("old", []string{large, large, large})
	hq.Stop()
	hq.Start()
	return network, hq, shop, disktest.Files(t, hq.DataDir(), ".vlog")[0]
}

// carriesOn checks that the channel, the broker, an inbox and consumers work, and that nothing was given up.
func carriesOn(t *testing.T, network *rig.Network, hq, shop *rig.Node) {
	hq.AwaitLog("event=unit_reopened")
	shop.Run("put", "orders@hq", "order")
	shop.Run("put", "files@hq", "content", "--name", "file")
	hq.Run("pub", "prices.tea", "price")
	rig.Drain(t, hq, "old", []string{large, large, large})
	rig.Drain(t, hq, "orders", []string{"order"})
	rig.Drain(t, hq, "feed", []string{"price"})
	rig.Until(t, func() error { _, err := os.Stat(network.Path("in", "file")); return err })
	if strings.Contains(hq.Log(), "event=damage") {
		t.Error("hq reports damage")
	}
}

func TestUnitReopensAfterAFailedRead(t *testing.T) {
	network, hq, shop, valueLog := withBacklog(t)
	mend := disktest.CutShort(t, valueLog)
	if backup := hq.Try(nil, "backup", "hq.backup"); backup.Code == 0 {
		t.Fatal("a backup succeeded without the messages")
	}
	hq.AwaitLog("event=unit_failed")
	mend()
	carriesOn(t, network, hq, shop)
}

func TestNodeStopsWhileAReadKeepsFailing(t *testing.T) {
	_, hq, _, valueLog := withBacklog(t)
	mend := disktest.CutShort(t, valueLog)
	hq.Try(nil, "get", "old", "--peek", "--reconnect", "0")
	hq.AwaitLog("event=unit_failed")
	hq.Stop()
	mend()
	hq.Start()
	rig.Drain(t, hq, "old", []string{large, large, large})
}

func TestGetGivesUpOnABodyThatStaysMissing(t *testing.T) {
	network, hq, _ := rig.TwoNodes(t, twoSites)
	hq.Start()
	rig.Must(t, os.WriteFile(network.Path("large"), make([]byte, 1<<20), 0o600))
	hq.Run("put", "orders", "--file", "large")
	bodies, err := filepath.Glob(filepath.Join(hq.DataDir(), "units/default/spool/bodies/*"))
	rig.Must(t, err)
	rig.Must(t, os.Rename(bodies[0], network.Path("aside")))
	rig.Refused(t, hq.Try(nil, "get", "orders", "--out", "out", "--wait", "1s"), 1, "in a row were cut off")
	rig.Must(t, os.Rename(network.Path("aside"), bodies[0]))
	hq.Run("get", "orders", "--out", "out", "--wait", "30s")
	hq.AwaitDepth("orders", 0)
}

func TestUnitReopensAfterADescriptorShortage(t *testing.T) {
	network, hq, shop, _ := withBacklog(t)
	c := hq.Dial()
	var usual unix.Rlimit
	rig.Must(t, unix.Prlimit(hq.PID(), unix.RLIMIT_NOFILE, nil, &usual))
	rig.Must(t, unix.Prlimit(hq.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: usual.Max}, nil))
	// Puts go on until the store needs another file.
	for {
		if _, err := c.Put(rig.Patient(t), client.Message{Queue: "filler", Body: []byte(large)}); err != nil {
			break
		}
	}
	hq.AwaitLog("event=unit_failed")
	rig.Must(t, unix.Prlimit(hq.PID(), unix.RLIMIT_NOFILE, &usual, nil))
	carriesOn(t, network, hq, shop)
}
