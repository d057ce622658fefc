//go:build linux

package main

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/test/rig"
)

var outboxRows = []row{
	{
		name: "outbox", once: true, sides: []side{drainOutbox("postroad", 200_000), drainOutbox("tenth", 20_000)},
		lines: []line{
			{"An outbox of 200,000 files, drained in order: CPU time for each", "postroad.cpu", " µs", "tenth.cpu", "20,000 files", atMost(1.5), ""},
			{work: "Peak resident memory", ours: "postroad.memory", unit: " MiB", target: atMost(200)},
		},
	},
	{
		name: "idle-outbox", once: true, sides: []side{{"postroad", idleOutbox}},
		lines: []line{
			{work: "An outbox of 10,000 empty subfolders: share of a core", ours: "postroad.cpu", unit: "%", target: atMost(2)},
		},
	},
}

func newOutbox(t *trial) *rig.Network {
	n := rig.New(t, "network: bench\nnodes:\n  hq: {client: $hq, queues: {files: {outbox: out}}}\n")
	t.must(os.Mkdir(n.Path("out"), 0o700))
	return n
}

// drainOutbox starts a node whose outbox holds small files, with names that sort against their ages.
func drainOutbox(name string, files int) side {
	return side{name, func(t *trial) figures {
		n, count := newOutbox(t), t.scaled(files)
		nameOf := func(i int) string { return fmt.Sprintf("sales-%07d.csv", count-i) }
		for i := range count {
			path := n.Path("out", nameOf(i))
			t.must(os.WriteFile(path, []byte(path), 0o600))
			t.must(os.Chtimes(path, time.Time{}, time.Unix(1e9+int64(i), 0)))
		}
		unix.Sync() // A file that has not reached the disk is much cheaper to delete, which would favour the smaller side.
		t.start(n, "hq")
		t.await("the newest file to go", func() bool {
			_, err := os.Stat(n.Path("out", nameOf(count-1)))
			return os.IsNotExist(err)
		})
		hq := n.Node("hq")
		got := figures{"cpu": 1e6 * cpuSeconds(hq.PID()) / float64(count), "memory": t.memory(hq.PID(), peakResident)}
		r, err := t.dial(hq).OpenReceiver(t.ctx, "files", client.ReceiveOptions{Peek: true, Prefetch: 1024})
		t.must(err)
		for i := range count {
			d, err := r.TryReceive(t.ctx)
			t.must(err)
			if d.File.Name != nameOf(i) {
				t.Fatalf("file %d is %s, not %s", i, d.File.Name, nameOf(i))
			}
		}
		return got
	}}
}

func idleOutbox(t *trial) figures {
	n := newOutbox(t)
	for i := range t.scaled(10_000) {
		t.must(os.Mkdir(n.Path("out", fmt.Sprint(i)), 0o700))
	}
	t.start(n, "hq")
	t.pause(3 * time.Second)
	pid, span := n.Node("hq").PID(), time.Duration(t.scaled(30_000))*time.Millisecond
	before := cpuSeconds(pid)
	t.pause(span)
	return figures{"cpu": 100 * (cpuSeconds(pid) - before) / span.Seconds()}
}
