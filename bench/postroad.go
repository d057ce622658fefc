//go:build linux

package main

import (
	"fmt"
	"strings"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/cmd/internal/load"
	"github.com/postroad-mq/postroad/test/rig"
)

// A route is a way from producers at one site to consumers at another, in Postroad or in a peer.
type route interface {
	producer(wait bool) load.Producer
	consumer() load.Consumer
}

// start runs nodes until the trial ends.
func (t *trial) start(n *rig.Network, names ...string) {
	n.Start(names...)
	t.Cleanup(func() {
		for _, name := range names {
			t.showCPU(name, n.Node(name).PID())
		}
	})
}

func (t *trial) dial(n *rig.Node) *client.Client {
	c, err := client.Dial(t.ctx, n.Client, client.Options{Window: load.InFlight})
	t.must(err)
	t.Cleanup(func() { c.Close() })
	return c
}

func (t *trial) getter(n *rig.Node, queue string) *load.Getter {
	c := t.dial(n)
	r, err := c.OpenReceiver(t.ctx, queue, client.ReceiveOptions{Prefetch: load.InFlight})
	t.must(err)
	return &load.Getter{Client: c, Receiver: r}
}

// A chain is a line of nodes. The last has the queues orders and files, and the inbox of files is the folder "in".
type chain struct {
	t *trial
	*rig.Network
	from, to *rig.Node
}

// newChain starts a chain on loopback. channel holds any settings of its channels.
func newChain(t *trial, hops int, channel string) chain {
	return newChainWith(t, hops, fmt.Sprintf("channel: {%s}", channel))
}

// newChainWith is newChain with any keys under `defaults`.
func newChainWith(t *trial, hops int, defaults string) chain {
	var file strings.Builder
	fmt.Fprintf(&file, "network: bench\ntopology: tree\ndefaults: {%s}\nnodes:\n", defaults)
	file.WriteString("  hq: {listen: $listen, client: $hq, queues: {orders: {}, files: {inbox: in}}}\n")
	names := []string{"hq"}
	for i := 1; i < hops; i++ {
		fmt.Fprintf(&file, "  relay%d: {parent: %s, listen: $listen%[1]d, client: $relay%[1]d}\n", i, names[i-1])
		names = append(names, fmt.Sprint("relay", i))
	}
	fmt.Fprintf(&file, "  shop: {parent: %s, client: $shop}\n", names[hops-1])
	names = append(names, "shop")
	n := rig.New(t, file.String())
	for i, name := range names {
		t.start(n, name)
		if i > 0 {
			n.Node(name).AwaitChannel(names[i-1], "up")
		}
	}
	return chain{t, n, n.Node("shop"), n.Node("hq")}
}

func (c chain) producer(wait bool) load.Producer {
	return load.Putter{Client: c.t.dial(c.from), Message: client.Message{Queue: "orders@hq"}, Wait: wait}
}

func (c chain) consumer() load.Consumer { return c.t.getter(c.to, "orders") }

// newNode starts a network of one node, hq, with the queue orders.
func newNode(t *trial) *rig.Node {
	n := rig.New(t, "network: bench\ntopology: tree\nnodes:\n  hq: {listen: $listen, client: $hq, queues: {orders: {}}}\n")
	t.start(n, "hq")
	return n.Node("hq")
}
