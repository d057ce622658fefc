package queue

import (
	"runtime"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/store"
	"github.com/postroad-mq/postroad/internal/wake"
)

const (
	maxBatchBytes = 4 << 20
	lazyCommit    = 50 * time.Millisecond // how long a change that no one waits for may stay unsynced
)

// A batch is what one commit writes, beside the keys that are already set in the store.
type batch struct {
	lanes    []*lane
	segments []*segment
	done     []func(error)
	cost     int  // what sealing will add to the store's cost
	bytes    int  // of new records
	totals   bool // the unit's totals must be written
	audited  bool // it has audit records
	freed    bool // there may be more room after it
}

// A committer gathers changes into numbered batches, says when the next is due, and syncs it. It never waits for more
// work: a batch is whatever gathered during the previous sync.
type committer struct {
	mu    *sync.Mutex // the unit's; held for every call but awaitTurn
	disk  *store.Store
	clock *clock

	open   batch
	number uint64 // of the open batch
	synced uint64 // batches with a lower number are on disk
	room   *sync.Cond

	lazy    bool // the change at hand is one of UpdateLazily
	wake    wake.Signal
	alarm   *time.Timer
	alarmAt instant

	commits  int64
	syncTime time.Duration
}

func newCommitter(mu *sync.Mutex, disk *store.Store, clock *clock) *committer {
	return &committer{
		mu: mu, disk: disk, clock: clock, number: 1, synced: 1,
		room: sync.NewCond(mu), wake: wake.New(), alarm: time.NewTimer(0),
	}
}

func (c *committer) full() bool {
	return c.open.bytes >= maxBatchBytes || c.open.cost+c.disk.Cost() >= store.MaxCost
}

func (c *committer) pending() bool { return len(c.open.lanes) > 0 || c.disk.Cost() > 0 }

// awaitRoom gives up the lock until another batch is opened, or wakeAll is called.
func (c *committer) awaitRoom() {
	c.commitNow()
	c.room.Wait()
}

// confirm has done called once the open batch is synced.
func (c *committer) confirm(done func(error)) {
	c.open.done = append(c.open.done, done)
	c.commitNow()
}

// appended counts a new record, which someone may be waiting to receive.
func (c *committer) appended(recordBytes int) {
	c.open.bytes += recordBytes
	if !c.lazy {
		c.commitNow()
	}
}

func (c *committer) commitNow()  { c.wake.Notify() }
func (c *committer) commitSoon() { c.commitBy(c.clock.now.add(lazyCommit)) }

// commitBy has the next turn come at t, or sooner. A zero t asks for nothing.
func (c *committer) commitBy(t instant) {
	if t != 0 && (c.alarmAt == 0 || t < c.alarmAt) {
		c.alarmAt = t
		c.alarm.Reset(t.sub(c.clock.now))
	}
}

func (c *committer) wakeAll() {
	c.commitNow()
	c.room.Broadcast()
}

// awaitTurn waits until a commit is due, and takes the lock.
func (c *committer) awaitTurn() {
	select {
	case <-c.wake:
		runtime.Gosched() // producers that are ready to run then join this batch, and not the next
		c.mu.Lock()
	case <-c.alarm.C:
		c.mu.Lock()
		c.alarmAt = 0
	}
	c.clock.tick()
}

// take returns the open batch, and opens the next.
func (c *committer) take() batch {
	b := c.open
	c.open = batch{}
	c.number++
	c.room.Broadcast()
	return b
}

// sync writes the batch that was just taken. It gives up the lock meanwhile, so that the next batch can fill.
// If someone awaits it, replicas are asked even about an empty one.
func (c *committer) sync(awaited bool) error {
	if c.disk.Seal() || awaited && c.disk.Shared() {
		c.mu.Unlock()
		began := time.Now()
		err := c.disk.Commit()
		c.mu.Lock()
		c.clock.tick()
		c.commits++
		c.syncTime += time.Since(began)
		if err != nil {
			return err
		}
	}
	c.disk.Settle()
	c.synced = c.number
	return nil
}

func (c *committer) stop() { c.alarm.Stop() }
