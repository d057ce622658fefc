package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wire"
)

func TestHeaderArrivesWhole(t *testing.T) {
	ctx, c, _ := setup(t)
	must(c.Put(ctx, client.Message{Queue: "orders", Priority: new(0)}))
	plain := must(c.Put(ctx, text("orders", "plain")))
	own := must(c.Put(ctx, client.Message{
		Queue: "orders", Body: []byte("a\x00b"), ID: "own", Priority: new(9), TTL: time.Hour, Name: "n", Type: "t", Key: "k",
		Headers: map[string]string{"b": "2", "a": "一"}, Producer: "p", CorrelationID: "c", ReplyTo: "replies",
	}))
	r := must(c.OpenReceiver(ctx, "orders", client.ReceiveOptions{}))
	for _, want := range []string{
		`own "a\x00b" 9 1h0m0s n t k map[a:一 b:2] p c replies@hq`,
		plain + ` "plain" 4 0s    map[]   `,
		` "" 0 0s    map[]   `,
	} {
		d := must(r.Receive(ctx))
		got := fmt.Sprintf("%s %q %d %s %s %s %s %v %s %s %s", d.ID, d.Body, d.Priority, d.TTL, d.Name, d.Type, d.Key,
			d.Headers, d.Producer, d.CorrelationID, d.ReplyTo)
		if !strings.HasSuffix(got, want) || own != "own" || d.Origin != "hq" || d.Queue != "orders" || d.Attempts != 1 {
			t.Errorf("got %s from %s, attempt %d; want %s", got, d.Origin, d.Attempts, want)
		}
	}
}

func TestRefusalsHaveTheirCodesAndLeaveTheClientWorking(t *testing.T) {
	ctx, c, _ := setup(t)
	must(c.Put(ctx, client.Message{Queue: "small", ID: "x"}))
	must(c.Put(ctx, text("small", "")))
	for _, test := range []struct {
		m    client.Message
		want error
	}{
		{text("ordres", ""), client.ErrNotFound},
		{client.Message{Queue: "ordres", Body: make([]byte, 1<<20)}, client.ErrNotFound},
		{text("small", ""), client.ErrFull},
		{client.Message{Queue: "small", ID: "x", Body: []byte("other")}, client.ErrConflict},
		{client.Message{Queue: "orders", Body: make([]byte, c.MaxMessageSize()+1)}, client.ErrTooLarge},
		{client.Message{}, client.ErrInvalid},
		{client.Message{Queue: "orders", Topic: "t"}, client.ErrInvalid},
		{client.Message{Queue: "orders", Priority: new(256)}, client.ErrInvalid},
		{client.Message{Queue: "orders", TTL: -1}, client.ErrInvalid},
		{client.Message{Queue: "orders", Headers: map[string]string{"h": strings.Repeat("x", 1<<16)}}, client.ErrInvalid},
		{client.Message{Queue: "orders", Group: &client.Group{}}, client.ErrInvalid},
		{client.Message{Queue: "orders", File: t.TempDir()}, client.ErrInvalid},
		{client.Message{Queue: "orders", File: writeFile(t, "f", nil), FileName: "../f"}, client.ErrInvalid},
		{client.Message{Queue: "orders", File: filepath.Join(t.TempDir(), "none")}, os.ErrNotExist},
	} {
		_, err := c.Put(ctx, test.m)
		wantError(t, err, test.want)
	}
	check(c.Send(ctx, text("ordres", "lost")))
	check(c.Send(ctx, text("orders", "kept")))
	wantError(t, c.Flush(ctx), client.ErrNotFound)
	check(c.Flush(ctx))
	if got := drain(ctx, c, "orders"); !slices.Equal(got, []string{"kept"}) {
		t.Errorf("the queue holds %q", got)
	}
	check(c.Close())
	wantError(t, c.Send(ctx, text("orders", "")), client.ErrClosed)
}

func TestCutsNeitherLoseNorRepeatPuts(t *testing.T) {
	ctx, c, p := setup(t)
	const producers, each = 3, 4000
	var wg sync.WaitGroup
	for producer := range producers {
		wg.Go(func() {
			for i := range each {
				switch {
				case producer > 0:
				case i%800 == 100:
					p.up.cutAfter(3000)
				case i%800 == 500:
					p.down.cutAfter(100)
				}
				m := text("orders", fmt.Sprint(producer, " ", i))
				if i%200 == 0 {
					must(c.Put(ctx, m))
				} else {
					check(c.Send(ctx, m))
				}
			}
		})
	}
	wg.Wait()
	check(c.Flush(ctx))
	next := map[string]int{}
	got := drain(ctx, dial(t, p.node.address, client.Options{}), "orders")
	for _, body := range got {
		producer, i, _ := strings.Cut(body, " ")
		if i != strconv.Itoa(next[producer]) {
			t.Fatalf("producer %s: got %s, want %d", producer, i, next[producer])
		}
		next[producer]++
	}
	if len(got) != producers*each {
		t.Errorf("got %d messages", len(got))
	}
}

// putInDoubt makes a put that the node has stored and whose confirmation is lost.
func putInDoubt(ctx context.Context, t *testing.T, c *client.Client, p *proxy) *client.Pending {
	p.down.discard.Store(true)
	pending := must(c.PutAsync(ctx, text("orders", "in doubt")))
	awaitStored(ctx, t, p.node, "orders")
	return pending
}

func awaitStored(ctx context.Context, t *testing.T, n *testNode, queue string) {
	operator := must(wire.DialOperator(ctx, wire.Target{Addresses: n.address}))
	defer operator.Close()
	waitFor(ctx, func() bool {
		return slices.ContainsFunc(must(admin.ListQueues.Call(ctx, operator.Call, admin.None{})),
			func(q admin.Queue) bool { return q.Name == queue && q.Messages > 0 })
	})
}

func TestPutInDoubtIsStoredOnceAcrossARestart(t *testing.T) {
	ctx, c, p := setup(t)
	pending := putInDoubt(ctx, t, c, p)
	p.node.stop()
	p.cut()
	p.node.start()
	id := must(pending.Wait(ctx))
	if d := receiveOne(ctx, c, "orders"); d.ID != id || !pending.Ready() || len(drain(ctx, c, "orders")) > 0 {
		t.Errorf("confirmed as %s, received as %s, or stored twice", id, d.ID)
	}
}

func TestPutInDoubtIsNotRefusedByAUnitThatIsOutOfService(t *testing.T) {
	ctx, c, p := setup(t)
	p.down.discard.Store(true)
	pending := must(c.PutAsync(ctx, text("apart", "in doubt")))
	awaitStored(ctx, t, p.node, "apart")
	p.node.stop()
	p.cut()
	check(os.WriteFile(filepath.Join(p.node.dir, "data/hq/units/other/store/MANIFEST"), []byte("unreadable"), 0o600))
	p.node.start()
	_, err := pending.Wait(ctx)
	wantError(t, err, client.ErrUnknown)
	if _, err := c.Put(ctx, text("apart", "new")); !errors.Is(err, client.ErrDamaged) || errors.Is(err, client.ErrUnknown) {
		t.Errorf("a first try must be refused outright, and got %v", err)
	}
}

func TestPutInDoubtIsNotRepeatedAtAWipedNode(t *testing.T) {
	ctx, c, p := setup(t)
	pending := putInDoubt(ctx, t, c, p)
	p.node.stop()
	p.cut()
	check(os.RemoveAll(filepath.Join(p.node.dir, "data")))
	p.node.start()
	_, err := pending.Wait(ctx)
	wantError(t, err, client.ErrUnknown)
	must(c.Put(ctx, text("orders", "new")))
	if got := drain(ctx, c, "orders"); !slices.Equal(got, []string{"new"}) {
		t.Errorf("the wiped node holds %q", got)
	}
}

func TestOnlyNewPutsGoToAnotherNode(t *testing.T) {
	t.Parallel()
	ctx, p, spare := testContext(t), startProxy(t, startNode(t, "hq", "")), startNode(t, "spare", "")
	c := dial(t, p.address+","+spare.address, client.Options{Reconnect: 50 * time.Millisecond})
	pending := putInDoubt(ctx, t, c, p)
	p.node.stop()
	_, err := pending.Wait(ctx)
	wantError(t, err, client.ErrUnknown)
	must(c.Put(ctx, text("orders", "new")))
	if got := drain(ctx, c, "orders"); c.Node() != "spare" || !slices.Equal(got, []string{"new"}) {
		t.Errorf("%s holds %q", c.Node(), got)
	}
}

func TestClientOutlivesItsReconnectWindow(t *testing.T) {
	t.Parallel()
	ctx, n := testContext(t), startNode(t, "hq", "")
	c := dial(t, n.address, client.Options{Reconnect: -1})
	r := must(c.OpenReceiver(ctx, "orders", client.ReceiveOptions{}))
	n.stop()
	_, err := r.Receive(ctx)
	wantError(t, err, client.ErrUnreachable)
	_, err = c.Put(ctx, text("orders", "never sent"))
	wantError(t, err, client.ErrUnreachable)
	n.start()
	must(c.Put(ctx, text("orders", "back")))
	if d := must(r.Receive(ctx)); string(d.Body) != "back" {
		t.Errorf("got %q", d.Body)
	}
}

func TestRateLimitHoldsBackOnlyPuts(t *testing.T) {
	ctx, c, p := setup(t)
	must(c.Put(ctx, text("orders", "waiting")))
	var last *client.Pending
	for range 1000 {
		last = must(c.PutAsync(ctx, client.Message{Queue: "slow", Body: make([]byte, 4<<10)}))
	}
	check(receiveOne(ctx, c, "orders").Ack(ctx))
	if last.Ready() {
		t.Error("the rate limit held nothing back")
	}
	p.node.stop()
	check(os.RemoveAll(filepath.Join(p.node.dir, "data")))
	p.node.start()
	_, err := last.Wait(ctx)
	wantError(t, err, client.ErrUnknown)
}

func TestLoginAndTLS(t *testing.T) {
	t.Parallel()
	hash := must(bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost))
	n := startNode(t, "hq", fmt.Sprintf("    tls: true\nusers:\n  app: {password_hash: %q, allow: [{put: orders@hq}]}\n", hash))
	ctx, plain := testContext(t), startNode(t, "plain", "")
	ca, otherCA := filepath.Join(n.dir, "pki", "ca.crt"), filepath.Join(plain.dir, "pki", "ca.crt")

	c := dial(t, n.address, client.Options{User: "app", Password: "secret", CAFile: ca})
	must(c.Put(ctx, client.Message{Queue: "orders", Body: randomBytes(1 << 20)}))
	_, err := c.Put(ctx, text("results", ""))
	wantError(t, err, client.ErrDenied)
	_, err = c.OpenReceiver(ctx, "orders", client.ReceiveOptions{})
	wantError(t, err, client.ErrDenied)

	for _, test := range []struct {
		address string
		options client.Options
		want    error
		hint    string
	}{
		{n.address, client.Options{User: "app", Password: "wrong", CAFile: ca}, client.ErrLogin, "password"},
		{n.address, client.Options{}, client.ErrUnreachable, "give its CA"},
		{n.address, client.Options{CAFile: otherCA}, client.ErrUnreachable, "node's own network"},
		{plain.address, client.Options{CAFile: ca}, client.ErrUnreachable, "does not use TLS"},
	} {
		_, err := client.Dial(ctx, test.address, test.options)
		wantError(t, err, test.want)
		if !strings.Contains(err.Error(), test.hint) {
			t.Errorf("%q lacks %q", err, test.hint)
		}
	}
}

func TestGarbageClosesOnlyItsConnection(t *testing.T) {
	ctx, c, p := setup(t)
	hello := wire.Magic + string(wire.Encode(&wire.Hello{Version: wire.Version}))
	producer := hello + string(wire.Encode(&wire.Producer{Source: "abcdefghijklmnop"}))
	badPut := string(wire.End(append(wire.Begin(nil, wire.TypePut), 1, 0, 0, 9, 9)))
	for garbage, want := range map[string]string{
		"GET / HTTP/1.1\r\n\r\n":                      "does not speak",
		hello + "\xff\xff\xff\xff":                    "must have 1 to",
		hello + "\x01\x00\x00\x00\xee":                "type 238",
		hello + badPut:                                "type 4",
		producer + badPut:                             "type 4",
		hello + string(wire.Encode(&wire.Producer{})): "type 3",
	} {
		conn := must(net.Dial("tcp", p.node.address))
		must(io.WriteString(conn, garbage))
		if answer := must(io.ReadAll(conn)); !bytes.Contains(answer, []byte(want)) {
			t.Errorf("%q was answered %q", garbage, answer)
		}
		conn.Close()
	}
	must(c.Put(ctx, text("orders", "still served")))
}

func TestAnOverflowingRequestNumberIsRefused(t *testing.T) {
	ctx, c, p := setup(t)
	conn, _, err := wire.Dial(ctx, wire.Target{Addresses: p.address}, nil)
	check(err)
	defer conn.Close()
	conn.Send(&wire.Producer{Source: string(message.NewSource())})
	conn.Queue(must(wire.EncodePut(nil, wire.TypePut, math.MaxInt64, "orders", 0, &message.Header{}, nil)))
	_, payload, err := conn.Read()
	check(err)
	wantError(t, must(wire.DecodeAnswer(payload)).Err, fault.Invalid)
	must(c.Put(ctx, text("orders", "the node goes on")))
}

func TestOperatorCallsAndBacksUp(t *testing.T) {
	ctx, c, p := setup(t)
	must(c.Put(ctx, client.Message{Queue: "orders", Body: randomBytes(1 << 20)}))
	operator := must(wire.DialOperator(ctx, wire.Target{Addresses: p.address}))
	defer operator.Close()
	_, err := operator.Call(ctx, "no.such", nil)
	var archive bytes.Buffer
	check(operator.Backup(ctx, &archive))
	if status := must(admin.GetStatus.Call(ctx, operator.Call, admin.None{})); status.Node != "hq" ||
		!wire.IsRefusal(err) || archive.Len() < 1<<20 {
		t.Errorf("status of %q, an archive of %d bytes, and for an unknown operation %v", status.Node, archive.Len(), err)
	}
	p.cut()
	_, err = operator.Call(ctx, admin.GetStatus.Name, nil)
	wantError(t, err, client.ErrUnreachable)
}
