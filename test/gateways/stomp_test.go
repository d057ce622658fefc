package gateways

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/coder/websocket"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/test/rig"
)

const toOrders = "destination:/queue/orders"

func TestSTOMPAckModes(t *testing.T) {
	hq, _ := gateways(t, gatewayHQ, "hq")
	node := hq.rig()
	node.PutLines("orders", rig.Numbered("m", 6))

	p := hq.mustStomp()
	p.must("SUBSCRIBE", "", "id:s", toOrders, "ack:client", "prefetch-count:2")
	p.want("m0", "subscription:s", toOrders, "redelivered:false")
	second := p.want("m1")
	p.must("BEGIN", "", "transaction:t") // its receipt would follow a third message
	p.send("ACK", "", "id:"+second["ack"])
	p.want("m2")
	p.want("m3")
	p.must("UNSUBSCRIBE", "", "id:s")
	node.AwaitDepth("orders", 4)

	p.must("SUBSCRIBE", "", "id:s", toOrders, "ack:client-individual")
	acks := map[string]string{}
	for range 4 {
		f, err := p.next("MESSAGE")
		rig.Must(t, err)
		acks[f.body] = "id:" + f.headers["ack"]
	}
	p.must("ACK", "", acks["m5"])
	p.must("NACK", "", acks["m4"], "requeue:false")
	p.send("NACK", "", acks["m3"])
	p.want("m3", "redelivered:true", "attempts:2")
	p.send("ACK", "", acks["m5"])
	rig.Mentions(t, fmt.Sprint(p.do("ACK", "", acks["m5"])), "lease_lost")
	p.wantEnd()
	rig.Drain(t, node, "sys.dead", []string{"m4"})

	p = hq.mustStomp()
	p.must("SUBSCRIBE", "", "id:s", toOrders, "activemq.prefetchSize:1")
	for range 2 {
		_, err := p.next("MESSAGE")
		rig.Must(t, err)
	}
	p.must("DISCONNECT", "")
	p.wantEnd()
	node.Kill()
	node.Start()
	if depth := node.Depth("orders"); depth != 0 {
		t.Fatalf("%d messages came back after the receipt of DISCONNECT", depth)
	}
}

func TestSTOMPTransactionsAndPersistence(t *testing.T) {
	hq, _ := gateways(t, gatewayHQ, "hq")
	node, p := hq.rig(), hq.mustStomp()
	p.must("SEND", "question", toOrders, "reply-to:/queue/replies", "correlation-id:c")
	p.must("SUBSCRIBE", "", "id:s", toOrders, "ack:client-individual")
	question := p.want("question", "reply-to:/queue/replies@hq", "correlation-id:c")
	for _, end := range []string{"ABORT", "COMMIT"} {
		p.must("BEGIN", "", "transaction:t")
		p.must("ACK", "", "id:"+question["ack"], "transaction:t")
		p.must("SEND", end, "destination:"+question["reply-to"], "transaction:t")
		p.must("SEND", end, "destination:/topic/answers", "transaction:t")
		if orders, replies := node.Depth("orders"), node.Depth("replies"); orders != 1 || replies != 0 {
			t.Fatalf("before %s there are %d orders and %d replies", end, orders, replies)
		}
		p.must(end, "", "transaction:t")
	}
	p.must("SEND", "urgent", "destination:/queue/replies", "priority:9")
	p.must("SEND", "transient", "destination:/queue/replies", "persistent:false")
	p.must("SEND", "expired", "destination:/queue/replies", "expires:1")
	p.must("BEGIN", "", "transaction:t")
	p.must("SEND", "half", "destination:/queue/replies", "transaction:t")
	p.must("SEND", "half", "destination:/queue/missing", "transaction:t")
	rig.Mentions(t, fmt.Sprint(p.do("COMMIT", "", "transaction:t")), "not_found")

	node.Kill()
	node.Start()
	node.AwaitDepth("orders", 0)
	rig.Drain(t, node, "replies", []string{"urgent", "COMMIT"})
	rig.SameLines(t, node.Run("sub", "answers", "--from", "first", "--all").Lines(), []string{"answers: COMMIT"})
}

func TestSTOMPDurableSubscription(t *testing.T) {
	hq, _ := gateways(t, gatewayHQ, "hq")
	subscribe := func() stompPeer {
		p := hq.mustStomp("client-id:app")
		p.must("SUBSCRIBE", "", "id:s", "destination:/topic/prices.>", "ack:client", "activemq.subscriptionName:all")
		return p
	}
	p := subscribe()
	hq.publish("prices.eur", "seen")
	p.must("ACK", "", "id:"+p.want("seen")["ack"])
	p.must("DISCONNECT", "")
	hq.publish("prices.gbp", "while away")
	hq.rig().Stop()
	hq.rig().Start()
	subscribe().want("while away", "destination:/topic/prices.gbp")
}

func TestSTOMPRefusals(t *testing.T) {
	hq, _ := gateways(t, gatewayHQ, "hq")
	for frame, want := range map[string]string{
		"SEND\ndestination:/queue/order\nreceipt:r\n\n\x00":              `not_found`,
		"SEND\ndestination:orders\nreceipt:r\n\n\x00":                    "/queue/NAME",
		"SEND\ndestination:/queue/orders\nreceipt:r\npriority:x\n\n\x00": "0 to 9",
		"SEND\nreceipt:r\ncontent-length:99999999999\n\n":                "max_message_size",
		"SEND\nreceipt:r\n" + strings.Repeat("a:b\n", 200):               "128 headers",
		"SUBSCRIBE\nreceipt:r\ndestination:/queue/orders\n\n\x00":        "header id",
		"COMMIT\nreceipt:r\ntransaction:t\n\n\x00":                       "BEGIN",
	} {
		p := hq.mustStomp()
		p.write(frame + "SEND\n" + toOrders + "\n\nafter the refusal\x00")
		f, err := p.next("ERROR")
		rig.Must(t, err)
		rig.Mentions(t, fmt.Sprint(f), want, "receipt-id:r")
		p.wantEnd()
	}
	hq.rig().AwaitDepth("orders", 0)

	old := stompPeer{hq.dial("stomp")}
	old.send("CONNECT", "", "accept-version:2.0")
	f, err := old.next("ERROR")
	rig.Must(t, err)
	rig.Mentions(t, fmt.Sprint(f), "version:1.0,1.1,1.2")

	if beat, err := hq.mustStomp("heart-beat:0,1").line(); beat != "" || err != nil {
		t.Fatalf("want a heartbeat, got %q, %v", beat, err)
	}
	f, err = hq.mustStomp("heart-beat:1,1").next("ERROR")
	rig.Must(t, err)
	rig.Mentions(t, f.body, "heartbeats")
}

func TestFilesAndGroupsOnEachGateway(t *testing.T) {
	hq, _ := gateways(t, gatewayHQ, "hq")
	node, content := hq.rig(), strings.Repeat("content ", 200_000) // more than max_message_size
	rig.Must(t, os.WriteFile(hq.network.Path("a.txt"), []byte(content), 0o600))
	for _, verb := range [][]string{{"put", "orders"}, {"pub", "docs"}} {
		node.Run(append(verb, "--group", "one", "two")...)
		node.Run(append(verb, "--file", "a.txt")...)
	}

	p := hq.mustStomp()
	p.must("SUBSCRIBE", "", "id:s", toOrders, "ack:client-individual", "prefetch-count:1")
	first := p.want("one", "group-index:1", "group-count:2")
	last := p.want("two", "group-index:2", "group-id:"+first["group-id"])
	p.must("ACK", "", "id:"+first["ack"])
	node.AwaitDepth("orders", 3)
	p.send("ACK", "", "id:"+last["ack"])
	p.must("ACK", "", "id:"+p.want(content, "file-name:a.txt")["ack"])
	node.AwaitDepth("orders", 0)
	p.must("SEND", "small", "destination:/queue/replies", "file-name:dir/b.txt")
	rig.Mentions(t, node.Run("get", "replies", "--json").Out, `"name":"dir/b.txt"`)

	z := hq.mustZeroMQ("SUB")
	z.send("\x01docs")
	for _, body := range []string{"one", "two", content} {
		z.want("docs", body)
	}
	h := hq.hub()
	h.write("sub docs\n")
	h.want("docs", content)
	node.Run("pub", "docs", "--group", "three", "four")
	h.want("docs", "three")
	h.want("docs", "four")
}

func TestSTOMPPrefetchingCostsNoAttempts(t *testing.T) {
	hq, _ := gateways(t, gatewayHQ, "hq")
	hq.rig().PutLines("orders", rig.Numbered("m", 4))
	take := func(bodies ...string) (p stompPeer, first map[string]string) {
		p = hq.mustStomp()
		p.must("SUBSCRIBE", "", "id:s", toOrders, "ack:client-individual")
		first = p.want(bodies[0], "attempts:1")
		for _, body := range bodies[1:] {
			p.want(body, "attempts:1")
		}
		return p, first
	}
	p, first := take("m0", "m1", "m2", "m3")
	p.must("ACK", "", "message-id:"+first["message-id"])
	p.must("DISCONNECT", "")

	p, _ = take("m1", "m2", "m3")
	p.conn.Close()
	for _, m := range rig.Views(t, hq.rig(), "get", "orders", "-n", "3", "--wait", "40s") {
		if (m.Attempts == 2) != (*m.Body == "m1") {
			t.Errorf("after a crash at m1, %s is at attempt %d", *m.Body, m.Attempts)
		}
	}
}

func TestSTOMPAsOtherBrokersSpeakIt(t *testing.T) {
	hq, _ := gateways(t, gatewayHQ, "hq")
	p := hq.mustStomp("client-id:ID:host-1")
	p.must("SUBSCRIBE", "", "id:s", "destination:/topic/prices/#", "ack:client-individual", "activemq.subscriptionName:all")
	p.must("SEND", "1.08", "destination:/topic/prices/eur", "JMSXGroupID:g", "reply-to:/topic/answers/1", "origin:mine", "group-id:7")
	m := p.want("1.08", "destination:/topic/prices/eur", "topic:prices.eur", "JMSXGroupID:g", "reply-to:/topic/answers.1",
		"origin:hq", "x-user-origin:mine", "group-id:7")
	p.must("NACK", "", "id:"+m["message-id"], "requeue:False")
	hq.rig().AwaitDepth("sys.dead", 1)
	p.must("SUBSCRIBE", "", "id:d", "destination:/topic/news", "durable:True")
	rig.Mentions(t, hq.rig().Run("consumer", "ls").Out, "news.d", "ID_host-1.all_")
	rig.Mentions(t, fmt.Sprint(p.do("SUBSCRIBE", "", "id:e", "destination:/topic/news", "durable:yes")), "true or false")

	old := stompPeer{hq.dial("stomp")}
	old.send("CONNECT", "")
	_, err := old.next("CONNECTED")
	rig.Must(t, err)
	old.must("SUBSCRIBE", "", "destination: /queue/orders", "ack:client")
	old.send("SEND", "old", toOrders, `path:c:\temp`)
	old.must("ACK", "", "message-id:"+old.want("old", `path:c:\temp`)["message-id"])
	old.must("UNSUBSCRIBE", "", toOrders)
	hq.rig().AwaitDepth("orders", 0)
}

func TestSTOMPSendsEachFrameAsOneWebSocketMessage(t *testing.T) {
	hq, _ := gateways(t, gatewayHQ, "hq")
	p, err := hq.stompOverWebSocket()
	rig.Must(t, err)
	p.must("SUBSCRIBE", "", "id:s", toOrders)
	for _, body := range []string{strings.Repeat("路", 10_000), strings.Repeat("路", 200_000), strings.Repeat("\xff", 300_000)} {
		rig.Must(t, nativePut(hq, client.Message{Queue: "orders", Body: []byte(body)}))
		kind, frame, err := p.conn.(*anyMessages).ws.Read(rig.Patient(t))
		if err != nil || !strings.HasSuffix(string(frame), "\n\n"+body+"\x00") || (kind == websocket.MessageText) != utf8.ValidString(body) {
			t.Fatalf("a body of %d bytes comes in a %s of %d, %v", len(body), kind, len(frame), err)
		}
	}
}

func TestATransactionIsLimitedByItsBytes(t *testing.T) {
	const count = 17_000 // of the 18,432 that fit
	hq, _ := gateways(t, gatewayHQ, "hq")
	p, body := hq.mustStomp(), strings.Repeat("x", 900)
	fill := func(n int) {
		p.must("BEGIN", "", "transaction:t")
		for i := range n {
			p.send("SEND", body, toOrders, "transaction:t", fmt.Sprint("idempotency-key:", i), fmt.Sprint("key:", i), fmt.Sprint("correlation-id:", i))
		}
	}
	fill(count)
	p.must("COMMIT", "", "transaction:t")
	fill(count + 2000)
	rig.Mentions(t, fmt.Sprint(p.do("COMMIT", "", "transaction:t")), "too_large", "18MiB")
	rig.Restart(hq.rig())
	hq.rig().AwaitDepth("orders", count)
}
