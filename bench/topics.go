//go:build linux

package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/cmd/internal/load"
	"github.com/postroad-mq/postroad/test/rig"
)

var topicRows = []row{
	{
		name: "fan-out",
		sides: []side{
			{"postroad", func(t *trial) figures { return fanOut(t, &broker{t: t, node: newNode(t)}) }},
			{"nats", func(t *trial) figures { return fanOut(t, newNATSChain(t, 0, natsDefault)) }},
		},
		lines: []line{
			{"1 KiB publications to 100 durable subscribers: deliveries", "postroad.rate", perSecond, "nats.rate", nameDefault, atLeast(1), "Fan-out to 100"},
		},
	},
	{
		name:  "topics",
		sides: []side{publishing("postroad", 100_000, 10_000), publishing("one", 1, 0)},
		lines: []line{
			{"Publishing to 100,000 topics beside 10,000 unrelated subscriptions", "postroad.rate", perSecond, "one.rate", "one topic", atLeast(0.5), ""},
		},
	},
}

// A broker is the route from a publisher to consumer groups on one node.
type broker struct {
	t      *trial
	node   *rig.Node
	groups int
}

func (b *broker) producer(wait bool) load.Producer {
	return load.Putter{Client: b.t.dial(b.node), Message: client.Message{Topic: "prices.all"}, Wait: wait}
}

func (b *broker) consumer() load.Consumer {
	c := b.t.dial(b.node)
	b.groups++
	s, err := c.Subscribe(b.t.ctx, []string{"prices.**"},
		client.SubscribeOptions{Consumer: fmt.Sprint("reader", b.groups), Prefetch: load.InFlight})
	b.t.must(err)
	return &load.Getter{Client: c, Receiver: s.Receiver}
}

func fanOut(t *trial, r route) figures {
	consumers, count := make([]load.Consumer, 100), t.scaled(3000)
	for i := range consumers {
		consumers[i] = r.consumer()
	}
	p := r.producer(false)
	warmUp(t, p, consumers...)
	elapsed, err := load.NewStream(1024).Throughput(t.ctx, []load.Producer{p}, consumers, count)
	t.must(err)
	return figures{"rate": float64(count*len(consumers)) / elapsed.Seconds()}
}

// rotation publishes to one topic after another.
type rotation struct {
	load.Putter
	topics []string
	sent   int
}

func (r *rotation) Send(ctx context.Context, body []byte) error {
	r.Message.Topic = r.topics[r.sent%len(r.topics)]
	r.sent++
	return r.Putter.Send(ctx, body)
}

// publishing times publications to topics that exist already. One consumer group then reads them back.
func publishing(name string, topics, unrelated int) side {
	return side{name, func(t *trial) figures {
		b, count := &broker{t: t, node: newNode(t)}, t.scaled(100_000)
		p := &rotation{Putter: load.Putter{Client: t.dial(b.node)}}
		for i := range t.scaled(topics) {
			p.topics = append(p.topics, fmt.Sprintf("prices.shop%d.item%d", i%100, i))
		}
		var c *client.Client
		for i := range int(float64(unrelated) * t.scale) {
			if i%200 == 0 {
				c = t.dial(b.node)
			}
			_, err := c.Subscribe(t.ctx, []string{"news.desk" + strconv.Itoa(i) + ".*"}, client.SubscribeOptions{})
			t.must(err)
		}
		t.must(load.NewStream(100).Produce(t.ctx, p, 0, count))
		s, consumer := load.NewStream(100), b.consumer()
		elapsed := seconds(func() { t.must(s.Produce(t.ctx, p, 0, 2*count)) })
		t.must(s.Consume(t.ctx, consumer, 1, 2*count))
		return figures{"rate": float64(2*count) / elapsed}
	}}
}
