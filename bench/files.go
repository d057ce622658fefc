//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/cmd/internal/load"
	"github.com/postroad-mq/postroad/test/rig"
)

var fileRows = []row{
	{
		name: "big-file", needs: []need{needRsync},
		sides: []side{
			{"postroad", func(t *trial) figures { return gibibyte(t).send(newChain(t, 1, "")) }},
			{"rsync", func(t *trial) figures { return gibibyte(t).rsync(rig.Address(), nil, nil) }},
		},
		lines: []line{
			{"A 1 GiB file on loopback", "postroad.seconds", " s", "rsync.seconds", "rsync, unencrypted", atMost(2), "1 GiB on loopback"},
		},
	},
	{
		name: "kill", once: true, sides: []side{{"postroad", killHalfway}},
		lines: []line{
			{work: "A 1 GiB file, both nodes killed halfway: extra bytes", ours: "postroad.extra", unit: "%", target: atMost(5)},
			{work: "The sender's peak resident memory", ours: "postroad.sender", unit: " MiB", target: atMost(200)},
			{work: "The receiver's", ours: "postroad.receiver", unit: " MiB", target: atMost(200)},
		},
	},
	{
		name: "cap", once: true, sides: []side{{"postroad", bandwidthCap}},
		lines: []line{
			{work: "`bandwidth: 20Mbit` over ten seconds", ours: "postroad.mbit", unit: " Mbit/s", target: target{19, 21}},
		},
	},
	{
		name: "wire", once: true, sides: []side{{"postroad", wireBytes}},
		lines: []line{
			{work: "Channel bytes for each byte of 200-byte JSON lines", ours: "postroad.json", target: atMost(0.333)},
			{work: "Of random 1 KiB messages", ours: "postroad.messages", target: atMost(1.08)},
			{work: "Of a random file", ours: "postroad.file", target: atMost(1.08)},
		},
	},
}

func gibibyte(t *trial) cargo { return newCargo(t, 1, t.scaled(1024*mebibyte)) }

// sent returns the channel's count of the bytes that the chain's first node has sent since it started.
func (c chain) sent() int64 { return c.from.Channel("hq").SentBytes }

func extraPercent(sent, needed int64) float64 { return 100 * float64(sent-needed) / float64(needed) }

func killHalfway(t *trial) figures {
	file, c := gibibyte(t), newChain(t, 1, "")
	got := figures{}
	notePeaks := func() {
		got["sender"] = max(got["sender"], t.memory(c.from.PID(), peakResident))
		got["receiver"] = max(got["receiver"], t.memory(c.to.PID(), peakResident))
	}
	file.put(c)
	t.await("half of the file", func() bool { return c.sent() >= file.bytes/2 })
	notePeaks()
	c.to.Kill()
	before := c.sent()
	c.from.Kill()
	c.Start("hq", "shop")
	file.receive(c)
	notePeaks()
	got["extra"] = extraPercent(before+c.sent(), file.bytes)
	return got
}

func bandwidthCap(t *trial) figures {
	file, c := newCargo(t, 1, t.scaled(28*mebibyte)), newChain(t, 1, "bandwidth: 20Mbit")
	file.put(c)
	t.await("the file to start", func() bool { return c.sent() >= file.bytes/20 })
	before, start := c.sent(), time.Now()
	t.pause(time.Duration(t.scaled(10_000)) * time.Millisecond)
	mbit := megabits(c.sent()-before, time.Since(start))
	file.receive(c)
	return figures{"mbit": mbit}
}

func wireBytes(t *trial) figures {
	c := newChain(t, 1, "")
	cost := func(bytes int64, send func()) float64 {
		before := c.sent()
		send()
		return float64(c.sent()-before) / float64(bytes)
	}
	lines, count, file := salesLines(t.scaled(50_000)), t.scaled(20_000), newCargo(t, 1, t.scaled(28*mebibyte))
	text := strings.Join(lines, "\n") + "\n"
	return figures{
		"json": cost(int64(len(text)-len(lines)), func() {
			c.from.PutLines("orders@hq", lines, "-q")
			if c.to.Run("get", "orders", "-n", fmt.Sprint(len(lines)), "--wait", "1m").Out != text {
				t.Fatal("the lines that arrived are not those that were put")
			}
		}),
		"messages": cost(int64(count)*1024, func() {
			_, err := load.NewStream(1024).Throughput(t.ctx, []load.Producer{c.producer(false)}, []load.Consumer{c.consumer()}, count)
			t.must(err)
		}),
		"file": cost(file.bytes, func() { file.send(c) }),
	}
}

// salesLines returns JSON records of about 200 bytes.
func salesLines(count int) (lines []string) {
	r, at := rand.New(rand.NewPCG(1, 1)), time.Date(2026, 1, 5, 8, 0, 0, 0, time.UTC)
	pick := func(words ...string) string { return words[r.IntN(len(words))] }
	for i := range count {
		at = at.Add(time.Duration(r.IntN(5000)) * time.Millisecond)
		lines = append(lines, fmt.Sprintf(`{"receipt":%d,"time":%q,"shop":"shop-%03d","till":%d,"customer":"C%07d",`+
			`"article":"A-%05d","quantity":%d,"price":%d.%02d,"currency":"EUR","payment":%q,"status":%q}`,
			1_000_000+i, at.Format(time.RFC3339Nano), r.IntN(200), r.IntN(8), r.IntN(10_000_000), r.IntN(50_000),
			1+r.IntN(9), r.IntN(300), r.IntN(100), pick("card", "cash", "voucher"), pick("completed", "refunded")))
	}
	return lines
}
