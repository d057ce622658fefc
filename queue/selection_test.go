package queue

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
)

func ordered(r *rig) { r.policy.Ordered = true }

func (r *rig) loads() (n int) {
	r.must(r.View(func(*ReadTx) { n = r.cache.loads }))
	return n
}

func TestOrderedQueueSurvivesMassRetry(t *testing.T) {
	t.Parallel()
	const n = maxBusyKeys + 1000
	r := newRig(t, ordered)
	r.pour(n, 0, func(i int) message.Header { return message.Header{Key: fmt.Sprint(i)} })
	c := r.consume(orders, everything)
	returned := 0
	for got := r.take(c, 10_000); len(got) > 0; got = r.take(c, 10_000) {
		returned += len(got)
		r.must(r.settle(c, message.Nack, got...))
	}
	equal(t, "first deliveries", returned, maxBusyKeys)

	// The keys past the limit are due, and wait through no fault of their own.
	c.Grant(1)
	r.eventually("the queue counts as stalled", func() bool {
		r.advance(stallAfter)
		return r.stats(orders).Stalled >= stallAfter
	})
	c.Close()

	r.advance(time.Hour)
	equal(t, "delivered", len(r.drain(orders)), n)
	equal(t, "stalled", r.stats(orders).Stalled, 0)
}

func TestOnlyAnOverdueMessageIsAStall(t *testing.T) {
	r := newRig(t, ordered)
	r.put(orders, message.Header{ID: "a", Key: "k"}, message.Header{ID: "behind", Key: "k"},
		message.Header{ID: "late", Delay: time.Hour})
	c := r.consume(orders, everything)
	r.must(r.settle(c, message.Nack, r.expect(c, "a#1")...))
	c.Grant(1)
	wait := func() time.Duration {
		for range 4 {
			r.advance(stallAfter)
		}
		return r.stats(orders).Stalled
	}
	equal(t, "stalled behind a retry and a delay", wait(), 0)

	r.must(r.Update(func(tx *Tx) error { // a reader that passes over a message
		d, q := r.draft(message.Header{Key: "other"}, nil), tx.Queue(orders)
		tx.Append(q, &d.Entry, &d.header)
		q.lanes[0].next = q.lanes[0].end
		return nil
	}, nil))
	equal(t, "stalled beside a due message", wait() > 0, true)
}

// ofType counts in asked how often it is shown a message.
func ofType(name string, asked *int) Condition {
	return Condition{Text: name, Accepts: func(h *message.Header) bool {
		*asked++
		return h.Type == name
	}}
}

// A client that polls opens a consumer each time. What happens in between must not be missed.
func TestAConditionGoesOnWhereItsLastConsumerLeftOff(t *testing.T) {
	const depth = 5000
	r, asked := newRig(t, ordered), 0
	r.put(orders, message.Header{ID: "lent", Key: "k", Type: "a"}, message.Header{ID: "behind", Key: "k", Type: "a"})
	r.pour(depth, 0, func(int) message.Header { return message.Header{Key: "other"} })
	poll := func(name, want string, outcome message.Outcome) {
		t.Helper()
		c, err := r.queue(orders).ConsumeWhere(everything, ofType(name, &asked))
		r.must(err)
		r.must(r.settle(c, outcome, r.expect(c, want)...))
		c.Close()
	}
	lender := r.consume(orders, message.Selector{ID: "lent"})
	r.expect(lender, "lent#1")
	poll("a", "", message.Ack)
	lender.Close()
	poll("a", "lent#1", message.Release)
	poll("a", "lent#1", message.Ack)
	poll("a", "behind#1", message.Ack)
	r.put(orders, message.Header{ID: "new", Key: "a", Type: "a"}, message.Header{ID: "another", Key: "b", Type: "b"})
	poll("a", "new#1", message.Ack)
	if asked > depth+30 {
		t.Fatalf("the condition was asked %d times about %d messages", asked, depth)
	}
	poll("b", "another#1", message.Ack)

	kept := func() (consumers, selections int) {
		q := r.queue(orders)
		r.must(r.View(func(*ReadTx) { consumers, selections = q.consumers(), len(q.selections.all) }))
		return consumers, selections
	}
	for i := range maxIdleSelections {
		poll(fmt.Sprint(i), "", message.Ack)
	}
	equal(t, "consumers and selections", fmt.Sprint(kept()), fmt.Sprint(0, maxIdleSelections))
	r.eventually("idle selections are dropped", func() bool {
		r.advance(maxIdleTime)
		_, selections := kept()
		return selections == 0
	})
}

func TestWaitingSelectorsDoNotRescan(t *testing.T) {
	r := newRig(t, ordered, func(r *rig) { r.maxCached = 0 })
	r.pour(20_000, 0, func(int) message.Header { return message.Header{Key: "hot"} })
	plain := r.consume(orders, everything)
	r.must(r.settle(plain, message.Nack, r.take(plain, 1)...))
	r.expect(plain, "")

	asked := 0
	byKey := r.consume(orders, message.Selector{Key: "hot"})
	byType, err := r.queue(orders).ConsumeWhere(everything, ofType("wanted", &asked))
	r.must(err)
	for _, c := range []*Consumer{byKey, byType} {
		r.expect(c, "")
		c.Grant(1)
	}

	loads := r.loads()
	for range 10 {
		r.put(orders, message.Header{ID: "x", Key: "other"})
		r.must(r.settle(plain, message.Release, r.expect(plain, "x#1")...))
		r.must(r.settle(plain, message.Ack, r.expect(plain, "x#1")...))
	}
	if loads = r.loads() - loads; loads > 100 || asked > 20_000+30 {
		t.Fatalf("10 messages of another key took %d loads, and the predicate was asked %d times", loads, asked)
	}
	r.put(orders, message.Header{ID: "y", Key: "other", Type: "wanted"})
	r.expect(byType, "y#1")
}

func TestPredicateKeepsOrderAmongItsOwnMessages(t *testing.T) {
	r := newRig(t, ordered)
	for _, id := range []string{"a1", "b1", "a2", "b2", "a3"} {
		r.put(orders, message.Header{ID: id, Key: "k"})
	}
	c, err := r.queue(orders).ConsumeWhere(everything, Condition{Text: "a", Accepts: func(h *message.Header) bool { return h.ID[0] == 'a' }})
	r.must(err)
	r.must(r.settle(c, message.Retry, r.expect(c, "a1#1")...))
	for _, want := range []string{"a1#2", "a2#1", "a3#1"} {
		r.must(r.settle(c, message.Ack, r.expect(c, want)...))
	}
	equal(t, "left", strings.Join(r.drain(orders), " "), "b1 b2")
}

func TestExtendCountsNoAttempt(t *testing.T) {
	r := newRig(t)
	r.put(orders, message.Header{ID: "a"})
	c := r.consume(orders, everything)
	r.expect(c, "a#1")
	r.advance(20 * time.Minute)
	c.Extend()
	r.advance(20 * time.Minute)
	r.expect(c, "")
	r.advance(20 * time.Minute)
	r.expect(c, "a#1")
}

func TestKeptLeasesLastUntilTheConsumerCloses(t *testing.T) {
	r := newRig(t)
	r.put(orders, message.Header{ID: "a"})
	keeper, other := r.consume(orders, everything), r.consume(orders, everything)
	keeper.KeepLeases()
	r.expect(keeper, "a#1")
	r.advance(24 * time.Hour)
	r.expect(other, "")
	keeper.Close()
	r.expect(other, "a#1")
}
