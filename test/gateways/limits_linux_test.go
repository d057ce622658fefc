package gateways

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/wire"
	"github.com/postroad-mq/postroad/test/rig"
)

func TestIdleClientsLeaveFileDescriptorsForTheStore(t *testing.T) {
	const limit = 400
	hq, _ := gateways(t, gatewayHQ, "hq")
	node := hq.rig()
	rig.Must(t, unix.Prlimit(node.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: limit}, nil))
	var refusal error
	for refusal == nil {
		_, refusal = hq.stomp()
	}
	rig.Mentions(t, refusal.Error(), "full", "400 open files")
	for _, listener := range []string{"http", "stomp", "amqp", "xsub", "xpub", "hub"} {
		for range limit / 2 {
			hq.dial(listener)
		}
	}

	// The command line still gets in, and the node can still open files.
	body := strings.Repeat("x", 1<<20)
	rig.Must(t, nativePut(hq, client.Message{Queue: "orders", Body: []byte(body)}))
	bodies(func() (string, error) { return nativeGet(hq, "orders") }).want(t, "a client", body)
	if log := node.Log(); strings.Contains(log, "too many open files") {
		t.Fatal("the node ran out of file descriptors")
	}
}

func TestStalledClientsShareOneMemoryBudget(t *testing.T) {
	const size, each = 4_000_000, 25
	hq, _ := gateways(t, strings.Replace(gatewayHQ, "1MiB", "4MiB", 1), "hq")
	mostOfAFrame := strings.Repeat("x", size-100)
	var writers sync.WaitGroup
	t.Cleanup(writers.Wait)
	stall := func(p *peer, start string) {
		writers.Go(func() { p.write(start); p.write(mostOfAFrame) })
	}
	for range each {
		stall(hq.mustStomp().peer, fmt.Sprintf("SEND\n%s\ncontent-length:%d\n\n", toOrders, size))
		stall(hq.hub().peer, "pub news\n")
		stall(hq.mustZeroMQ("PUB").peer, "\x02\x00\x00\x00\x00\x00\x3d\x09\x00")
		stall(hq.dial("http"), fmt.Sprintf("POST /v1/queues/orders/batch HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n[{\"body\":\"", size))
		conn, err := net.Dial("tcp", hq.rig().Client)
		rig.Must(t, err)
		stall(hq.peerOf(conn), wire.Magic+string(wire.Encode(&wire.Hello{Version: wire.Version}))+"\x00\x09\x3d\x00")
	}

	honest := hq.mustStomp()
	honest.must("SEND", "small messages do not wait", toOrders)
	honest.must("SEND", mostOfAFrame, toOrders)
	if peak := hq.rig().PeakResident(); peak > 400<<20 {
		t.Errorf("the node grew to %d MiB for %d MiB of stalled frames", peak>>20, 5*each*size>>20)
	}
	hq.rig().AwaitDepth("orders", 2)
	hq.rig().AwaitLog("the client stalled")
}

func TestAReloadOpensMovesAndClosesListeners(t *testing.T) {
	hq, _ := gateways(t, strings.Replace(gatewayHQ, "    text_hub: $hq_hub\n", "", 1), "hq")
	node, stomp := hq.rig(), hq.mustStomp()
	reload := func(edits ...string) rig.Result {
		hq.network.Write(strings.NewReplacer(edits...).Replace(gatewayHQ))
		return node.Try(nil, "reload")
	}
	rig.Refused(t, reload(), 0)
	rig.Must(t, hubPublish(hq, "news", "opened"))

	taken, err := net.Listen("tcp", hq.network.Address("taken"))
	rig.Must(t, err)
	defer taken.Close()
	rig.Mentions(t, reload("$hq_stomp", "$elsewhere", "$hq_hub", "$taken").Err, "nothing was reloaded", "text_hub")
	stomp.must("SEND", "undisturbed", toOrders)
	hq.mustStomp().must("SEND", "still there", toOrders)

	// Two swap their addresses, one closes, and the one that carries the reload moves.
	rig.Refused(t, reload("$hq_stomp", "$hq_http", "$hq_http", "$hq_stomp", "    text_hub: $hq_hub\n", "", "$hq\n", "$moved\n"), 0)
	if _, err := stomp.next("MESSAGE"); !errors.Is(err, io.EOF) {
		t.Fatalf("a connection to the old address got %v", err)
	}
	swapped, err := stompPeer{hq.dial("http")}.connect()
	rig.Must(t, err)
	swapped.must("SEND", "swapped", toOrders)
	if conn, err := net.Dial("tcp", hq.address("hub")); err == nil {
		conn.Close()
		t.Fatal("the hub's port is still open")
	}
	node.Client = hq.network.Address("moved")
	rig.Drain(t, node, "orders", []string{"undisturbed", "still there", "swapped"})
	node.Stop()
}
