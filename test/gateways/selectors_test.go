package gateways

import (
	"fmt"
	"io"
	"net/url"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/test/rig"
)

func TestSelectorsOnEveryWayIn(t *testing.T) {
	hq, _ := gateways(t, gatewayHQ, "hq")
	node := hq.rig()
	wanted := []string{"sub", "prices", "--consumer", "large", "--all"}
	node.Run(append(wanted, "--where", "amount > 20")...)
	for _, amount := range []string{"5", "30", "100", "200"} {
		node.Run("put", "orders", "m"+amount, "--header", "amount="+amount)
		node.Run("pub", "prices", "p"+amount, "--header", "amount="+amount)
	}
	rig.SameLines(t, node.Run("get", "orders", "--all", "--peek", "--where", "amount > 20").Lines(), []string{"m30", "m100", "m200"})
	rig.SameLines(t, node.Run("get", "orders", "--all", "--where", "amount > 100").Lines(), []string{"m200"})
	rig.Refused(t, node.Try(nil, "get", "orders", "--where", "amount >"), 2, "at its end")
	rig.Refused(t, node.Try(nil, "get", "orders", "--where", ""), 2, "empty")

	p := hq.mustStomp()
	p.must("SUBSCRIBE", "", "id:q", toOrders, "selector:amount = 100")
	p.want("m100")
	answer, err := hq.request("POST", "/v1/queues/orders/receive?where="+url.QueryEscape("amount BETWEEN 10 AND 50"), "")
	rig.Must(t, err)
	text, err := io.ReadAll(answer)
	rig.Must(t, err)
	rig.Mentions(t, string(text), `"body":"m30"`)

	rig.SameLines(t, node.Run("sub", "prices", "--from", "first", "-n", "1", "--where", "amount = 200").Lines(), []string{"prices: p200"})
	rig.Restart(node) // The group keeps its selector, also for a member that names none.
	rig.SameLines(t, node.Run(wanted...).Lines(), []string{"prices: p30", "prices: p100", "prices: p200"})
	rig.Refused(t, node.Try(nil, append(wanted, "--where", "amount > 1")...), 1, "amount > 20")
}

func TestPrivateQueuesKeepRepliesApart(t *testing.T) {
	hq, shop := gateways(t, gatewaySites, "hq", "shop")
	nosy, tills := shop.mustStomp(), []stompPeer{shop.mustStomp(), shop.mustStomp()}
	nosy.must("SUBSCRIBE", "", "id:s", "destination:/queue/sys.replies")
	tills[1].must("SUBSCRIBE", "", "id:own", "destination:/temp-queue/pay")
	for i, till := range tills {
		till.must("SEND", fmt.Sprint("till", i), "destination:/queue/orders@hq", "reply-to:/temp-queue/pay", "priority:7")
	}
	requester, private := shop.rig().Dial(), client.PrivateQueue()
	_, err := requester.Put(rig.Patient(t), client.Message{Queue: "orders@hq", Body: []byte("go"), ReplyTo: private})
	rig.Must(t, err)

	requests, err := hq.rig().Dial().OpenReceiver(rig.Patient(t), "orders", client.ReceiveOptions{})
	rig.Must(t, err)
	for range 3 {
		d, err := requests.Receive(rig.Patient(t))
		rig.Must(t, err)
		_, err = d.Reply(rig.Patient(t), client.Message{ID: "the same for each queue", Body: d.Body})
		rig.Must(t, err)
		rig.Refused(t, shop.rig().Try(nil, "get", strings.TrimSuffix(d.ReplyTo, "@shop")), 1, "private")
	}
	tills[0].want("till0", "subscription:/temp-queue/pay", "priority:7")
	tills[1].want("till1", "subscription:own")
	hq.rig().Run("put", "sys.replies@shop", "for anyone")
	nosy.want("for anyone")
	rig.SameLines(t, shop.rig().Run("get", private, "--wait", "40s").Lines(), []string{"go"})
	rig.Refused(t, shop.rig().Try(nil, "get", "sys.private.short"), 1, "hard to guess")
}
