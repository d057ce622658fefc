package serve

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/plan"
)

// The second half of the demo: custody brings back what a destroyed relay held.

const demoKioskOrders = 1000

const demoRelayNodes = `  relay: {parent: hq, listen: "%s", client: "%s"}
  kiosk: {parent: relay, client: "%s"}
`

func (d *demo) addRelay(ctx context.Context) error {
	addresses, err := freeAddresses(3)
	if err != nil {
		return err
	}
	d.relay, d.kiosk = addresses[1], addresses[2]
	if err := d.extendNetwork(fmt.Sprintf(demoRelayNodes, addresses[0], d.relay, d.kiosk)); err != nil {
		return err
	}
	if _, err := awaitStatus(ctx, d.relay, isConnected); err != nil {
		return err
	}
	d.say("The running nodes have read the file again, and the new channels are up.")
	return nil
}

func (d *demo) fillRelay(ctx context.Context) error {
	if err := d.fleet.stop(daemon{node: "hq"}); err != nil {
		return err
	}
	c, err := client.Dial(ctx, d.kiosk, client.Options{})
	if err != nil {
		return err
	}
	defer c.Close()
	if err := putOrders(ctx, c, demoKioskOrders); err != nil {
		return err
	}
	_, err = awaitStatus(ctx, d.kiosk, func(s *admin.Status) bool {
		return waiting(s) == 0 && unconfirmed(s) == demoKioskOrders
	})
	if err != nil {
		return err
	}
	d.say("The relay holds all %d orders. The queue has custody, so the kiosk keeps a copy of each.", demoKioskOrders)
	return nil
}

func (d *demo) destroyRelay(ctx context.Context) error {
	if err := d.fleet.stop(daemon{node: "relay"}); err != nil {
		return err
	}
	if err := os.RemoveAll(plan.Open(d.fleet.network).Node("relay").DataDir); err != nil {
		return err
	}
	d.say("Deleted the relay's data folder, with the orders in it.")
	for _, name := range []string{"hq", "relay"} {
		if err := d.fleet.start(daemon{node: name}); err != nil {
			return err
		}
	}
	began := time.Now()
	if _, err := awaitStatus(ctx, d.kiosk, func(s *admin.Status) bool { return waiting(s)+unconfirmed(s) == 0 }); err != nil {
		return err
	}
	d.say("The relay started empty. The kiosk sent its copies, and hq confirmed them in %s.", time.Since(began).Round(time.Millisecond))
	got, err := d.takeOrders(ctx)
	if err != nil {
		return err
	}
	want := demoOrderList(demoKioskOrders)
	slices.Sort(got) // custody promises no order for what it sends again
	slices.Sort(want)
	if err := compareOrders(got, want); err != nil {
		return err
	}
	d.say("ok  all %d orders from the kiosk arrived, once each", demoKioskOrders)
	return nil
}

func unconfirmed(s *admin.Status) (copies int64) {
	for _, q := range s.Queues {
		copies += q.Unconfirmed
	}
	return copies
}
