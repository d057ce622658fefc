package queue

import (
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/store"
)

func TestCommitterNumbersAndSyncsBatches(t *testing.T) {
	disk, err := store.Open(t.TempDir(), slog.New(slog.DiscardHandler), func(string) {})
	equal(t, "open", err, nil)
	defer disk.Close()
	var mu sync.Mutex
	c := newCommitter(&mu, disk, startClock(time.Now, clockReading{}))
	defer c.stop()
	c.awaitTurn()
	defer mu.Unlock()

	disk.Set("k", nil)
	c.confirm(func(error) {})
	c.open.bytes = maxBatchBytes
	equal(t, "full and pending", c.full() && c.pending(), true)
	equal(t, "callers in the batch", len(c.take().done), 1)
	equal(t, "open and synced", [2]uint64{c.number, c.synced}, [2]uint64{2, 1})
	equal(t, "sync", c.sync(false), nil)
	equal(t, "synced", c.synced, 2)
	equal(t, "full or pending", c.full() || c.pending(), false)

	c.take()
	equal(t, "empty sync", c.sync(false), nil)
	equal(t, "commits", c.commits, 1)
}

func TestCacheDropsTheLeastUsedThatIsSynced(t *testing.T) {
	c, l := cache{maxBytes: 2 * (segmentOverhead + slotBytes)}, new(lane)
	for first, batch := range []uint64{5, 1, 1, 1} {
		c.add(&segment{lane: l, first: uint64(first), slots: make([]slot, 1), batch: batch})
	}
	c.use(l.cached.holding(1))
	c.freeze()
	c.trim(5)
	equal(t, "segments while frozen", len(l.cached), 4)
	c.thaw()
	c.trim(5)
	equal(t, "kept", fmt.Sprint(len(l.cached), l.cached[0].first, l.cached[1].first), "2 0 1")
}

func TestQuotaFollowsLimitsAndDisk(t *testing.T) {
	q := quota{limits: Limits{MaxBytes: 1000, MaxTransientBytes: 100}, memory: new(Memory)}
	q.measured(2 * store.MinFree)
	q.add(700, 50)
	equal(t, "a put up to its step", q.fitsDisk(100, 0, StepPut), true)
	equal(t, "a put past its step", q.fitsDisk(101, 0, StepPut), false)
	equal(t, "a delivery there", q.fitsDisk(101, 0, StepDelivery), true)
	equal(t, "a queue that holds what is free", q.fitsDisk(1, 100, StepPut), false)
	equal(t, "memory past its step", q.fitsMemory(31, 0, StepPut), false)
	_, low := q.measured(store.MinFree + 10)
	equal(t, "low", low, true)
	equal(t, "size", q.size(), 710)
	q.close()
	equal(t, "memory after close", q.memory.used.Load(), 0)
}

func TestTimersFireInOrderAndOnce(t *testing.T) {
	ts := newTimers(store.NewMemory())
	for _, due := range []instant{40, 10, 30, 20, 15} {
		ts.add(timer{due: due})
	}
	ts.remove(timer{due: 15})
	var fired []instant
	for range 3 {
		taken := 0
		ts.fire(35, func(t timer) bool {
			taken++
			if taken <= 2 {
				fired = append(fired, t.due)
			}
			return taken <= 2
		})
	}
	equal(t, "fired, next", fmt.Sprint(fired, ts.next), "[10 20 30] 40")
}

func TestLeasesEndOldestFirst(t *testing.T) {
	ls, c := newLeases(), new(Consumer)
	ls.watch(c)
	for tag, ends := range []instant{20, 10, 500} {
		l := new(lease)
		c.leases.add(uint64(tag), l)
		ls.setEnd(l, ends)
	}
	equal(t, "due early", ls.checkDue(9), false)
	ls.check(30, func(*Consumer, uint64) bool { return false })
	equal(t, "due after a check that stopped", ls.checkDue(30), true)
	var ended []uint64
	ls.check(30, func(_ *Consumer, tag uint64) bool { ended = append(ended, tag); return true })
	equal(t, "ended, next", fmt.Sprint(ended, ls.nextCheck), "[0 1] 500")
}

// Each visit may have to read the segment from the store, so their number must not grow with the lane.
func TestMixedLifetimesTakeNoMoreVisitsInALongerLane(t *testing.T) {
	visits := func(records int) (n int) {
		s := &segment{lane: &lane{end: uint64(records), held: Load{Messages: int64(records)}}}
		for i := range maxSegmentRecords {
			s.slots = append(s.slots, slot{expires: instant(1000 + i*7919%60_000)})
		}
		for s.visitedAt = s.nextTimer(); s.visitedAt != 0; s.visitedAt = s.nextTimer() {
			for i := range s.slots {
				s.slots[i].done = s.slots[i].expired(s.visitedAt)
			}
			n += records / maxSegmentRecords
		}
		return n
	}
	if short, long := visits(10_000), visits(100_000); long > 2*short {
		t.Fatalf("%d visits for 10,000 messages, and %d for 100,000", short, long)
	}
	lone := &segment{lane: &lane{end: 1e7, held: Load{Messages: 1e7}}, slots: []slot{{expires: 1000}, {expires: 1e6}}}
	equal(t, "the timer of a lifetime with no other near it", lone.nextTimer(), 1000)
}

func TestRemovedQueueLeavesNothing(t *testing.T) {
	r := newRig(t)
	r.put(orders, message.Header{}, message.Header{Priority: 9}, message.Header{Transient: true})
	q := r.queue(orders)
	remove := func() (removed bool) {
		r.must(r.UpdateWait(t.Context(), func(tx *Tx) error { removed = tx.RemoveQueue(q); return nil }))
		return removed
	}
	equal(t, "removed with messages", remove(), false)
	c := r.consume(orders, everything)
	r.must(r.settle(c, message.Ack, r.take(c, 3)...))
	equal(t, "removed with a consumer", remove(), false)
	c.Close()
	equal(t, "removed", remove(), true)
	r.must(r.View(func(tx *ReadTx) {
		equal(t, "queues, lanes and keys", len(tx.Queues())+len(r.catalog.lanes)+len(r.onDisk.keys(lanePrefix, "", -1)), 0)
	}))

	d := r.draft(message.Header{ID: "late"}, nil)
	r.must(r.UpdateWait(t.Context(), func(tx *Tx) error { tx.Append(q, &d.Entry, &d.header); return nil }))
	r.crash()
	equal(t, "put through the old handle", fmt.Sprint(r.drain(orders)), "[late]")
}
