package client_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/client"
)

func putAll(ctx context.Context, c *client.Client, queue string, bodies ...string) {
	for _, body := range bodies {
		check(c.Send(ctx, client.Message{Queue: queue, Body: []byte(body), Key: body}))
	}
	check(c.Flush(ctx))
}

func wantNext(ctx context.Context, t *testing.T, r *client.Receiver, body string, attempts int) *client.Delivery {
	t.Helper()
	d := must(r.Receive(ctx))
	if string(d.Body) != body || d.Attempts != attempts {
		t.Fatalf("got %q at attempt %d, want %q at %d", d.Body, d.Attempts, body, attempts)
	}
	return d
}

func TestPeekSelectorAndLimitLeaveTheRest(t *testing.T) {
	ctx, c, _ := setup(t)
	putAll(ctx, c, "orders", "a", "b", "c")
	for body, o := range map[string]client.ReceiveOptions{"a": {Peek: true, Limit: 1}, "b": {Key: "b"}} {
		r := must(c.OpenReceiver(ctx, "orders", o))
		d := must(r.TryReceive(ctx))
		check(d.Ack(ctx))
		_, err := r.TryReceive(ctx)
		wantError(t, err, client.ErrNoMessage)
		if string(d.Body) != body {
			t.Errorf("%+v gave %q", o, d.Body)
		}
		check(r.Close())
	}
	if got := drain(ctx, c, "orders"); !slices.Equal(got, []string{"a", "c"}) {
		t.Errorf("left %q", got)
	}
}

func TestEachWayOfSettling(t *testing.T) {
	ctx, c, _ := setup(t)
	r := must(c.OpenReceiver(ctx, "quick", client.ReceiveOptions{Prefetch: 1}))
	putAll(ctx, c, "quick", "m")
	check(wantNext(ctx, t, r, "m", 1).Release(ctx))
	check(wantNext(ctx, t, r, "m", 1).Nack(ctx, "later"))
	d := wantNext(ctx, t, r, "m", 2)
	check(d.Reject(ctx, "never"))
	check(d.Ack(ctx))
	must(c.Put(ctx, client.Message{Queue: "quick", Body: []byte("once"), Retries: new(0)}))
	check(wantNext(ctx, t, r, "once", 1).Nack(ctx, "no luck"))
	for _, reason := range []string{"never", "no luck"} {
		if dead := receiveOne(ctx, c, "sys.dead").Dead; dead == nil || !bytes.Contains([]byte(dead.Reason), []byte(reason)) {
			t.Errorf("dead letter %+v, want the reason %q", dead, reason)
		}
	}
}

func TestOnlyWhatTheApplicationSawCountsAsAnAttempt(t *testing.T) {
	ctx, c, p := setup(t)
	putAll(ctx, c, "quick", "seen", "prefetched")
	r := must(c.OpenReceiver(ctx, "quick", client.ReceiveOptions{}))
	seen := wantNext(ctx, t, r, "seen", 1)
	putAll(ctx, c, "orders", "a round trip, so that the proxy has passed everything on")
	p.cut()
	attempts := map[string]int{}
	waitFor(ctx, func() bool { return seen.Extend() != nil })
	for range 2 {
		d := must(r.Receive(ctx))
		attempts[string(d.Body)] = d.Attempts
	}
	if attempts["seen"] != 2 || attempts["prefetched"] != 1 {
		t.Errorf("attempts: %v", attempts)
	}
	wantError(t, seen.Ack(ctx), client.ErrLeaseLost)
}

func TestHandlerKeepsItsLeaseAndStalePrefetchGoesBack(t *testing.T) {
	ctx, c, _ := setup(t)
	putAll(ctx, c, "short", "slow", "stale")
	var handled []string
	r := must(c.OpenReceiver(ctx, "short", client.ReceiveOptions{Limit: 3}))
	check(r.Handle(ctx, func(_ context.Context, d *client.Delivery) error {
		handled = append(handled, string(d.Body)+strconv.Itoa(d.Attempts))
		if len(handled) == 1 {
			time.Sleep(3 * shortLease / 2) // The handler's work.
		} else if d.Attempts == 1 {
			return errors.New("try again")
		}
		return nil
	}))
	check(c.Flush(ctx))
	if !slices.Equal(handled, []string{"slow1", "stale1", "stale2"}) {
		t.Errorf("handled %q", handled)
	}
}

func TestASlowConsumerGetsItsPrefetchInOrder(t *testing.T) {
	ctx, c, _ := setup(t)
	r := must(c.OpenReceiver(ctx, "short", client.ReceiveOptions{}))
	for i, body := range []string{"first", "second"} {
		putAll(ctx, c, "short", body)
		waitFor(ctx, func() bool { return r.Buffered() > i })
		time.Sleep(2 * shortLease / 5) // The consumer's other work, after which only the first is stale.
	}
	check(wantNext(ctx, t, r, "first", 1).Ack(ctx))
	check(wantNext(ctx, t, r, "second", 1).Ack(ctx))
}

func TestLeaseTimesOutWithoutExtension(t *testing.T) {
	ctx, c, _ := setup(t)
	putAll(ctx, c, "short", "m")
	r := must(c.OpenReceiver(ctx, "short", client.ReceiveOptions{}))
	first := wantNext(ctx, t, r, "m", 1)
	check(wantNext(ctx, t, r, "m", 2).Ack(ctx))
	first.AckAsync()
	wantError(t, c.Flush(ctx), client.ErrLeaseLost)
}

func TestMessageThatExpiresInThePrefetchIsNotHandedOut(t *testing.T) {
	ctx, c, _ := setup(t)
	const ttl = time.Second
	r := must(c.OpenReceiver(ctx, "orders", client.ReceiveOptions{}))
	must(c.Put(ctx, client.Message{Queue: "orders", Body: []byte("brief"), TTL: ttl}))
	putAll(ctx, c, "orders", "lasting")
	waitFor(ctx, func() bool { return r.Buffered() > 0 })
	arrived := time.Now()
	waitFor(ctx, func() bool { return time.Since(arrived) > ttl })
	wantNext(ctx, t, r, "lasting", 1)
}

func TestGoroutinesShareAReceiver(t *testing.T) {
	ctx, c, _ := setup(t)
	var want, got []string
	for i := range 5000 {
		want = append(want, strconv.Itoa(10000+i))
	}
	putAll(ctx, c, "orders", want...)
	r := must(c.OpenReceiver(ctx, "orders", client.ReceiveOptions{Prefetch: 16}))
	var mu sync.Mutex
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for {
				d, err := r.TryReceive(ctx)
				if errors.Is(err, client.ErrNoMessage) {
					return
				}
				must(d, err).AckAsync()
				mu.Lock()
				got = append(got, string(d.Body))
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	check(c.Flush(ctx))
	check(r.Close())
	slices.Sort(got)
	if !slices.Equal(got, want) || len(drain(ctx, c, "orders")) > 0 {
		t.Errorf("got %d of %d, or some came back", len(got), len(want))
	}
}

func TestCloseEndsAWaitingReceive(t *testing.T) {
	ctx, c, _ := setup(t)
	for _, end := range []func(*client.Receiver) error{(*client.Receiver).Close, func(*client.Receiver) error { return c.Close() }} {
		r := must(c.OpenReceiver(ctx, "orders", client.ReceiveOptions{}))
		var closing sync.WaitGroup
		closing.Go(func() { check(end(r)) })
		_, err := r.Receive(ctx)
		closing.Wait()
		wantError(t, err, client.ErrClosed)
	}
}

func TestRequestersGetTheirOwnReplies(t *testing.T) {
	ctx, c, _ := setup(t)
	const requests = 20
	var wg sync.WaitGroup
	wg.Go(func() {
		check(must(c.OpenReceiver(ctx, "orders", client.ReceiveOptions{Limit: requests})).Handle(ctx,
			func(ctx context.Context, d *client.Delivery) error {
				_, err := d.Reply(ctx, client.Message{Body: append([]byte("re: "), d.Body...)})
				return err
			}))
	})
	for i := range requests {
		wg.Go(func() {
			reply := must(c.Request(ctx, client.Message{Queue: "orders", Body: []byte(strconv.Itoa(i)), ReplyTo: "replies"}))
			if string(reply.Body) != "re: "+strconv.Itoa(i) {
				t.Errorf("request %d was answered %q", i, reply.Body)
			}
		})
	}
	wg.Wait()
	if left := drain(ctx, c, "replies"); len(left) > 0 {
		t.Errorf("replies left: %q", left)
	}
}

func TestTransactionIsWholeOrAbsent(t *testing.T) {
	ctx, c, _ := setup(t)
	putAll(ctx, c, "orders", "in")
	acks := []*client.Delivery{receiveOne(ctx, c, "orders")}
	_, err := c.Commit(ctx, client.Transaction{Puts: []client.Message{text("results", "x"), text("nowhere", "")}, Acks: acks})
	wantError(t, err, client.ErrNotFound)

	// Together the bodies are more than a frame holds.
	puts := slices.Repeat([]client.Message{{Queue: "results", Body: randomBytes(inline)}}, 20)
	ids := must(c.Commit(ctx, client.Transaction{Puts: puts, Acks: acks}))
	r := must(c.OpenReceiver(ctx, "results", client.ReceiveOptions{Limit: len(puts)}))
	for _, id := range ids {
		if d := must(r.Receive(ctx)); d.ID != id || !bytes.Equal(d.Body, puts[0].Body) {
			t.Errorf("got %s with %d bytes, want %s", d.ID, d.Size, id)
		}
	}
	_, err = c.Commit(ctx, client.Transaction{Puts: puts[:1], Acks: acks})
	wantError(t, err, client.ErrLeaseLost)
	if len(ids) != len(puts) || len(drain(ctx, c, "results")) > 0 {
		t.Error("a refused transaction stored a message")
	}
}

func TestTransactionAcrossACut(t *testing.T) {
	ctx, c, p := setup(t)
	putAll(ctx, c, "quick", "in")
	r := must(c.OpenReceiver(ctx, "quick", client.ReceiveOptions{}))
	d := must(r.Receive(ctx))
	commit := func() error {
		_, err := c.Commit(ctx, client.Transaction{Puts: []client.Message{text("results", "out")}, Acks: []*client.Delivery{d}})
		return err
	}
	p.cut()
	wantError(t, commit(), client.ErrLeaseLost)

	d = must(r.Receive(ctx))
	p.down.discard.Store(true)
	var committing sync.WaitGroup
	committing.Go(func() { check(commit()) })
	awaitStored(ctx, t, p.node, "results")
	p.cut()
	committing.Wait()
	if in, out := drain(ctx, c, "quick"), drain(ctx, c, "results"); len(in) != 0 || len(out) != 1 {
		t.Errorf("left %q and made %q", in, out)
	}
}

func TestTwoPhasePuts(t *testing.T) {
	ctx, c, p := setup(t)
	prepare := func(body string) string {
		return must(c.Prepare(ctx, client.Message{Queue: "orders", Body: []byte(body), Producer: "shop"}))
	}
	yes, no := prepare("yes"), prepare("no")
	if got := drain(ctx, c, "orders"); len(got) > 0 {
		t.Fatalf("%q came before the decision", got)
	}
	check(c.Decide(ctx, no, client.Rollback))
	check(c.Decide(ctx, yes, client.Commit))
	if got := drain(ctx, c, "orders"); !slices.Equal(got, []string{"yes"}) {
		t.Fatalf("got %q", got)
	}

	check(c.AnswerChecks(ctx, "shop", func(_ context.Context, d *client.Delivery) client.Decision {
		if string(d.Body) == "forgotten" {
			return client.Commit
		}
		return client.Undecided
	}))
	p.cut()
	if id := prepare("forgotten"); receiveOne(ctx, c, "orders").ID != id {
		t.Error("another message was committed")
	}
}

func publish(ctx context.Context, c *client.Client, topics ...string) {
	for _, topic := range topics {
		must(c.Put(ctx, client.Message{Topic: topic, Body: []byte(topic)}))
	}
}

func wantTopics(ctx context.Context, t *testing.T, s *client.Subscription, topics ...string) {
	t.Helper()
	for _, topic := range topics {
		d := must(s.Receive(ctx))
		check(d.Ack(ctx))
		if d.Topic != topic {
			t.Fatalf("got %s, want %s", d.Topic, topic)
		}
	}
}

func TestSubscriberChangesPatternsAndSurvivesACut(t *testing.T) {
	ctx, c, p := setup(t)
	publish(ctx, c, "a.old")
	s := must(c.Subscribe(ctx, []string{"a.*", "a.**", "b"}, client.SubscribeOptions{From: client.FromFirst()}))
	check(s.WaitKnown(ctx))
	publish(ctx, c, "c", "a.1", "b")
	wantTopics(ctx, t, s, "a.old", "a.1", "b")

	check(s.Remove(ctx, "b"))
	check(s.Add(ctx, client.FromRetained(), "c"))
	wantError(t, s.Add(ctx, client.FromNew(), "not a pattern"), client.ErrInvalid)
	wantTopics(ctx, t, s, "c")

	p.cut()
	check(s.WaitKnown(ctx))
	publish(ctx, c, "b", "c", "a.2")
	wantTopics(ctx, t, s, "c", "a.2")

	data := randomBytes(1 << 20)
	must(c.Put(ctx, client.Message{Topic: "c", File: writeFile(t, "f", data)}))
	if d := must(s.Receive(ctx)); !bytes.Equal(readAll(ctx, d), data) || s.Missed() != 0 {
		t.Errorf("the file differs, or %d were missed", s.Missed())
	}
}

func TestConsumerGroupMissesNothing(t *testing.T) {
	ctx, c, p := setup(t)
	s := must(c.Subscribe(ctx, []string{"**"}, client.SubscribeOptions{Consumer: "billing"}))
	publish(ctx, c, "before")
	wantTopics(ctx, t, s, "before")
	p.cut()
	publish(ctx, c, "during")
	wantTopics(ctx, t, s, "during")
}
