package queue

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
)

var everything message.Selector

func TestClocksThatDisagreeKeepLengths(t *testing.T) {
	h := &hop{from: newRig(t), to: newRig(t, func(r *rig) { r.wall.Store(int64(10 * time.Minute)) })}
	h.from.put(toShop, message.Header{ID: "a", Delay: 5 * time.Minute, TTL: 9 * time.Minute})
	h.from.advance(2 * time.Minute)
	h.flush()
	c := h.to.consume(orders, everything)
	h.to.advance(2 * time.Minute)
	h.to.expect(c, "")
	h.to.advance(4 * time.Minute)
	h.to.must(h.to.settle(c, message.Release, h.to.expect(c, "a#1")...))
	h.to.advance(2 * time.Minute)
	equal(t, "expired", h.to.stats(orders).Expired, 1)
}

func TestClockStepKeepsLengths(t *testing.T) {
	for _, step := range []time.Duration{-time.Hour, time.Hour} {
		r := newRig(t)
		r.put(orders, message.Header{ID: "late", Delay: 10 * time.Minute}, message.Header{ID: "brief", Delay: time.Minute, TTL: 5 * time.Minute})
		r.wall.Add(int64(step))
		r.advance(2 * time.Minute)
		r.restart(2 * time.Minute)
		r.expect(r.consume(orders, everything), "brief#1")
		r.restart(2 * time.Minute)
		c := r.consume(orders, everything)
		r.expect(c, "")
		r.advance(5 * time.Minute)
		r.expect(c, "late#1")
	}
}

func TestTimersFireUnprompted(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(r *rig) { r.policy.RetryDelay, r.policy.AckTimeout = 20*time.Millisecond, 200*time.Millisecond })
	c := r.consume(orders, everything)
	c.Grant(2)
	r.put(orders, message.Header{ID: "a", Delay: 30 * time.Millisecond}, message.Header{ID: "b", Delay: time.Hour, TTL: 2 * time.Hour})
	for got := 0; got < 2; { // once after its delay, and once after its lease
		batch, err := c.Next(t.Context())
		r.must(err)
		got += len(batch.Deliveries)
	}
	r.put(Name{Queue: "other"}, message.Header{ID: "c", TTL: 20 * time.Millisecond})
	r.eventually("the expiry is reported", func() bool { return len(r.said(event.Expired)) == 1 })
}

func TestRestartDuringRetryDelay(t *testing.T) {
	r := newRig(t, func(r *rig) { r.policy.RetryDelay = time.Minute })
	r.put(orders, message.Header{ID: "a"})
	c := r.consume(orders, everything)
	r.must(r.settle(c, message.Nack, r.expect(c, "a#1")...))
	r.advance(20 * time.Second)
	r.crash()
	c = r.consume(orders, everything)
	r.advance(20 * time.Second)
	r.expect(c, "")
	r.advance(21 * time.Second)
	r.expect(c, "a#2")
}

func TestRetryLimits(t *testing.T) {
	r := newRig(t)
	for _, limit := range []int{0, 1, 3} {
		for _, how := range []string{"nack", "timeout", "disconnect"} {
			for _, ordered := range []bool{false, true} {
				name := Name{Queue: fmt.Sprint(how, limit, ordered)}
				r.must(r.View(func(*ReadTx) { r.policy.Retries, r.policy.Ordered = limit, ordered }))
				r.put(name, message.Header{ID: "bad"}, message.Header{ID: "good"})
				for attempt := 1; attempt <= limit+1; attempt++ {
					c := r.consume(name, everything)
					d := r.take(c, 1)[0]
					equal(t, name.Queue, fmt.Sprint(headerOf(d.Entry).ID, d.Attempts), fmt.Sprint("bad", attempt))
					c.Hold(d.Tag)
					switch how {
					case "nack":
						r.must(r.settle(c, message.Nack, d))
					case "timeout":
						r.advance(time.Hour)
					}
					c.Close()
					r.advance(time.Hour)
				}
				equal(t, name.Queue+" delivers", strings.Join(r.drain(name), " "), "good")
				equal(t, name.Queue+" dead-letters", strings.Join(r.drain(Name{Queue: deadQueue}), " "), "bad")
			}
		}
	}
}

func TestAgeOlderThanTheClockExpires(t *testing.T) {
	r := newRig(t)
	old := r.draft(message.Header{TTL: time.Hour}, nil)
	old.Age = message.MaxDuration
	r.put(orders, message.Header{ID: "a", TTL: time.Minute})
	r.must(r.offer(orders, StepPut, old))
	r.advance(time.Hour)
	equal(t, "expired", r.stats(orders).Expired, 2)
}

func TestBecomingOrderedRespectsLeases(t *testing.T) {
	r := newRig(t)
	r.put(orders, message.Header{ID: "a", Key: "k"}, message.Header{ID: "b", Key: "k"})
	c := r.consume(orders, everything)
	first := r.take(c, 1)
	r.must(r.View(func(*ReadTx) { r.policy.Ordered = true }))
	r.Reconfigure()
	r.expect(c, "")
	r.must(r.settle(c, message.Ack, first...))
	r.expect(c, "b#1")
}

func TestPauseSurvivesRestart(t *testing.T) {
	r := newRig(t)
	pause := func(paused bool) {
		r.must(r.UpdateWait(t.Context(), func(tx *Tx) error { tx.SetPaused(tx.Queue(orders), paused); return nil }))
	}
	pause(true)
	r.put(orders, message.Header{ID: "a"})
	r.crash()
	c := r.consume(orders, everything)
	r.expect(c, "")
	pause(false)
	r.expect(c, "a#1")
}

func TestReceipts(t *testing.T) {
	r := newRig(t)
	r.put(orders, message.Header{ID: "a", Receipt: "receipts@hq"})
	r.drain(orders)
	got := r.take(r.consume(Name{Queue: "receipts"}, message.Selector{CorrelationID: "a"}), 10)
	equal(t, "receipts", len(got), 2)
	for i, word := range []string{`"event":"arrived"`, `"event":"consumed"`} {
		equal(t, word, strings.Contains(string(got[i].Record.Body()), word), true)
	}
}

func TestNotesEnd(t *testing.T) {
	r := newRig(t)
	r.must(r.UpdateWait(t.Context(), func(tx *Tx) error {
		IDTable.SetFor(tx.Notes(false), "test/brief", []byte("1"), time.Minute)
		IDTable.Set(tx.Notes(false), "test/lasting", []byte("2"))
		return nil
	}))
	r.restart(time.Hour)
	r.must(r.View(func(tx *ReadTx) {
		equal(t, "notes", strings.Join(IDTable.Keys(tx.Notes(false), "test/"), " "), "test/lasting")
		value, _ := IDTable.Get(tx.Notes(false), "test/lasting")
		equal(t, "value", string(value), "2")
	}))
}

func TestQuotaSteps(t *testing.T) {
	r := newRig(t, func(r *rig) { r.limits.MaxBytes = 1 << 20 })
	d := r.draft(message.Header{}, make([]byte, 4000))
	next := 0
	// fillTo offers the message to one new queue after another, until an empty one is refused.
	fillTo := func(step Step) int64 {
		for taken := 1; taken > 0; next++ {
			var err error
			for taken = -1; err == nil; taken++ {
				err = r.offer(Name{Queue: fmt.Sprint(next)}, step, d)
			}
			equal(t, "refusal", fault.CodeOf(err), fault.Full)
		}
		return (r.Status().UsedBytes*100 + 1<<19) >> 20
	}
	for _, step := range []Step{StepPut, StepTransit, StepDelivery} {
		equal(t, "percent used", fillTo(step), int64(step))
	}
	equal(t, "percent in the first queue", r.stats(Name{Queue: "0"}).Bytes*10>>20, 3) // just under half of 80%
	r.drain(Name{Queue: "0"})
	r.must(r.offer(orders, StepPut, d))
	if err := r.Update(func(tx *Tx) error { return tx.Admit(tx.Queue(orders), Load{Disk: 1 << 20}, StepPut) }, nil); !errors.Is(err, fault.TooLarge) {
		t.Fatalf("a message as large as the quota: %v", err)
	}
}

// More segments than one turn may load, and more keys than one commit may write.
func TestLongRunsYield(t *testing.T) {
	const n = 12_000
	r := newRig(t, func(r *rig) { r.maxCached, r.policy.DeadLetterExpired = 0, true })
	for i := 0; i < n; i += 200 {
		headers := make([]message.Header, 200)
		for j := range headers {
			id := fmt.Sprint("m", i+j)
			headers[j] = message.Header{ID: id, Key: id, Name: id, Delay: time.Minute, TTL: time.Hour}
		}
		r.put(orders, headers...)
	}
	r.put(orders, message.Header{ID: "now"})
	c := r.consume(orders, everything)
	r.must(r.settle(c, message.Ack, r.expect(c, "now#1")...))
	r.advance(2 * time.Minute)
	equal(t, "due", len(r.take(c, n)), n)
	r.advance(2 * time.Hour)
	equal(t, "dead letters", len(r.drain(Name{Queue: deadQueue})), n)
}

func TestProducersAndConsumersAtOnce(t *testing.T) {
	const producers, each = 4, 2000
	r := newRig(t, func(r *rig) { r.maxCached, r.policy.Ordered = 64<<10, true })
	var wg sync.WaitGroup
	for p := range producers {
		wg.Go(func() {
			for i := range each {
				d := r.draft(message.Header{Key: fmt.Sprint(p, "/", i%50), Number: uint64(i + 1)}, nil)
				r.must(r.Update(func(tx *Tx) error { tx.Append(tx.Queue(orders), &d.Entry, &d.header); return nil }, nil))
			}
		})
	}
	var mu sync.Mutex
	last := map[string]uint64{}
	var consumers []*Consumer
	for range 3 {
		c := r.consume(orders, everything)
		consumers = append(consumers, c)
		c.Grant(40)
		wg.Go(func() {
			for batch, err := c.Next(t.Context()); err == nil; batch, err = c.Next(t.Context()) {
				for _, d := range batch.Deliveries {
					h := headerOf(d.Entry)
					mu.Lock()
					if h.Number <= last[h.Key] {
						t.Errorf("key %s: %d came after %d", h.Key, h.Number, last[h.Key])
					}
					last[h.Key] = h.Number
					mu.Unlock()
					c.Settle([]uint64{d.Tag}, message.Ack, "", nil)
					c.Grant(1)
				}
			}
		})
	}
	r.eventually("all are acknowledged", func() bool { return r.stats(orders).Out == producers*each })
	for _, c := range consumers {
		c.Close()
	}
	wg.Wait()
}

func TestLazyUpdatesAreStoredBySyncOrByThemselves(t *testing.T) {
	r := newRig(t)
	put := func(id string) {
		d := r.draft(message.Header{ID: id}, nil)
		r.must(r.UpdateLazily(func(tx *Tx) error {
			tx.Append(tx.Queue(orders), &d.Entry, &d.header)
			return nil
		}))
	}
	put("a")
	r.eventually("the message is visible", func() bool { return len(r.list(orders)) == 1 })
	put("b")
	put("c")
	r.must(r.Sync(t.Context()))
	r.crash()
	equal(t, "after a crash", strings.Join(r.drain(orders), " "), "a b c")
}
