//go:build linux

package main

import (
	"bytes"
	"crypto/rand"
	"os"
	"strconv"
	"time"

	"github.com/postroad-mq/postroad/cmd/internal/load"
)

const (
	perSecond   = " msg/s"
	nameDefault = "NATS, no sync"
	nameSyncing = "NATS, syncing"
)

// traffic is the work of a row of messages.
type traffic struct {
	hops, size, count int
	waiting           int // producers that wait for each confirmation; if 0, there is one that does not
}

var twoSites = traffic{hops: 1, size: 1024, count: 200_000}

var messageRows = []row{
	{
		name: "two-sites",
		sides: []side{
			twoSites.postroad(), twoSites.nats(),
			{"nats-sync", func(t *trial) figures {
				return traffic{size: 1024, count: 6000}.run(t, newNATSChain(t, 1, natsSyncing))
			}},
		},
		lines: []line{
			{"Two sites: 1 KiB messages, 1,000 in flight", "postroad.rate", perSecond, "nats.rate", nameDefault, atLeast(2), "1 KiB messages"},
			{"The same", "postroad.rate", perSecond, "nats-sync.rate", nameSyncing, atLeast(5), ""},
		},
	},
	{
		name: "latency",
		sides: []side{
			{"postroad", func(t *trial) figures { return oneAtATime(t, newChain(t, 1, "")) }},
			{"nats-sync", func(t *trial) figures { return oneAtATime(t, newNATSChain(t, 1, natsSyncing)) }},
		},
		lines: []line{
			{"One message at a time: median", "postroad.median", " ms", "nats-sync.median", nameSyncing, atMost(0.9), "One at a time"},
			{"The same: 99th percentile", "postroad.p99", " ms", "nats-sync.p99", nameSyncing, target{}, ""},
		},
	},
	traffic{hops: 1, size: 100, count: 200_000}.row("small", "100-byte messages", target{}),
	traffic{hops: 1, size: 64 << 10, count: 4000}.row("large", "64 KiB messages", atLeast(1)),
	traffic{hops: 1, size: 1024, count: 50_000, waiting: 64}.row("producers", "64 producers that each wait", atLeast(1.2)),
	traffic{hops: 3, size: 1024, count: 80_000}.row("three-hops", "Three hops", atLeast(1.7)),
	twoSites.inCustody("custody", "Two sites with custody", atLeast(0.85)),
	traffic{hops: 2, size: 1024, count: 100_000}.inCustody("custody-relay", "The same through a relay, where the origin keeps copies", target{}),
	{
		name:  "cli",
		sides: []side{{"postroad", commandLine}, {"library", twoSites.postroad().run}},
		lines: []line{
			{"`put --lines` to `get -n`, 1 KiB lines", "postroad.rate", perSecond, "library.rate", "the library", atLeast(0.8), ""},
		},
	},
}

func (w traffic) row(name, work string, goal target) row {
	return row{
		name:  name,
		sides: []side{w.postroad(), w.nats()},
		lines: []line{{work, "postroad.rate", perSecond, "nats.rate", nameDefault, goal, work}},
	}
}

func (w traffic) inCustody(name, work string, goal target) row {
	custody := side{"custody", func(t *trial) figures { return w.run(t, newChainWith(t, w.hops, "queue: {custody: true}")) }}
	return row{
		name:  name,
		sides: []side{custody, w.postroad()},
		lines: []line{{work, "custody.rate", perSecond, "postroad.rate", "without", goal, ""}},
	}
}

func (w traffic) postroad() side {
	return side{"postroad", func(t *trial) figures { return w.run(t, newChain(t, w.hops, "")) }}
}

func (w traffic) nats() side {
	return side{"nats", func(t *trial) figures { return w.run(t, newNATSChain(t, w.hops, natsDefault)) }}
}

func (w traffic) run(t *trial, r route) figures {
	var producers []load.Producer
	for range max(1, w.waiting) {
		producers = append(producers, r.producer(w.waiting > 0))
	}
	consumer := r.consumer()
	warmUp(t, producers[0], consumer)
	each := t.scaled(w.count / len(producers))
	elapsed, err := load.NewStream(w.size).Throughput(t.ctx, producers, []load.Consumer{consumer}, each)
	t.must(err)
	return figures{"rate": float64(each*len(producers)) / elapsed.Seconds()}
}

// warmUp passes one message, so that the time to set a route up is not measured.
func warmUp(t *trial, p load.Producer, consumers ...load.Consumer) {
	_, err := load.NewStream(load.MinSize).Throughput(t.ctx, []load.Producer{p}, consumers, 1)
	t.must(err)
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func oneAtATime(t *trial, r route) figures {
	p, c := r.producer(false), r.consumer()
	warmUp(t, p, c)
	times, err := load.NewStream(1024).OneAtATime(t.ctx, p, c, t.scaled(1500))
	t.must(err)
	return figures{"median": milliseconds(times.Percentile(50)), "p99": milliseconds(times.Percentile(99))}
}

// commandLine is the two-site row with a file of random lines as the input of `put`, and one as the output of `get`.
func commandLine(t *trial) figures {
	c, count := newChain(t, 1, ""), t.scaled(twoSites.count)
	lines := make([]byte, count*(twoSites.size+1))
	rand.Read(lines)
	for i, b := range lines {
		if i%(twoSites.size+1) == twoSites.size {
			lines[i] = '\n'
		} else if b == '\n' || b == '\r' || i == 0 { // The first byte could begin a byte-order mark.
			lines[i] = ' '
		}
	}
	t.must(os.WriteFile(c.Path("sent"), lines, 0o600))
	in, err := os.Open(c.Path("sent"))
	t.must(err)
	defer in.Close()
	t.must(in.Sync())
	out, err := os.Create(c.Path("received"))
	t.must(err)
	defer out.Close()

	put := c.Command("put", "orders@hq", "--lines", "-q", "-s", c.from.Client)
	get := c.Command("get", "orders", "-n", strconv.Itoa(count), "--wait", "1m", "-s", c.to.Client)
	put.Stdin, put.Stderr, get.Stdout, get.Stderr = in, os.Stderr, out, os.Stderr
	start := time.Now()
	received := t.background(get.Run)
	t.must(put.Run())
	received()
	elapsed := time.Since(start)

	got, err := os.ReadFile(out.Name())
	t.must(err)
	if !bytes.Equal(got, lines) {
		t.Fatalf("the %d bytes that arrived are not the %d that were put", len(got), len(lines))
	}
	return figures{"rate": float64(count) / elapsed.Seconds()}
}
