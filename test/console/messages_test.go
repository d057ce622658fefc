package console

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

const oneNode = `network: acme
nodes:
  hq: {client: $hq, http: $WEB, queues: {orders: {}, returns: {}}}
`

// reject puts messages, and makes dead letters of them.
func reject(t *testing.T, n *rig.Node, queue, reason string, count int) {
	n.PutLines(queue, rig.Numbered(reason, count), "-q", "--transient")
	ctx := rig.Patient(t)
	receiver, err := n.Dial().OpenReceiver(ctx, queue, client.ReceiveOptions{})
	rig.Must(t, err)
	defer receiver.Close()
	for range count {
		delivery, err := receiver.Receive(ctx)
		rig.Must(t, err)
		rig.Must(t, delivery.Reject(ctx, reason))
	}
}

func TestDeadLetters(t *testing.T) {
	network, nodes := rig.StartAll(t, oneNode, "hq")
	hq, p := nodes[0], openConsole(t, network)

	// Two groups reject one publication, so their letters share an id.
	groups := []string{"tills", "labels"}
	for _, group := range groups {
		hq.Try(nil, "sub", "prices.*", "--consumer", group, "--retries", "0", "--all")
	}
	hq.Run("pub", "prices.tea", "3")
	for _, group := range groups {
		hq.Try(nil, "sub", "prices.*", "--consumer", group, "--retries", "0", "--exec", "exit 1", "-n", "1")
	}
	p.visit("#/dead")
	p.count(".messages li", 2)
	p.Use(".messages li:first-child button", "Discard")
	p.Use("dialog[open] button", "Discard")
	p.See("#notice", "Discarded 1 message")
	p.See(".messages li:only-child", "labels")

	// The focus and a selection outlast a change of the count.
	p.Eval(`(window.held = document.querySelector(".summary"), held.focus(), getSelection().selectAllChildren(held.querySelector(".preview")))`)
	reject(t, hq, "orders", "no such customer", 150)
	reject(t, hq, "orders", "price missing", 100)
	reject(t, hq, "returns", "too late", 50)
	p.See(".caption", "301 messages")
	p.Holds(`document.activeElement === held && String(getSelection()) === "3"`)
	p.See(`[data-key="By queue"] li`, "250orders@hq")
	p.inspect("dead")

	p.Use(".pager a", "Next")
	p.See(".pager a", "First")
	p.Use(".tallies a", "price missing")
	p.See(".caption", "100 messages")
	p.See(".messages li:first-child .reason", "price missing")
	p.DoubleClick(".messages li button:not(.summary)", "Redrive")
	p.See(".caption", "99 messages")
	hq.Run("get", "orders")

	// A letter that comes while the question is open is not among those confirmed.
	p.Use("button", "Redrive all")
	p.See("dialog[open]", "Redrive 99 messages")
	reject(t, hq, "orders", "price missing", 1)
	p.Use("dialog[open] button", "Redrive all")
	p.See("#notice", "Sent 99 messages back")
	p.Use(".caption a", "Show all")
	p.Use(`.tallies [data-key="returns@hq"] button`, "Redrive")
	p.Use("dialog[open] button", "Redrive")
	p.See(".caption", "152 messages")
	hq.AwaitDepth("returns", 50)

	// Going back closes a question.
	p.Use("button", "Discard all")
	p.See("dialog[open]", "Discard 152 messages")
	p.Eval("history.back()")
	p.count("dialog[open]", 0)
	hq.AwaitDepth("sys.dead", 152)

	// Events are searched at the node, and topics by a part of the name.
	for range admin.RecentEvents / 2 {
		rig.Ask(hq, admin.PauseQueue, admin.QueueName{Queue: "returns"})
		rig.Ask(hq, admin.ResumeQueue, admin.QueueName{Queue: "returns"})
	}
	p.visit("#/events")
	p.Use(".pager a", "Next")
	p.See(".pager a", "First")
	p.Fill(".search input", "STARTED")
	p.See("tbody tr:only-child", "started")
	p.visit("#/topics")
	p.Fill(".search input", "pri*")
	p.See(".search .hint.bad", "*")
	p.Fill(".search input", "ces.t")
	p.See("td", "prices.tea")
	p.visit("#/topics?q=coffee")
	p.See(".empty", "No topics")
	p.Holds(`document.querySelector(".search input").value === "coffee"`)
}

func TestContentOfMessages(t *testing.T) {
	network, nodes := rig.StartAll(t, oneNode, "hq")
	hq, p := nodes[0], openConsole(t, network)
	rig.RandomFile(t, network.Path("stock.bin"), 600<<10)
	hq.Run("put", "orders", "--file", "stock.bin")
	hq.Run("put", "orders", "long "+strings.Repeat("x ", 50_000)+"the end")
	hq.Run("put", "orders", `{"total":12345678901234567890,"lines":[]}`)
	hq.Run("put", "orders", "--group", "first member", "second member")
	hq.Run("put", "orders", "tomorrow", "--delay", "24h")

	p.visit("#/queues?name=orders")
	p.See(".summary:has(.badge)", "Delayed for 23h")
	p.Use(".summary", "long x")
	p.See(".detail pre", "x the end")
	p.Use(".summary", "total")
	p.See(".detail pre", "{\n  \"total\": 12345678901234567890,\n  \"lines\": []\n}")
	p.Use(".summary", "Group of 2")
	p.Use(".detail .summary", "second member")
	p.See(".detail .detail pre", "second member")
	p.inspect("group")
	p.Use(".summary", "File stock.bin")
	p.See(".detail pre.hex", "0010  ")
	p.See(".detail", "This is the first 4.0 KiB of 600 KiB")
	p.inspect("queue")
	want, err := os.ReadFile(network.Path("stock.bin"))
	rig.Must(t, err)
	if got := p.Download(".detail button", "Download", "stock.bin"); !bytes.Equal(got, want) {
		t.Fatalf("the download has %d bytes that are not the file's", len(got))
	}

	p.visit("#/send?to=returns")
	p.Fill("[name=headers]", "shop=17\nnote=a=b")
	p.ChooseFile("[name=file]", network.Path("stock.bin"))
	p.DoubleClick("button", "Send message")
	p.See("#notice", "Confirmed for returns")
	sent := rig.Views(t, hq, "get", "returns", "--peek", "--all")
	if len(sent) != 1 || sent[0].File.Size != 600<<10 || fmt.Sprint(sent[0].Headers) != "map[note:a=b shop:17]" {
		t.Fatalf("a double click has sent %+v", sent)
	}

	// While the node is frozen, the page says so, and a send stays pending and single.
	hq.Signal(syscall.SIGSTOP)
	p.Use("button", "Send message")
	p.Use("button[aria-disabled]", "Sending…")
	p.See(".banner", "hq does not answer")
	p.Holds(`document.title.startsWith("hq does not answer") && !document.querySelector(".toast")`)
	hq.Signal(syscall.SIGCONT)
	p.See("#notice", "Confirmed for returns")
	hq.AwaitDepth("returns", 2)

	p.Emulate(390, 844, "light")
	p.Fill("[name=to]", "nowhere")
	p.Use("button", "Send message")
	p.See(".toast.bad", "nowhere")
	p.Holds(`document.querySelector(".form button").getBoundingClientRect().bottom <= document.querySelector(".toast").getBoundingClientRect().top`)
	p.inspect("send")
}
