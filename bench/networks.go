//go:build linux

package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/cmd/internal/load"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

var networkRows = []row{
	{
		name: "failover", sides: []side{{"postroad", failover}},
		lines: []line{
			{work: "A mesh delivers new messages after its relay is killed", ours: "postroad.seconds", unit: " s", target: atMost(5)},
		},
	},
	{
		name: "check", sides: []side{{"postroad", checkTree}},
		lines: []line{{work: "`config check` of a tree of 5,000 nodes", ours: "postroad.seconds", unit: " s", target: atMost(1)}},
	},
	{
		name: "star", once: true, sides: []side{star("postroad", 500), star("fifty", 50)},
		lines: []line{
			{"The hub of 500 spokes: resident memory", "postroad.memory", " MiB", "fifty.memory", "50 spokes", atMost(10), ""},
			{"Its idle CPU, of one core", "postroad.cpu", "%", "fifty.cpu", "50 spokes", atMost(10), ""},
		},
	},
}

// failover sends a message every 10 ms through a relay, and kills it. The relay then returns with what it holds.
func failover(t *trial) figures {
	n := rig.New(t, `
network: bench
topology: mesh
nodes:
  hq: {listen: $listen1, client: $hq, queues: {orders: {}}}
  relay: {listen: $listen2, client: $relay}
  shop: {listen: $listen3, client: $shop}
channels:
  - {from: shop, to: hq, cost: 10}
`)
	t.start(n, "hq", "relay", "shop")
	shop, relay := n.Node("shop"), n.Node("relay")
	relay.AwaitChannel("hq", "up")
	shop.AwaitChannel("hq", "up")
	t.await("the route through the relay", func() bool {
		return slices.ContainsFunc(rig.Ask(shop, admin.ListRoutes, admin.None{}),
			func(r admin.Route) bool { return r.Node == "hq" && r.Via == "relay" && r.Up })
	})
	producer, consumer := t.dial(shop), t.getter(n.Node("hq"), "orders")
	var arrived sync.Map
	var count, newest atomic.Int64
	consumed := t.background(func() error {
		for {
			d, err := consumer.Receiver.Receive(t.ctx)
			if err != nil || string(d.Body) == "end" {
				return err
			}
			d.AckAsync()
			i, err := strconv.ParseInt(string(d.Body), 10, 64)
			if _, repeated := arrived.LoadOrStore(i, true); err != nil || repeated {
				return fmt.Errorf("message %q is a repeat, or was never sent", d.Body)
			}
			count.Add(1)
			newest.Store(max(i, newest.Load()))
		}
	})
	var sent int64
	put := func(body string) {
		_, err := producer.Put(t.ctx, client.Message{Queue: "orders@hq", Body: []byte(body)})
		t.must(err)
	}
	sendUntilNewerThan := func(i int64) {
		for newest.Load() <= i {
			sent++
			put(fmt.Sprint(sent))
			t.pause(10 * time.Millisecond)
		}
	}
	sendUntilNewerThan(50)
	elapsed := seconds(func() {
		relay.Kill()
		sendUntilNewerThan(sent)
	})
	relay.Start()
	t.await("every message", func() bool { return count.Load() == sent })
	shop.AwaitDepth("orders@hq", 0)
	relay.AwaitDepth("orders@hq", 0)
	put("end")
	consumed()
	return figures{"seconds": elapsed}
}

func checkTree(t *trial) figures {
	var file strings.Builder
	file.WriteString("network: bench\ntopology: tree\nnodes:\n  n0: {listen: \"127.0.0.1:10000\", queues: {orders: {}}}\n")
	nodes := t.scaled(5000)
	for i := 1; i < nodes; i++ {
		fmt.Fprintf(&file, "  n%d: {parent: n%d, listen: \"127.0.0.1:%d\", queues: {orders: {remote: orders@n0}, work: {}}}\n",
			i, (i-1)/10, 10000+i)
	}
	n := &rig.Network{T: t, Dir: t.TempDir()}
	t.must(os.WriteFile(n.Path("network.yaml"), []byte(file.String()), 0o600))
	return figures{"seconds": seconds(func() { n.Run("config", "check", "-c", "network.yaml") })}
}

// star runs a hub in its own process, and the spokes under `postroad up`. Once each has delivered, the hub is left idle.
func star(name string, size int) side {
	return side{name, func(t *trial) figures {
		spokes := t.scaled(size)
		var file strings.Builder
		file.WriteString("network: bench\ntopology: star\nhub: hq\nnodes:\n")
		for i := range spokes {
			fmt.Fprintf(&file, "  spoke%d: {client: $spoke%[1]d}\n", i)
		}
		n := rig.New(t, file.String()+"  hq: {listen: $listen, client: $hq, queues: {orders: {}}}\n")
		t.start(n, "hq")
		// `up` runs every node of its file, so there the hub is a stand-in that nobody dials.
		n.WriteAs("spokes.yaml", file.String()+
			"  hq: {listen: $unused, advertise: $listen, client: $standin, queues: {orders: {}}}\ndata: spokes\n")
		t.daemon("CLIENT", rig.Binary, "up", "-c", n.Path("spokes.yaml"))
		s := load.NewStream(100)
		for i := range spokes {
			p := load.Putter{Client: t.dial(n.Node(fmt.Sprint("spoke", i))), Message: client.Message{Queue: "orders@hq"}}
			t.must(s.Produce(t.ctx, p, i, 1))
		}
		hub := n.Node("hq")
		t.must(s.Consume(t.ctx, t.getter(hub, "orders"), spokes, 1))
		t.pause(time.Duration(t.scaled(2000)) * time.Millisecond)
		before := cpuSeconds(hub.PID())
		elapsed := seconds(func() { t.pause(time.Duration(t.scaled(5000)) * time.Millisecond) })
		got := figures{"cpu": 100 * (cpuSeconds(hub.PID()) - before) / elapsed, "memory": t.memory(hub.PID(), resident)}
		for _, c := range hub.Status().Channels {
			if c.State != "up" {
				t.Fatalf("the channel to %s is %s: %s", c.Peer, c.State, c.LastError)
			}
		}
		return got
	}}
}
