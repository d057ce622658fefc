package queue

import (
	"time"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/store"
)

const (
	maxBatchBytes = 4 << 20
	lazyCommit    = 50 * time.Millisecond // how long a change that no one waits for may stay unsynced
	upkeepEvery   = time.Second
)

// A batch is what one commit writes, beside the keys that are already set in the store.
type batch struct {
	lanes    []*lane
	segments []*segment
	done     []func(error)
	cost     int // what sealing will add to the store's cost
	bytes    int // of new records
	totals   bool
	freed    bool
}

func (u *Unit) batchFull() bool {
	return u.open.bytes >= maxBatchBytes || u.open.cost+u.disk.Cost() >= store.MaxCost
}

// signal has the committer commit now.
func (u *Unit) signal() {
	select {
	case u.wake <- struct{}{}:
	default:
	}
}

// wakeBy has the committer take a turn at t, or sooner.
func (u *Unit) wakeBy(t instant) {
	if t != 0 && (u.alarmAt == 0 || t < u.alarmAt) {
		u.alarmAt = t
		u.alarm.Reset(t.sub(u.now))
	}
}

// commitLoop is the only writer of the store. It never waits for more work: a batch is whatever gathered during the
// previous sync.
func (u *Unit) commitLoop() {
	defer close(u.stopped)
	defer u.alarm.Stop()
	var upkeepAt instant
	for last := false; !last; {
		rang := false
		select {
		case <-u.wake:
		case <-u.alarm.C:
			rang = true
		}
		u.lock()
		if rang {
			u.alarmAt = 0
		}
		last = u.closing
		upkeep := !last && u.now >= upkeepAt
		if upkeep {
			upkeepAt = u.now.add(upkeepEvery)
			u.upkeep()
		}
		if !last {
			u.endOverdueLeases()
			u.fireTimers()
			u.dispatchBacklog()
		}
		err := u.commitAndUnlock(upkeepAt)
		if upkeep && err == nil {
			err = u.disk.Maintain()
			if err != nil {
				u.lock()
				u.fail(err)
				u.finishAndUnlock(u.seal(), err)
			}
		}
		last = last || err != nil
	}
}

func (u *Unit) commitAndUnlock(upkeepAt instant) (err error) {
	b := u.seal()
	err = u.failure
	if err == nil && u.disk.Seal() {
		u.mu.Unlock()
		began := time.Now()
		err = u.disk.Commit()
		u.lock()
		u.commitCount++
		u.commitTime += time.Since(began)
	}
	if err != nil {
		u.fail(err)
		b.done = append(b.done, u.seal().done...)
	} else {
		u.disk.Settle()
		if u.space.unseen >= measureBytes {
			u.measureDisk()
		}
		u.publish(&b)
		u.wakeBy(earliest(earliest(u.areas[0].nextTimer, u.areas[1].nextTimer), earliest(u.leaseCheck, upkeepAt)))
		if u.pending() {
			u.wakeBy(u.now.add(lazyCommit))
		}
	}
	u.finishAndUnlock(b, err)
	return err
}

func (u *Unit) pending() bool { return len(u.open.lanes) > 0 || u.disk.Cost() > 0 }

// seal writes the open batch's lanes and segments to their tables, and starts a new batch.
func (u *Unit) seal() batch {
	b := u.open
	for _, l := range b.lanes {
		l.seal()
	}
	for _, s := range b.segments {
		s.seal()
	}
	if b.totals || u.disk.Cost() > 0 && u.now.sub(u.stored.at) > time.Second {
		u.storeTotals()
	}
	u.open = batch{}
	u.commits++
	u.room.Broadcast()
	return b
}

// publish makes a synced batch visible.
func (u *Unit) publish(b *batch) {
	u.settled = u.commits
	for hash, batch := range u.changing {
		if batch < u.settled {
			delete(u.changing, hash)
			u.spool.Collect(hash)
		}
	}
	for _, l := range b.lanes {
		l.publish()
	}
	for _, l := range b.lanes {
		l.queue.dispatch()
	}
	u.trimCache()
}

func (u *Unit) finishAndUnlock(b batch, err error) {
	var waiters []func()
	if b.freed {
		waiters, u.waiters = u.waiters, nil
	}
	u.mu.Unlock()
	if err != nil {
		err = fault.New(fault.Internal, "unit %s could not write to its disk, so the outcome is unknown: %v",
			u.opts.Name, err)
	}
	for _, done := range b.done {
		done(err)
	}
	for _, waiter := range waiters {
		waiter()
	}
}

// fail takes the unit out of service. After a failed sync nothing says what the disk holds, so nothing is confirmed.
func (u *Unit) fail(err error) {
	if u.failure != nil {
		return
	}
	u.failure = err
	close(u.failed)
	u.event(event.UnitFailed, "", "%v", u.refusal())
	u.halt()
}

// upkeep is the committer's work of every second.
func (u *Unit) upkeep() {
	if drift := (u.clock.distance() - u.stored.distance).sub(0); drift.Abs() > time.Second {
		u.open.totals = true
	}
	u.measureDisk()
	for i := range u.areas {
		u.sweepNotes(&u.areas[i])
	}
	for _, q := range u.queues {
		q.report()
	}
}
