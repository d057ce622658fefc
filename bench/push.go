//go:build linux

package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

var pushRows = []row{
	{
		name: "push", sides: []side{pushToStar("postroad", 500), pushToStar("hundred", 100)},
		lines: []line{
			{work: "A one-line `config push` to 500 spokes: until all are current", ours: "postroad.seconds", unit: " s", target: atMost(10)},
			{work: "Its bytes on each link, both ways", ours: "postroad.kilobytes", unit: " KB", target: atMost(5)},
			{"The hub's CPU time for it", "postroad.cpu", " s", "hundred.cpu", "100 spokes", atMost(5), ""},
		},
	},
}

// pushToStar runs a hub in its own process, and the spokes under `postroad up`. After a first push, which carries the
// certificates, it times one that adds a queue at every spoke. The longer that takes, the more heartbeats fall
// into it, so the bytes and the CPU time are those beyond what the idle network uses in the same time.
func pushToStar(name string, size int) side {
	return side{name, func(t *trial) figures {
		spokes := t.scaled(size)
		var file strings.Builder
		file.WriteString("network: bench\ntopology: star\nhub: hq\nmanaged_from: hq\nroles:\n  spoke:\n    queues:\n      orders: {remote: orders@hq}\nnodes:\n")
		for i := range spokes {
			fmt.Fprintf(&file, "  spoke%d: {role: spoke, client: $spoke%[1]d}\n", i)
		}
		text := file.String() + "  hq: {listen: $listen, client: $hq, queues: {orders: {}}}\n"
		n := rig.New(t, text)
		t.start(n, "hq")
		// `up` runs every node of its file, so there the hub is a stand-in that nobody dials.
		t.must(os.CopyFS(n.Path("spokes", "pki"), os.DirFS(n.Path("pki"))))
		n.WriteAs("spokes/network.yaml", file.String()+"  hq: {listen: $unused, advertise: $listen, client: $standin, queues: {orders: {}}}\n")
		t.daemon("CLIENT", rig.Binary, "up", "-c", n.Path("spokes", "network.yaml"))
		hub := n.Node("hq")
		push := func() { hub.Run("config", "push", "--yes", "--wait", "2m") }
		onTheLines := func() (bytes int64) {
			for _, c := range rig.Ask(hub, admin.ListChannels, admin.None{}) {
				bytes += c.WireSentBytes + c.WireReceivedBytes
			}
			return bytes
		}
		settle := func() { t.pause(time.Duration(t.scaled(5000)) * time.Millisecond) }
		push()
		settle()

		n.WriteAs("network.yaml", strings.Replace(text, "    queues:\n", "    queues:\n      returns: {}\n", 1))
		costOf := func(work func()) figures {
			bytes, cpu := onTheLines(), cpuSeconds(hub.PID())
			cost := figures{"seconds": seconds(work)}
			cost["cpu"], cost["kilobytes"] = cpuSeconds(hub.PID())-cpu, float64(onTheLines()-bytes)/1000/float64(spokes)
			return cost
		}
		got, after, idle := costOf(push), costOf(settle), costOf(settle) // the push's audit records come after it
		for _, figure := range []string{"cpu", "kilobytes"} {
			got[figure] += after[figure] - idle[figure]*(got["seconds"]+after["seconds"])/idle["seconds"]
		}
		for i := range spokes {
			if !slices.ContainsFunc(rig.Ask(n.Node(fmt.Sprint("spoke", i)), admin.ListQueues, admin.None{}), func(q admin.Queue) bool { return q.Name == "returns" }) {
				t.Fatalf("spoke%d lacks the new queue", i)
			}
		}
		return got
	}}
}
