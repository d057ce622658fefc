package router_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/route"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/sitetest"
	"github.com/postroad-mq/postroad/queue"
)

const tree = `network: test
topology: tree
nodes:
  hq: {listen: 127.0.0.1:1, queues: {orders: }}
  north: {parent: hq, listen: 127.0.0.1:2, queues: {orders: , private: {accept_from: [hq]}}}
  south: {parent: hq, queues: {orders: }}
  oslo: {parent: north, queues: {orders: }}
clusters:
  work: {members: [orders@north, orders@south]}
`

func TestAMessageWaitsForItsNextHop(t *testing.T) {
	site := sitetest.New(t, tree, "hq")
	for i, to := range []string{"orders", "orders@oslo", "work", "work"} {
		site.Put(to, "hq", fmt.Sprint(i))
	}
	site.Expect("orders=1", "orders@oslo/north=1", "orders@north/north=1", "orders@south/south=1")
}

func TestWaitingMessagesFollowANewRoute(t *testing.T) {
	site := sitetest.New(t, tree, "hq")
	site.Put("orders@oslo", "hq", "1")
	site.Router.Reload(sitetest.Load(t, strings.Replace(tree, "oslo: {parent: north", "oslo: {parent: hq", 1)))
	if waiting := router.NewRerouter(site.Router, site.Units, site.Log).Release(t.Context(), "north"); waiting != 1 {
		t.Errorf("%d were waiting", waiting)
	}
	site.Expect("orders@oslo/oslo=1")
}

func TestArrivalsAreHeldToTheNetworkFile(t *testing.T) {
	site := sitetest.New(t, tree, "north")
	u, err := site.Units.Default()
	if err != nil {
		t.Fatal(err)
	}
	arrivals := router.NewArrivals(site.Router, site.Units, func(string) {})
	for _, c := range []struct {
		peer, origin, to string
		hops             uint8
		want             error
	}{
		{"hq", "south", "orders@oslo", 1, nil},
		{"hq", "hq", "private@north", 0, nil},
		{"oslo", "oslo", "private@north", 0, fault.Denied},
		{"oslo", "hq", "private@north", 0, fault.Denied}, // a branch cannot speak for the head office
		{"oslo", "new", "orders@hq", 0, fault.Full},      // it waits for a reload
		{"hq", "hq", "new@north", 0, fault.Full},
		{"hq", "hq", "orders@oslo", route.MaxHops, fault.Invalid},
	} {
		err := u.UpdateWait(t.Context(), func(tx *queue.Tx) error {
			m := &queue.Incoming{Header: message.Header{ID: "1", Origin: c.origin}}
			m.Hops = c.hops
			_, _, err := arrivals.NewSink(c.peer, c.to).Choose(tx, m)
			return err
		})
		if !errors.Is(err, c.want) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
