//go:build linux

package main

import (
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/cmd/internal/load"
)

var backlogRows = []row{
	{
		name: "backlog", once: true,
		sides: []side{backlogs("postroad", 1, 10_000_000), backlogs("million", 10, 1_000_000)},
		lines: []line{
			{"A backlog of 10 million 100-byte messages: putting", "postroad.put", perSecond, "million.put", "1 million", atLeast(0.9), ""},
			{"Getting", "postroad.get", perSecond, "million.get", "1 million", atLeast(0.9), ""},
			{work: "Peak resident memory", ours: "postroad.memory", unit: " MiB", target: atMost(200)},
			{work: "Ready after a kill", ours: "postroad.ready", unit: " s", target: atMost(2)},
		},
	},
	{
		name: "delayed", once: true, sides: []side{{"postroad", delayed}},
		lines: []line{
			{work: "A million delayed messages: peak resident memory", ours: "postroad.memory", unit: " MiB", target: atMost(200)},
		},
	},
	{
		name: "idle", once: true,
		sides: []side{
			{"postroad", func(t *trial) figures {
				c := newChain(t, 1, "")
				return idle(t, c, c.to.PID())
			}},
			{"nats", func(t *trial) figures {
				c := newNATSChain(t, 1, natsDefault)
				return idle(t, c, c.to.pid)
			}},
		},
		lines: []line{
			{work: "An idle node with one channel: resident memory", ours: "postroad.memory", unit: " MiB", target: atMost(40)},
			{"The same", "postroad.memory", " MiB", "nats.memory", "NATS", target{}, ""},
		},
	},
}

// backlogs fills a queue, kills its node, and empties it, each round with a new node. A small backlog needs several
// rounds, because a machine's speed drifts by more in its few seconds than the sides differ.
func backlogs(name string, rounds, messages int) side {
	return side{name, func(t *trial) figures {
		var put, get, ready, memory float64
		count := t.scaled(messages)
		for range rounds {
			n, s := newNode(t), load.NewStream(100)
			p := load.Putter{Client: t.dial(n), Message: client.Message{Queue: "orders"}}
			put += seconds(func() { t.must(s.Produce(t.ctx, p, 0, count)) })
			memory = max(memory, t.memory(n.PID(), peakResident))
			n.Kill()
			ready = max(ready, seconds(n.Start))
			get += seconds(func() { t.must(s.Consume(t.ctx, t.getter(n, "orders"), 1, count)) })
			memory = max(memory, t.memory(n.PID(), peakResident))
			n.Kill() // or it would reclaim its space during the next round
		}
		all := float64(rounds * count)
		return figures{"put": all / put, "get": all / get, "ready": ready, "memory": memory}
	}}
}

func seconds(work func()) float64 {
	start := time.Now()
	work()
	return time.Since(start).Seconds()
}

// delayed puts messages that are not due for an hour, and counts them after a kill.
func delayed(t *trial) figures {
	n, count := newNode(t), t.scaled(1_000_000)
	p := load.Putter{Client: t.dial(n), Message: client.Message{Queue: "orders", Delay: time.Hour}}
	t.must(load.NewStream(100).Produce(t.ctx, p, 0, count))
	memory := t.memory(n.PID(), peakResident)
	n.Kill()
	n.Start()
	if out := n.Run("get", "orders", "--all").Out; out != "" {
		t.Fatal("messages were delivered early")
	}
	n.AwaitDepth("orders", count)
	return figures{"memory": max(memory, t.memory(n.PID(), peakResident))}
}

// idle measures the receiving end of a route that has carried one message.
func idle(t *trial, r route, pid int) figures {
	warmUp(t, r.producer(false), r.consumer())
	t.pause(time.Duration(t.scaled(2000)) * time.Millisecond)
	return figures{"memory": t.memory(pid, resident)}
}
