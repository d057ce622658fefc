package operate

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

const oneNode = `network: acme
nodes:
  hq: {client: $hq, queues: {orders: {}, returns: {}}}
`

var deadLetters = admin.Selection{Queue: "sys.dead"}

func TestOneOfTwoDeadLettersWithOneID(t *testing.T) {
	_, nodes := rig.StartAll(t, oneNode, "hq")
	hq := nodes[0]
	for _, group := range []string{"tills", "labels"} {
		hq.Try(nil, "sub", "prices.*", "--consumer", group, "--retries", "0", "--all")
	}
	hq.Run("pub", "prices.tea", "3")
	for _, group := range []string{"tills", "labels"} {
		hq.Try(nil, "sub", "prices.*", "--consumer", group, "--retries", "0", "--exec", "exit 1", "-n", "1")
	}
	hq.AwaitDepth("sys.dead", 2)
	both := rig.Ask(hq, admin.Find, admin.Search{Selection: deadLetters})
	if both[0].ID != both[1].ID {
		t.Fatalf("the letters do not share an id: %+v", both)
	}
	hq.Run("queue", "purge", "sys.dead", "--ref", both[0].Ref)
	hq.Try(nil, "queue", "purge", "sys.dead", "--ref", both[0].Ref)
	rig.Refused(t, hq.Try(nil, "queue", "purge", "sys.dead", "--ref", "zz"), 1, "is not the ref")
	if left := rig.Ask(hq, admin.Find, admin.Search{Selection: deadLetters}); len(left) != 1 || left[0].Ref != both[1].Ref {
		t.Fatalf("what is left is %+v", left)
	}
}

func TestOnlyTheCountedDeadLettersGo(t *testing.T) {
	_, nodes := rig.StartAll(t, oneNode, "hq")
	hq := nodes[0]
	kill := func(queue, prefix string, n int) {
		hq.PutLines(queue, rig.Numbered(prefix, n), "-q")
		hq.Run("get", queue, "--reject", "-n", fmt.Sprint(n))
	}
	kill("orders", "early", 5)
	kill("returns", "other", 2)
	counts := rig.Ask(hq, admin.CountDead, deadLetters)
	if want := []admin.Tally{{Value: "orders@hq", Messages: 5}, {Value: "returns@hq", Messages: 2}}; !slices.Equal(counts.For, want) {
		t.Fatalf("the counts are %+v", counts)
	}
	kill("orders", "late", 1)
	rig.Ask(hq, admin.RedriveQueue, admin.Selection{Queue: "sys.dead", For: "orders@hq", AsOf: counts.AsOf})
	rig.Drain(t, hq, "orders", rig.Numbered("early", 5))

	var left []string
	for search := (admin.BrowseSearch{Selection: deadLetters, Limit: 2}); len(left) == 0 || search.After != ""; {
		page := rig.Ask(hq, admin.Browse, search)
		for _, m := range page.Messages {
			left = append(left, *m.Body)
		}
		search.After = page.Next
	}
	rig.SameLines(t, left, append(rig.Numbered("other", 2), rig.Numbered("late", 1)...))
}

func TestAStoredFileIsReadInParts(t *testing.T) {
	network, nodes := rig.StartAll(t, oneNode, "hq")
	hq := nodes[0]
	rig.RandomFile(t, network.Path("stock.bin"), admin.MaxPartBytes+10)
	hq.Run("put", "orders", "--file", "stock.bin")
	part := admin.MessagePart{Queue: "orders", Ref: rig.Ask(hq, admin.Browse, admin.BrowseSearch{Selection: admin.Selection{Queue: "orders"}}).Messages[0].Ref}
	got := rig.Ask(hq, admin.ReadMessage, part).Data
	part.Offset = int64(len(got))
	got = append(got, rig.Ask(hq, admin.ReadMessage, part).Data...)
	want, err := os.ReadFile(network.Path("stock.bin"))
	rig.Must(t, err)
	if !bytes.Equal(got, want) {
		t.Fatalf("the %d bytes that were read are not the file's %d", len(got), len(want))
	}
}
