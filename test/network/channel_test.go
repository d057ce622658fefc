package network

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/test/rig"
)

func TestLinesSurviveKillsOfBothNodes(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.TwoSites)
	network.Start("hq", "shop")
	lines := rig.Numbered("order ", 100_000)

	// The input is fed in parts, and a node is killed while each part is on its way.
	put := network.Command("put", "orders", "--lines", "-s", shop.Client, "--reconnect", "60s")
	var ids, errs strings.Builder
	put.Stdout, put.Stderr = &ids, &errs
	input, err := put.StdinPipe()
	rig.Must(t, err)
	rig.Must(t, put.Start())
	for i, victim := range []*rig.Node{shop, hq, shop, hq, shop} {
		_, err := input.Write([]byte(strings.Join(lines[i*20_000:(i+1)*20_000], "\n") + "\n"))
		rig.Must(t, err)
		rig.Until(t, func() error {
			if depth := hq.Depth("orders"); depth <= int64(i*20_000) {
				return fmt.Errorf("only %d have arrived", depth)
			}
			return nil
		})
		victim.Kill()
		victim.Start()
	}
	rig.Must(t, input.Close())
	if err := put.Wait(); err != nil {
		t.Fatalf("put: %v: %s", err, &errs)
	}
	if confirmed := strings.Count(ids.String(), "\n"); confirmed != len(lines) {
		t.Fatalf("%d ids were printed", confirmed)
	}
	shop.AwaitDepth("orders@hq", 0)
	rig.Drain(t, hq, "orders", lines)
}

func TestBothDirectionsShareOneSession(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.TwoSites)
	network.Start("hq")
	hq.PutLines("prices@shop", rig.Numbered("price ", 500))
	if r := hq.Try(nil, "status", "--check"); r.Code == 0 {
		hq.AwaitChannel("shop", "down")
	}
	rig.Mentions(t, hq.Try(nil, "status", "--check").Out, "shop", "500")
	network.Start("shop")
	rig.Drain(t, shop, "prices", rig.Numbered("price ", 500))
}

func TestBacklogArrivesByPriority(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.TwoSites)
	network.Start("shop")
	padding := strings.Repeat("x", 500)
	for _, priority := range []string{"0", "4", "9", "2", "7"} {
		shop.PutLines("orders", rig.Numbered(priority+padding, 1000), "--priority", priority, "--receipt", "orders@hq", "--type", priority)
	}
	network.Start("hq")
	hq.AwaitDepth("orders", 10_000)

	// Each arrival made a receipt in the same commit, and the node numbers its receipts as it makes them.
	receiver, err := hq.Dial().OpenReceiver(t.Context(), "orders", client.ReceiveOptions{Peek: true, Limit: 10_000, Prefetch: 1000})
	rig.Must(t, err)
	arrivals := make([]int, 5000)
	for range 10_000 {
		d, err := receiver.Receive(t.Context())
		rig.Must(t, err)
		if d.Type == "receipt" {
			var n int
			_, err := fmt.Sscanf(d.ID[strings.IndexByte(d.ID, '-')+1:], "%d", &n)
			rig.Must(t, err)
			arrivals = append(arrivals, n*10+d.Priority)
		}
	}
	arrivals = arrivals[5000:]
	slices.Sort(arrivals)
	for i, arrival := range arrivals {
		if priority := arrival % 10; (i < 1000) != (priority == 9) || (i >= 4000) != (priority == 0) {
			t.Fatalf("arrival %d has priority %d", i, priority)
		}
	}
}

func TestLostAcknowledgementsRepeatNothing(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.BehindProxy)
	link := rig.DistantProxyToHub(network)
	network.Start("hq", "shop")
	shop.Run("put", "orders", "opens the flow")
	rig.Drain(t, hq, "orders", []string{"opens the flow"})
	shop.AwaitDepth("orders@hq", 0)

	// The puts must be sent before shop gives up on the silent link.
	producer := shop.Dial()
	link.DropBack.Store(true)
	for _, body := range []string{"a", "b", "c"} {
		rig.Must(t, producer.Send(t.Context(), client.Message{Queue: "orders", Body: []byte(body)}))
	}
	rig.Must(t, producer.Flush(t.Context()))
	rig.Drain(t, hq, "orders", []string{"a", "b", "c"})
	shop.AwaitDepth("orders@hq", 3)
	link.Delay.Store(0)
	for _, next := range []string{"d", "e"} {
		hq.Kill()
		link.Cut(false)
		hq.Start()
		shop.Run("put", "orders", next)
		shop.AwaitDepth("orders@hq", 0)
		rig.Drain(t, hq, "orders", []string{next})
	}
}

func TestWipedNodesNeedNoResynchronisation(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.TwoSites)
	network.Start("hq", "shop")
	send := func(prefix string) {
		shop.PutLines("orders", rig.Numbered(prefix, 50))
		shop.AwaitDepth("orders@hq", 0)
		rig.Drain(t, hq, "orders", rig.Numbered(prefix, 50))
	}
	send("first ")
	for _, pair := range [][2]*rig.Node{{shop, hq}, {hq, shop}} {
		wiped, other := pair[0], pair[1]
		wiped.Stop()
		rig.Must(t, os.RemoveAll(wiped.DataDir()))
		wiped.Start()
		send("after wiping " + wiped.Name)
		other.AwaitLog(wiped.Name + ".*wiped.*peer_reset")
		rig.Mentions(t, other.Run("get", "sys.events", "--name", "peer_reset", "--wait", "30s").Out, wiped.Name, "wiped")
	}
}

func TestRestoredSenderRepeatsNothingAndLosesNothing(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.TwoSites)
	network.Start("shop")
	shop.PutLines("orders", rig.Numbered("old ", 100))
	shop.Stop()
	rig.CopyDir(t, shop.DataDir(), network.Path("backup"))

	network.Start("hq", "shop")
	shop.PutLines("orders", rig.Numbered("later ", 100))
	rig.Drain(t, hq, "orders", append(rig.Numbered("old ", 100), rig.Numbered("later ", 100)...))
	shop.Stop()

	rig.CopyDir(t, network.Path("backup"), shop.DataDir())
	shop.Start()
	shop.PutLines("orders", rig.Numbered("new ", 100))
	shop.AwaitDepth("orders@hq", 0)
	rig.Drain(t, hq, "orders", rig.Numbered("new ", 100))
	hq.AwaitLog("shop was restored")
}

func TestSurplusWaitsAtTheSender(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.TwoSites)
	network.Start("hq", "shop")
	lines := rig.Numbered("line ", 1000)
	shop.PutLines("capped@hq", lines)
	hq.AwaitDepth("capped", 100)
	shop.AwaitDepth("capped@hq", 900)
	rig.Until(t, func() error {
		if r := shop.Try(nil, "status", "--check"); r.Code != 1 || !strings.Contains(r.Out, "max_messages") {
			return fmt.Errorf("status does not say why: %+v", r)
		}
		return nil
	})

	shop.Run("put", "orders", "is not held up", "--priority", "0")
	rig.Drain(t, hq, "orders", []string{"is not held up"})
	rig.SameLines(t, hq.Run("get", "capped", "-n", "1000", "--wait", "30s").Lines(), lines)
}

func TestMessageTooLargeForTheReceiverIsDeadLetteredOnce(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.TwoSites)
	network.Start("hq", "shop")
	large := strings.Repeat("x", 2<<20)
	shop.PutLines("orders", []string{"before", large, "after"})
	shop.AwaitDepth("orders@hq", 0)
	rig.Drain(t, hq, "orders", []string{"before", "after"})
	shop.AwaitDepth("sys.dead", 1)
	rig.Mentions(t, shop.Run("get", "sys.dead", "--json").Out, large, "max_message_size", `"queue":"orders@hq"`)
	rig.ConnectedOnce(t, shop)
}

func TestForeignCertificateIsRefused(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.TwoSites)
	network.WriteAs("foreign.yaml", rig.TwoSites+"pki: foreign\n")
	network.Run("cert", "init", "-c", "foreign.yaml")
	rig.CopyFile(t, network.Path("pki", "ca.crt"), network.Path("foreign", "ca.crt"))
	shop.File = "foreign.yaml"
	network.Start("hq", "shop")
	hq.AwaitLog("not issued by this network's CA")
	shop.AwaitLog("certificate refused.*not issued by this network's CA")
	rig.Until(t, func() error { // an earlier dial may have failed because hq had not started
		if c := shop.Channel("hq"); c.State != "down" || !strings.Contains(c.LastError, "certificate") {
			return fmt.Errorf("the channel is %+v", c)
		}
		return nil
	})
}

func TestStrangerIsRefused(t *testing.T) {
	network, hq, _ := rig.TwoNodes(t, rig.TwoSites)
	network.WriteAs("more.yaml", rig.TwoSites+"  kiosk: {parent: hq, client: $kiosk}\n")
	network.Run("cert", "init", "-c", "more.yaml")
	kiosk := network.Node("kiosk")
	kiosk.File = "more.yaml"
	network.Start("hq", "kiosk")
	hq.AwaitLog("kiosk.*not a neighbour")
	kiosk.AwaitLog("not a neighbour")
}

func TestGarbageClosesOnlyItsConnection(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.TwoSites)
	network.Start("hq", "shop")
	shop.AwaitChannel("hq", "up")
	garbage := []byte(strings.Repeat("\xff\x00GET / HTTP/1.1\r\n", 60))
	for _, address := range []string{hq.Client, network.Address("LISTEN")} {
		conn, err := net.Dial("tcp", address)
		rig.Must(t, err)
		_, err = conn.Write(garbage)
		rig.Must(t, err)
		rig.Must(t, conn.SetReadDeadline(time.Now().Add(rig.Patience)))
		for err == nil {
			_, err = conn.Read(make([]byte, 1024))
		}
		conn.Close()
		if os.IsTimeout(err) {
			t.Fatalf("%s kept the connection", address)
		}
	}
	conn, err := net.Dial("udp", network.Address("LISTEN"))
	rig.Must(t, err)
	defer conn.Close()
	_, err = conn.Write(garbage)
	rig.Must(t, err)

	shop.Run("put", "orders", "still here")
	rig.Drain(t, hq, "orders", []string{"still here"})
	rig.ConnectedOnce(t, shop)
}
