// Package custody tests on the built binary that messages in custody survive the loss of relays and destinations.
package custody

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const chain = `network: acme
topology: tree
nodes:
  hq:
    listen: $HQ
    client: $hq
    max_message_size: 1MiB
    queues:
      sales: {custody: true}
      files: {custody: true, inbox: in}
      kept: {custody: {keep: 1h}}
      capped: {custody: true, max_messages: 10}
      plain:
  region: {parent: hq, listen: $REGION, client: $region}
  shop:
    parent: region
    client: $shop
    queues:
      files: {remote: files@hq, outbox: {dir: out, settle: 10ms}}
      receipts:
`

func startChain(t *testing.T) (network *rig.Network, hq, region, shop *rig.Node) {
	network, nodes := rig.StartAll(t, chain, "hq", "region", "shop")
	rig.AwaitChannels(t, nodes...)
	return network, nodes[0], nodes[1], nodes[2]
}

// destroy gives a node an empty disk, and starts it again.
func destroy(t *testing.T, n *rig.Node) {
	n.Kill()
	rig.Must(t, os.RemoveAll(n.DataDir()))
	n.Start()
}

// awaitCopies waits until the node keeps so many copies for a destination, of which so many are not confirmed.
func awaitCopies(t *testing.T, n *rig.Node, to string, copies, unconfirmed int64) {
	t.Helper()
	rig.Until(t, func() error {
		var got admin.Queue
		for _, q := range rig.Ask(n, admin.ListQueues, admin.None{}) {
			if q.Name == to {
				got.InCustody, got.Unconfirmed = got.InCustody+q.InCustody, got.Unconfirmed+q.Unconfirmed
			}
		}
		if got.InCustody != copies || got.Unconfirmed != unconfirmed {
			return fmt.Errorf("%s keeps %d for %s with %d unconfirmed, want %d and %d", n.Name, got.InCustody, to, got.Unconfirmed, copies, unconfirmed)
		}
		return nil
	})
}

func problems(n *rig.Node) string { return fmt.Sprint(n.Status().Problems) }

func await(t *testing.T, text func() string, part string) {
	t.Helper()
	rig.Until(t, func() error {
		if got := text(); !strings.Contains(got, part) {
			return fmt.Errorf("%q is missing from %s", part, got)
		}
		return nil
	})
}

func neverResent(t *testing.T, n *rig.Node) {
	t.Helper()
	if strings.Contains(n.Log(), "event=resent") {
		t.Fatalf("%s sent messages again", n.Name)
	}
}
