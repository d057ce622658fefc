//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

var sendingRows = []row{
	{
		name: "delta", needs: []need{needRsync}, once: true, sides: []side{{"postroad", priceListByDelta}, {"rsync", priceListByRsync}},
		lines: []line{
			{work: "A 49 MB table with 1% of its rows changed: bytes on the line", ours: "postroad.kb", unit: " KB", target: atMost(300)},
			{"The same", "postroad.kb", " KB", "rsync.kb", "`rsync -z`", atMost(0.02), ""},
		},
	},
	{
		name: "big-delta", once: true, sides: []side{{"postroad", bigDelta}},
		lines: []line{
			{work: "A 4 GiB file with 10,000 edits: bytes on the line", ours: "postroad.kb", unit: " KB"},
			{work: "The sender's peak resident memory", ours: "postroad.sender", unit: " MiB", target: atMost(200)},
			{work: "The receiver's", ours: "postroad.receiver", unit: " MiB", target: atMost(200)},
		},
	},
	{
		name: "relay", sides: []side{overCappedLinks("postroad", 3), overCappedLinks("direct", 1)},
		lines: []line{
			{"A 24 MiB file over three links of 20 Mbit/s", "postroad.seconds", " s", "direct.seconds", "one link", atMost(1.25), ""},
		},
	},
	{
		name: "metered-idle", needs: needLink, once: true, sides: []side{{"postroad", meteredIdle}},
		lines: []line{{work: "An idle metered channel, at the IP level", ours: "postroad.mb", unit: " MB a day", target: atMost(1.5)}},
	},
	{
		name: "metered-call", needs: needLink, once: true, sides: []side{{"postroad", meteredCall}},
		lines: []line{{work: "An empty on-demand call, metered", ours: "postroad.kb", unit: " KB", target: atMost(8)}},
	},
}

// priceList writes a table of 49 MB. The second day's has a new price and stock in one row of a hundred.
func priceList(t *trial, secondDay bool) cargo {
	c := cargo{t: t, dir: t.TempDir(), names: []string{"prices.csv"}}
	rows, changes := rand.New(rand.NewPCG(1, 1)), rand.New(rand.NewPCG(2, 2))
	words := strings.Fields("milk bread organic family coffee apples frozen large butter rice smoked light green salted fresh mild")
	word := func() string { return words[rows.IntN(len(words))] }
	var table bytes.Buffer
	for article := range t.scaled(825_000) {
		cents, stock := rows.IntN(30_000), rows.IntN(5000)
		if secondDay && changes.IntN(100) == 0 {
			cents, stock = changes.IntN(30_000), changes.IntN(5000)
		}
		fmt.Fprintf(&table, "A-%07d,%013d,%s %s %s,%d.%02d,EUR,%d\n",
			article, rows.Int64N(1e13), word(), word(), word(), cents/100, cents%100, stock)
	}
	c.bytes = int64(table.Len())
	t.must(os.WriteFile(c.firstFile(), table.Bytes(), 0o600))
	return c
}

func (c cargo) firstFile() string { return filepath.Join(c.dir, c.names[0]) }

// sendVersion sends a file, takes it out of the inbox, and returns the kilobytes that crossed the line either way.
func sendVersion(file cargo, over chain) float64 {
	carried := func() int64 {
		channel := over.from.Channel("hq")
		return channel.WireSentBytes + channel.WireReceivedBytes
	}
	before := carried()
	file.send(over)
	over.from.AwaitDepth("files@hq", 0)
	over.to.AwaitDepth("files", 0)
	over.t.must(os.Remove(over.Path("in", file.names[0])))
	return float64(carried()-before) / 1000
}

func priceListByDelta(t *trial) figures {
	c, first, second := newChainWith(t, 1, "queue: {delta: true}"), priceList(t, false), priceList(t, true)
	return figures{"whole": sendVersion(first, c), "kb": sendVersion(second, c), "file": float64(second.bytes) / 1000}
}

func priceListByRsync(t *trial) figures {
	old, changed := priceList(t, false), priceList(t, true)
	out, err := exec.CommandContext(t.ctx, "rsync", "-z", "--no-whole-file", "--ignore-times", "--stats", "--no-human-readable",
		changed.firstFile(), old.firstFile()).CombinedOutput()
	counts := regexp.MustCompile(`sent (\d+) bytes\s+received (\d+) bytes`).FindSubmatch(out)
	if err != nil || counts == nil {
		t.Fatalf("rsync: %v: %s", err, out)
	}
	changed.check(old.dir)
	return figures{"kb": (t.number(string(counts[1])) + t.number(string(counts[2]))) / 1000}
}

func bigDelta(t *trial) figures {
	t.sources = t.TempDir() // no other trial gets the edited file
	file, c := newCargo(t, 1, t.scaled(4096*mebibyte)), newChainWith(t, 1, "queue: {delta: true}")
	sendVersion(file, c)
	edited, err := os.OpenFile(file.firstFile(), os.O_WRONLY, 0)
	t.must(err)
	places := rand.New(rand.NewPCG(1, 1))
	for i := 0; i < t.scaled(10_000) && err == nil; i++ {
		_, err = edited.WriteAt(fmt.Append(nil, places.Uint64()), places.Int64N(file.bytes))
	}
	t.must(errors.Join(err, edited.Close()))
	return figures{
		"kb":     sendVersion(file, c),
		"sender": t.memory(c.from.PID(), peakResident), "receiver": t.memory(c.to.PID(), peakResident),
	}
}

func overCappedLinks(name string, hops int) side {
	return side{name, func(t *trial) figures {
		return newCargo(t, 1, t.scaled(24*mebibyte)).send(newChain(t, hops, "bandwidth: 20Mbit"))
	}}
}

func meteredIdle(t *trial) figures {
	w := newWAN(t, linkMbit, 0, "cubic")
	w.chain("metered: true")
	t.pause(time.Duration(t.scaled(10_000)) * time.Millisecond) // for the exchanges that follow a hello
	before, span := w.carried(), time.Duration(t.scaled(250))*time.Second
	t.pause(span)
	return figures{"mb": (w.carried() - before) / 1e6 * float64(24*time.Hour) / float64(span)}
}

// meteredCall leaves out the first call, in which the certificates cross.
func meteredCall(t *trial) figures {
	const calls = 5
	w := newWAN(t, linkMbit, 0, "cubic")
	c := w.chain("metered: true, mode: on_demand, idle: 1s, poll: 4s")
	awaitHangUp := func() {
		c.from.AwaitChannel("hq", "idle")
		t.pause(time.Second) // for the last packets
	}
	awaitHangUp()
	before := w.carried()
	for range calls {
		c.from.AwaitChannel("hq", "up")
		awaitHangUp()
	}
	return figures{"kb": (w.carried() - before) / 1000 / calls}
}
