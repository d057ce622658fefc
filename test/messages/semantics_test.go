package messages

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/test/rig"
)

const semantics = `network: acme
topology: tree
units: {small: {max_bytes: 2MiB}}
nodes:
  hq:
    listen: $LISTEN
    client: $hq
    prepare_timeout: 300ms
    prepare_checks: 2
    queues:
      orders: {retry_delay: 1ms}
      slow: {retry_delay: 2s}
      keyed: {retry_delay: 1ms, ordered: true}
      capped: {max_messages: 3}
      audited: {on_expiry: dead_letter}
      bills: {unit: small}
  shop:
    parent: hq
    client: $shop
    send_queues: [{to: "slow@*", max_messages: 2}]
    queues:
      replies:
      bills: {unit: small}
`

func TestLargeGroupIsWholeOrAbsent(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, rig.BehindProxy+"defaults: {channel: {compression: none}}\n")
	link := rig.ProxyToHub(network)
	network.Start("hq", "shop")
	lines := rig.Numbered("a member of a large group, number ", 200_000)

	// A producer that dies leaves nothing.
	put := network.Command("put", "orders", "--lines", "--group", "-s", shop.Client)
	input, err := put.StdinPipe()
	rig.Must(t, err)
	rig.Must(t, put.Start())
	_, err = input.Write([]byte(strings.Join(lines, "\n")))
	rig.Must(t, err)
	rig.Must(t, put.Process.Kill())
	_ = put.Wait() // it was killed

	link.CutAfter.Store(2 << 20)
	shop.PutLines("orders", lines, "--group", "-q")
	for _, victim := range []*rig.Node{hq, shop} {
		rig.AwaitForwarded(t, link, link.CutAfter.Load())
		rig.Restart(victim)
		if at, waiting := hq.Depth("orders"), shop.Depth("orders@hq"); at != 0 || waiting != int64(len(lines)) {
			t.Fatalf("midway, %d members have arrived and %d wait", at, waiting)
		}
		link.CutAfter.Add(2 << 20)
	}
	link.Cut(false)
	hq.AwaitDepth("orders", len(lines))
	rig.SameLines(t, hq.Run("get", "orders").Lines(), lines)
	hq.AwaitDepth("orders", 0)
}

func TestGroupThatCanNeverFitIsDeadLetteredWhole(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, semantics)
	network.Start("hq", "shop")
	shop.Run("put", "capped@hq", "--group", "1", "2", "3", "4")
	shop.Run("put", "capped@hq", "--group", "5", "6")
	rig.Drain(t, hq, "capped", []string{"5", "6"})
	rig.Drain(t, shop, "sys.dead", []string{"1", "2", "3", "4"})
}

func TestHeaderCrossesAChannelAndSelects(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, semantics)
	network.Start("hq", "shop")
	shop.PutLines("orders@hq", rig.Numbered("other ", 2000))
	id := shop.Run("put", "orders@hq", "wanted", "--name", "n", "--type", "t", "--key", "k", "--header", "a=b",
		"--correlation-id", "c", "--reply-to", "replies", "--producer", "PID_shop_orders", "--ttl", "1h").Lines()[0]
	hq.AwaitDepth("orders", 2001)
	rig.Restart(hq)
	for _, selector := range [][]string{{"--id", id}, {"--key", "k"}, {"--name", "n"}, {"--correlation-id", "c"}} {
		v := rig.Views(t, hq, append([]string{"get", "orders", "--peek"}, selector...)...)[0]
		got := fmt.Sprint(v.ID, *v.Body, v.Origin, v.Name, v.Type, v.Key, v.Headers, v.CorrelationID, v.ReplyTo, v.Producer, v.TTLSeconds)
		if want := fmt.Sprint(id, "wanted", "shop", "n", "t", "k", "map[a:b]", "c", "replies@shop", "PID_shop_orders", 3600.0); got != want {
			t.Fatalf("%v gave %s, want %s", selector, got, want)
		}
	}
	rig.Mentions(t, hq.Run("find", "--key", "k").Out, id)
	rig.SameLines(t, hq.Run("get", "orders", "--key", "k").Lines(), []string{"wanted"})
	rig.Drain(t, hq, "orders", rig.Numbered("other ", 2000))
}

func TestLifetimeAndDelayCountFromThePut(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, semantics)
	network.Start("shop")
	began := time.Now()
	shop.Run("put", "orders@hq", "ends on the way", "--ttl", "100ms")
	shop.Run("put", "audited@hq", "is audited", "--ttl", "100ms")
	shop.Run("put", "orders@hq", "delayed", "--delay", "3s")
	shop.Run("put", "orders@hq", "for next year", "--delay", "365d")
	shop.AwaitDepth("orders@hq", 2)
	rig.Mentions(t, rig.Views(t, shop, "get", "sys.dead", "--wait", "30s")[0].Dead.Reason, "expired")
	shop.AwaitLog("event=expired")

	network.Start("hq")
	hq.AwaitDepth("orders", 2)
	hq.Run("put", "orders", "ends behind the others", "--ttl", "1s")
	rig.Restart(hq)
	hq.AwaitDepth("orders", 2)
	rig.SameLines(t, hq.Run("get", "orders", "--wait", "30s").Lines(), []string{"delayed"})
	if waited := time.Since(began); waited < 3*time.Second {
		t.Fatalf("the delayed message came after %s", waited)
	}
	rig.Refused(t, hq.Try(nil, "get", "orders"), 4)
}

func TestTransientMessagesCrossAndDoNotSurvive(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, semantics)
	network.Start("hq", "shop")
	shop.PutLines("orders@hq", rig.Numbered("first ", 100), "--transient")
	rig.Drain(t, hq, "orders", rig.Numbered("first ", 100))
	shop.Run("put", "orders@hq", "gone", "--transient")
	shop.Run("put", "orders@hq", "kept")
	hq.AwaitDepth("orders", 2)
	shop.AwaitDepth("orders@hq", 0)
	rig.Restart(hq)
	rig.Drain(t, hq, "orders", []string{"kept"})
}

func TestRetryLimits(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, semantics)
	network.Start("hq", "shop")
	for _, failure := range []string{"nack", "disconnect", "timeout"} {
		for _, queue := range []string{"orders", "keyed"} {
			for _, limit := range []int{0, 1, 3} {
				key := fmt.Sprint(queue, failure, limit)
				shop.Run("put", queue+"@hq", "poison", "--retries", fmt.Sprint(limit), "--key", key)
				for attempt := 1; attempt <= limit+1; attempt++ {
					failOnce(t, network, queue, failure, attempt)
				}
				dead := rig.Views(t, hq, "get", "sys.dead", "--wait", "30s")[0]
				if dead.Key != key || *dead.Body != "poison" || dead.Dead.Queue != queue+"@hq" {
					t.Fatalf("%s: the dead letter is %+v", key, dead)
				}
				hq.Run("put", queue, "next", "--key", key)
				rig.SameLines(t, hq.Run("get", queue, "--wait", "30s").Lines(), []string{"next"})
				hq.AwaitDepth(queue, 0)
			}
		}
	}
	hq.AwaitDepth("sys.dead", 0)
}

func receiveOne(t *testing.T, c *client.Client, queue string) *client.Delivery {
	t.Helper()
	receiver, err := c.OpenReceiver(rig.Patient(t), queue, client.ReceiveOptions{Limit: 1})
	rig.Must(t, err)
	d, err := receiver.Receive(rig.Patient(t))
	rig.Must(t, err)
	return d
}

func failOnce(t *testing.T, network *rig.Network, queue, failure string, attempt int) {
	t.Helper()
	hq := network.Node("hq")
	c := hq.Dial()
	d := receiveOne(t, c, queue)
	if d.Attempts != attempt {
		t.Fatalf("%s by %s: attempt %d is counted as %d", queue, failure, attempt, d.Attempts)
	}
	switch failure {
	case "nack":
		rig.Must(t, d.Nack(rig.Patient(t), "no"))
	case "disconnect":
		c.Close()
	case "timeout":
		// A lease that ends before the application has the message is no attempt, so it is made short only now.
		reload := func(file string) {
			network.WriteAs("network.yaml", file)
			rig.Ask(hq, admin.Reload, admin.None{})
		}
		reload(semantics + "defaults: {queue: {ack_timeout: 10ms}}\n")
		rig.Must(t, d.Extend())
		rig.Until(t, func() error {
			if slices.ContainsFunc(hq.Status().Queues, func(q admin.Queue) bool { return q.Name == queue && q.Leased > 0 }) {
				return fmt.Errorf("the lease in %s still holds", queue)
			}
			return nil
		})
		reload(semantics)
	}
}

func TestRetryWaitSurvivesAKill(t *testing.T) {
	network, hq, _ := rig.TwoNodes(t, semantics)
	network.Start("hq")
	hq.Run("put", "slow", "again")
	began := time.Now()
	hq.Run("get", "slow", "--nack")
	rig.Restart(hq)
	v := rig.Views(t, hq, "get", "slow", "--wait", "30s", "--reject")[0]
	if waited := time.Since(began); v.Attempts != 2 || waited < 2*time.Second {
		t.Fatalf("it came back after %s as attempt %d", waited, v.Attempts)
	}
	hq.Run("queue", "redrive", "sys.dead")
	if v := rig.Views(t, hq, "get", "slow")[0]; v.Attempts != 1 || v.Dead != nil {
		t.Fatalf("the redriven message is %+v", v)
	}
}

func TestTransactionMovesAMessageToAnotherNode(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, semantics)
	network.Start("hq")
	hq.Run("put", "orders", "order")
	c := hq.Dial()
	d := receiveOne(t, c, "orders")
	reply := client.Message{Queue: "replies@shop", Body: []byte("accepted")}
	surplus := client.Message{Queue: "capped"}
	for want, puts := range map[error][]client.Message{
		client.ErrTooLarge: {reply, surplus, surplus, surplus, surplus},
		client.ErrInvalid:  {reply, {Queue: "bills"}},
	} {
		if _, err := c.Commit(t.Context(), client.Transaction{Puts: puts}); !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
	_, err := c.Commit(t.Context(), client.Transaction{Puts: []client.Message{reply}, Acks: []*client.Delivery{d}})
	rig.Must(t, err)
	rig.Restart(hq, shop)
	rig.Drain(t, shop, "replies", []string{"accepted"})
	hq.AwaitDepth("orders", 0)
	hq.AwaitDepth("capped", 0)
}

func TestTwoPhasePuts(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, strings.Replace(semantics, "prepare_checks: 2", "prepare_checks: 1000", 1))
	network.Start("hq", "shop")
	ids := map[string]string{}
	for _, body := range []string{"commit", "rollback", "operator", "silence"} {
		ids[body] = hq.Run("put", "replies@shop", body, "--prepare", "--producer", "PID_a_b").Lines()[0]
	}
	rig.Restart(hq)
	rig.Mentions(t, hq.Run("prepared", "ls").Out, ids["commit"], ids["silence"])
	rig.Must(t, hq.Dial().AnswerChecks(t.Context(), "PID_a_b", func(_ context.Context, d *client.Delivery) client.Decision {
		return map[string]client.Decision{"commit": client.Commit, "rollback": client.Rollback}[string(d.Body)]
	}))
	rig.Drain(t, shop, "replies", []string{"commit"})
	hq.Run("prepared", "commit", ids["operator"])
	rig.Drain(t, shop, "replies", []string{"operator"})
	rig.Until(t, func() error {
		if left := rig.Ask(hq, admin.ListPrepared, admin.None{}); len(left) != 1 {
			return fmt.Errorf("undecided: %v", left)
		}
		return nil
	})

	network.Write(semantics)
	hq.Run("reload")
	hq.AwaitDepth("sys.dead", 1)
	hq.Run("queue", "redrive", "sys.dead")
	rig.Drain(t, shop, "replies", []string{"silence"})
}

func TestOwnIDsAreRememberedAcrossAKill(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, semantics)
	network.Start("hq", "shop")
	shop.Run("put", "orders@hq", "once", "--id", "order-1")
	rig.Drain(t, hq, "orders", []string{"once"})
	rig.Restart(shop)
	shop.Run("put", "orders@hq", "once", "--id", "order-1")
	rig.Refused(t, shop.Try(nil, "put", "orders@hq", "other", "--id", "order-1"), 1, "order-1", "another body")
	hq.Run("put", "orders", "another node's", "--id", "order-1")
	shop.Run("put", "orders@hq", "last")
	rig.Drain(t, hq, "orders", []string{"another node's", "last"})
}

func TestFullOrDamagedUnitStopsNothingElse(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, semantics)
	network.Start("shop")
	filler := strings.NewReader(strings.Repeat(strings.Repeat("x", 1000)+"\n", 3000))
	rig.Refused(t, shop.Try(filler, "put", "bills@hq", "--lines", "-q"), 1, "small", "max_bytes")
	shop.Run("put", "bills", "the dead peer has left room")
	shop.Run("put", "slow@hq", "1", "2")
	rig.Refused(t, shop.Try(nil, "put", "slow@hq", "3"), 1, "max_messages")

	shop.Stop()
	rig.Must(t, os.WriteFile(network.Path("data", "shop", "units", "small", "store", "MANIFEST"), []byte("nonsense"), 0o600))
	network.Start("hq", "shop")
	rig.Drain(t, hq, "slow", []string{"1", "2"})
	rig.Refused(t, shop.Try(nil, "put", "bills", "x"), 1, "small")
	rig.Mentions(t, shop.Run("status").Out, "small is out of service")
}

func TestReceiptsReportEachOutcome(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, semantics)
	network.Start("hq", "shop")
	// The queue bills is in another unit than replies, so its receipts cross the node's channel to itself.
	for _, c := range []struct{ put, get, event string }{
		{"--ttl=1h", "--wait=30s", "consumed"}, {"--ttl=1h", "--reject", "dead"}, {"--ttl=6s", "", "expired"},
	} {
		id := shop.Run("put", "bills@hq", "x", "--receipt", "replies", c.put).Lines()[0]
		rig.Mentions(t, shop.Run("get", "replies", "--wait", "30s").Out, id, `"node":"hq"`, `"queue":"bills"`, `"event":"arrived"`)
		if c.get != "" {
			hq.Run("get", "bills", c.get)
		}
		rig.Mentions(t, shop.Run("get", "replies", "--wait", "30s").Out, id, `"event":"`+c.event+`"`)
	}
	rig.Restart(hq, shop)
	shop.AwaitChannel("hq", "up")
	rig.Refused(t, shop.Try(nil, "get", "replies"), 4)
}

func TestRateLimitSlowsAndDropsNothing(t *testing.T) {
	network, hq, _ := rig.TwoNodes(t, strings.Replace(semantics, "orders: {", "orders: {rate: 200/s, ", 1))
	network.Start("hq")
	began := time.Now()
	hq.PutLines("orders", rig.Numbered("", 300))
	if took := time.Since(began); took < 1400*time.Millisecond {
		t.Fatalf("300 messages at 200 a second took %s", took)
	}
	rig.Drain(t, hq, "orders", rig.Numbered("", 300))
}

func TestBackupRestoresPausedWithItsFiles(t *testing.T) {
	network, hq, shop := rig.TwoNodes(t, semantics)
	network.Start("hq", "shop")
	hash := rig.RandomFile(t, network.Path("big"), 1<<20)
	shop.Run("put", "orders@hq", "--file", "big")
	hq.Run("put", "bills", "in another unit")
	hq.AwaitDepth("orders", 1)
	hq.Run("backup", "hq.backup")
	shop.Run("put", "keyed@hq", "after the backup")
	shop.AwaitDepth("keyed@hq", 0)

	hq.Stop()
	rig.Must(t, os.RemoveAll(hq.DataDir()))
	network.Run("restore", "-c", "network.yaml", "--node", "hq", "hq.backup")
	rig.Restart(hq, hq)
	rig.Refused(t, hq.Try(nil, "get", "orders"), 4)
	rig.Mentions(t, hq.Run("status").Out, "orders is paused")
	hq.Run("queue", "resume", "orders")
	hq.Run("queue", "resume", "bills")
	hq.Run("get", "orders", "--out", "out")
	rig.AwaitFile(t, network.Path("out", "big"), hash)
	rig.Drain(t, hq, "bills", []string{"in another unit"})
	shop.AwaitLog("event=peer_reset")
}

func TestOneRefusedMessageDoesNotLeaveAQueueBlocked(t *testing.T) {
	network, hq, _ := rig.TwoNodes(t, strings.Replace(semantics, "orders: {", "orders: {max_bytes: 10B, ", 1))
	network.Start("hq")
	hq.Run("put", "orders", "123456")
	rig.Refused(t, hq.Try(nil, "put", "orders", "123456"), 1, "max_bytes")
	hq.AwaitLog("event=queue_full")
	rig.Until(t, func() error {
		if r := hq.Try(nil, "status", "--check"); r.Code != 0 {
			return errors.New(r.Err)
		}
		return nil
	})
}
