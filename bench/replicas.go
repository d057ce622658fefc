//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/cmd/internal/load"
	"github.com/postroad-mq/postroad/test/rig"
)

var replicaRows = []row{
	{
		name: "replicas",
		sides: []side{
			{"postroad", func(t *trial) figures { return traffic{size: 1024, count: 150_000}.run(t, atLeader(t)) }},
			{"nats", func(t *trial) figures {
				return traffic{size: 1024, count: 100_000}.run(t, newNATSCluster(t, natsDefault))
			}},
			{"nats-sync", func(t *trial) figures {
				return traffic{size: 1024, count: 30_000}.run(t, newNATSCluster(t, natsSyncing))
			}},
		},
		lines: []line{
			{"Three replicas: 1 KiB messages, put and consumed", "postroad.rate", perSecond, "nats.rate", nameDefault, atLeast(1.25), "Three replicas"},
			{"The same", "postroad.rate", perSecond, "nats-sync.rate", nameSyncing, atLeast(2), ""},
		},
	},
	{
		name:  "leader",
		sides: []side{loseLeader("killed", syscall.SIGKILL), loseLeader("frozen", syscall.SIGSTOP)},
		lines: []line{
			{work: "The leader is killed: a client's messages flow again", ours: "killed.client", unit: " s", target: atMost(5)},
			{work: "And a neighbour's", ours: "killed.neighbour", unit: " s", target: atMost(5)},
			{work: "The leader is frozen: a client's", ours: "frozen.client", unit: " s", target: atMost(5)},
			{work: "And a neighbour's", ours: "frozen.neighbour", unit: " s", target: atMost(5)},
		},
	},
	{
		name: "replica-copy", once: true,
		sides: []side{copyToReplica("postroad", 10e9), copyToReplica("tenth", 1e9)},
		lines: []line{
			{"An empty replica copies 10 GB: its peak resident memory", "postroad.learner", " MiB", "tenth.learner", "1 GB", atMost(1.5), ""},
			{"The leader's", "postroad.leader", " MiB", "tenth.leader", "1 GB", atMost(1.5), ""},
			{work: "Until it counts", ours: "postroad.seconds", unit: " s"},
		},
	},
}

// newReplicas returns the three replicas of hq, which has the queues orders and reports, and a neighbour. None is started.
func newReplicas(t *trial) (*rig.Network, rig.Group) {
	names := []string{"a", "b", "c"}
	n := rig.New(t, fmt.Sprintf(`network: bench
topology: tree
nodes:
  hq: {replicas: %s, queues: {orders: {}, reports: {}}}
  shop: {parent: hq, client: $shop}
`, rig.ReplicasOf("hq", names, "listen")))
	return n, n.Group("hq", names...)
}

// atLeader returns a route into a queue of three replicas and out again.
func atLeader(t *trial) route {
	n, hq := newReplicas(t)
	hq.Found()
	t.Cleanup(func() {
		for _, r := range hq {
			t.showCPU("replica "+r.Replica, r.PID())
		}
	})
	leader := hq.Leader()
	return chain{t, n, leader, leader}
}

// loseLeader times a message of a client and one of a neighbour, both put just after the leader has had a signal.
func loseLeader(name string, signal syscall.Signal) side {
	return side{name, func(t *trial) figures {
		n, hq := newReplicas(t)
		hq.Found()
		n.Start("shop")
		leader := hq.Leader()
		hq = append(rig.Group{leader}, hq.Without(leader)...) // so that clients are connected to it
		pass := func(from *client.Client, queue string, to *client.Client) error {
			if _, err := from.Put(t.ctx, client.Message{Queue: queue + "@hq", Body: []byte(name)}); err != nil {
				return err
			}
			r, err := to.OpenReceiver(t.ctx, queue, client.ReceiveOptions{})
			for err != nil && t.ctx.Err() == nil { // it was asked of the old leader
				r, err = to.OpenReceiver(t.ctx, queue, client.ReceiveOptions{})
			}
			if err != nil {
				return err
			}
			defer r.Close()
			d, err := r.Receive(t.ctx)
			if err != nil {
				return err
			}
			return d.Ack(t.ctx)
		}
		local, shop, reader := hq.Dial(), n.Node("shop").Dial(), hq.Dial()
		t.must(pass(local, "orders", local))
		t.must(pass(shop, "reports", reader))

		leader.Signal(signal)
		start := time.Now()
		var neighbour time.Duration
		wait := t.background(func() error {
			defer func() { neighbour = time.Since(start) }()
			return pass(shop, "reports", reader)
		})
		t.must(pass(local, "orders", local))
		own := time.Since(start)
		wait()
		return figures{"client": own.Seconds(), "neighbour": neighbour.Seconds()}
	}}
}

// copyToReplica fills one replica, half with messages that lie in the store and half with bodies in the spool. It starts
// that again, so that its peak is the copy's, and then an empty one beside it.
func copyToReplica(name string, bytes int64) side {
	return side{name, func(t *trial) figures {
		_, hq := newReplicas(t)
		hq[:1].Found()
		p := load.Putter{Client: t.dial(hq[0]), Message: client.Message{Queue: "orders"}}
		count := 0
		for _, size := range []int{16 << 10, 4 << 20} {
			more := t.scaled(int(bytes / 2 / int64(size)))
			t.must(load.NewStream(size).Produce(t.ctx, p, 0, more))
			count += more
		}
		hq[0].Stop()
		hq[0].Start()
		hq[:1].Leader()

		elapsed := seconds(func() {
			hq[1].Start()
			t.await("the copy", func() bool {
				t.pause(200 * time.Millisecond)
				rows, err := hq.List()
				return err == nil && rows[1].Counts()
			})
		})
		got := figures{"learner": t.memory(hq[1].PID(), peakResident), "leader": t.memory(hq[0].PID(), peakResident), "seconds": elapsed}
		hq.HandOver(hq[1])
		hq[1].AwaitDepth("orders", count)
		return got
	}}
}

// newNATSCluster starts three servers with one stream on all of them. The route is through the stream's leader.
func newNATSCluster(t *trial, sync string) route {
	servers, routes := map[string]*natsServer{}, map[string]string{}
	var all []string
	for _, name := range []string{"a", "b", "c"} {
		routes[name] = rig.Address()
		all = append(all, fmt.Sprintf("%q", "nats://"+routes[name]))
	}
	for name, address := range routes {
		s, dir := &natsServer{t: t, client: rig.Address()}, t.TempDir()
		file := filepath.Join(dir, "nats.conf")
		t.must(os.WriteFile(file, fmt.Appendf(nil,
			"server_name: %s\nlisten: %q\njetstream {\nstore_dir: %q\n%s\n}\ncluster {\nname: hq\nlisten: %q\nroutes: [%s]\n}\n",
			name, s.client, dir, sync, address, strings.Join(all, ", ")), 0o600))
		s.pid, servers[name] = t.daemon("Server is ready", t.binary(natsPackage), "-c", file).Pid, s
	}
	js := servers["a"].connect()
	var leader *natsServer
	t.await("a stream on three servers", func() bool {
		ctx, cancel := context.WithTimeout(t.ctx, time.Second) // there is no answer before the servers have a leader
		defer cancel()
		stream, err := js.CreateStream(ctx, jetstream.StreamConfig{
			Name: "orders", Storage: jetstream.FileStorage, Subjects: []string{"orders"}, Replicas: len(servers),
		})
		if err == nil {
			leader = servers[stream.CachedInfo().Cluster.Leader]
		}
		return leader != nil
	})
	return natsChain{leader, leader}
}
