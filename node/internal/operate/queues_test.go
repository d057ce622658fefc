package operate

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/sitetest"
	"github.com/postroad-mq/postroad/queue"
)

const twoNodes = `network: test
topology: tree
nodes:
  hq: {listen: 127.0.0.1:1, queues: {orders: , held: }}
  shop: {parent: hq, queues: {prices: }}
`

func newQueueOps(t *testing.T) (*queueOps, *sitetest.Site) {
	site := sitetest.New(t, twoNodes, "hq")
	return &queueOps{router: site.Router, units: site.Units, broker: site.Broker, events: site.Events}, site
}

func TestFindMoveAndPurgeTakeOnlyWhatIsSelected(t *testing.T) {
	ops, site := newQueueOps(t)
	for _, id := range []string{"a", "b", "c"} {
		site.Put("orders", "shop", id)
	}
	only := func(id string) admin.Selection {
		return admin.Selection{Queue: "orders", Selector: message.Selector{ID: id}}
	}
	if count, err := ops.move(t.Context(), admin.Move{Selection: only("a"), To: "prices@shop"}); err != nil || count.Messages != 1 {
		t.Fatal(count, err)
	}
	if count, err := ops.purge(t.Context(), only("b")); err != nil || count.Messages != 1 {
		t.Fatal(count, err)
	}
	site.Expect("orders=1", "prices@shop/shop=1")
	found, err := ops.find(t.Context(), admin.Search{Selection: admin.Selection{Queue: "prices@shop"}})
	if err != nil || len(found) != 1 || found[0].ID != "a" || found[0].Origin != "hq" {
		t.Fatalf("%+v, %v", found, err)
	}
}

func TestAnotherNodesDeadLettersAndEventsAreRefused(t *testing.T) {
	ops, site := newQueueOps(t)
	site.Put("sys.dead", "hq", "own")
	for _, name := range []string{"sys.dead@shop", "sys.events@shop"} {
		there := admin.Selection{Queue: name}
		_, findErr := ops.find(t.Context(), admin.Search{Selection: there})
		_, purgeErr := ops.purge(t.Context(), there)
		_, moveErr := ops.move(t.Context(), admin.Move{Selection: there, To: "held"})
		_, redriveErr := ops.redrive(t.Context(), admin.Selection{Queue: "sys.dead@shop"})
		for i, err := range []error{findErr, purgeErr, moveErr, redriveErr, ops.pause(t.Context(), admin.QueueName{Queue: name}, true)} {
			if !errors.Is(err, fault.Invalid) || !strings.Contains(err.Error(), "--at shop") {
				t.Errorf("operation %d on %s: %v", i, name, err)
			}
		}
	}
	// What waits here on its way there can still be reached.
	site.Put("sys.dead@shop", "hq", "on its way")
	if count, err := ops.purge(t.Context(), admin.Selection{Queue: "sys.dead@shop"}); err != nil || count.Messages != 1 {
		t.Fatal(count, err)
	}
	site.Expect("sys.dead=1")
}

func TestFindDoesNotTakeAStoppedUnitForAnEmptyOne(t *testing.T) {
	ops, site := newQueueOps(t)
	site.Put("orders", "hq", "a")
	queues := nonEmpty(site.Units, func(queue.Name) bool { return true })
	if err := queues[0].Unit().Close(); err != nil {
		t.Fatal(err)
	}
	if browse(queues, message.Selector{}, func(*queue.Queue, *queue.Stored) bool { return true }) == nil {
		t.Error("browsing reported no error")
	}
	if found, err := ops.find(t.Context(), admin.Search{Selection: admin.Selection{Selector: message.Selector{ID: "a"}}}); err == nil {
		t.Errorf("it found %v, and no error", found)
	}
}

func TestOnlyAStalledQueueIsAProblem(t *testing.T) {
	_, site := newQueueOps(t)
	site.Put("orders", "hq", "a")
	found := stalledQueues(site.Units)
	found.ofStall(queue.Name{Kind: queue.Group, Queue: "billing"}, time.Minute)
	if len(found) != 1 || !found[0].Blocked || !strings.HasPrefix(found[0].What, "Consumer group billing has delivered nothing for 1m0s") {
		t.Errorf("%+v", found)
	}
}
