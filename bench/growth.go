//go:build linux

package main

import (
	"crypto/rand"
	mathrand "math/rand/v2"
	"time"

	"github.com/postroad-mq/postroad/client"
)

// growthRows measure costs that must not grow faster than the work.
var growthRows = []row{
	{
		name: "ids", once: true, sides: []side{{"postroad", ownIDs}},
		lines: []line{
			{work: "3 million messages with their own ids: peak resident memory", ours: "postroad.memory", unit: " MiB", target: atMost(200)},
		},
	},
	{
		name: "expiry", once: true, sides: []side{expire("postroad", 100_000), expire("tenth", 10_000)},
		lines: []line{
			{"Expiring 100,000 mixed lifetimes: CPU time for each", "postroad.cpu", " µs", "tenth.cpu", "10,000", atMost(1.2), ""},
		},
	},
}

// ownIDs puts messages whose ids are random, so that no two share an entry of the index.
func ownIDs(t *trial) figures {
	n, count := newNode(t), t.scaled(3_000_000)
	c, body := t.dial(n), make([]byte, 100)
	for range count {
		t.must(c.Send(t.ctx, client.Message{Queue: "orders", ID: rand.Text(), Body: body}))
	}
	t.must(c.Flush(t.ctx))
	n.AwaitDepth("orders", count)
	return figures{"memory": t.memory(n.PID(), peakResident)}
}

// expire puts messages whose lifetimes are spread over ten seconds, and counts the node's CPU time until all are gone.
func expire(name string, messages int) side {
	return side{name, func(t *trial) figures {
		const shortest, spread = 5 * time.Second, 10 * time.Second
		n, count := newNode(t), t.scaled(messages)
		c, body := t.dial(n), make([]byte, 100)
		for range count {
			t.must(c.Send(t.ctx, client.Message{Queue: "orders", TTL: shortest + mathrand.N(spread), Body: body}))
		}
		t.must(c.Flush(t.ctx))
		before := cpuSeconds(n.PID())
		t.pause(shortest + spread) // asking meanwhile would cost CPU too
		n.AwaitDepth("orders", 0)
		return figures{"cpu": 1e6 * (cpuSeconds(n.PID()) - before) / float64(count)}
	}}
}
