package queue

import (
	"time"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
)

const upkeepEvery = time.Second

// commitLoop is the unit's goroutine, and the only writer of the store. In each turn it does the work that time has
// brought, commits the open batch, and tells those who wait for it.
func (u *Unit) commitLoop() {
	defer close(u.stopped)
	defer u.committer.stop()
	var upkeepAt instant
	for {
		u.committer.awaitTurn()
		last := u.refusal() != nil
		upkeep := !last && u.clock.now >= upkeepAt
		if !last {
			u.doDueWork()
		}
		if upkeep {
			upkeepAt = u.clock.now.add(upkeepEvery)
			u.upkeep()
		}
		b, err := u.commit()
		u.committer.commitBy(earliest(u.nextDue(), upkeepAt))
		var waiters []func()
		if b.freed {
			waiters = u.quota.takeWaiters()
		}
		u.mu.Unlock()

		for _, done := range b.done {
			done(err)
		}
		for _, wake := range waiters {
			wake()
		}
		if last {
			return
		}
		if upkeep && err == nil {
			u.maintainStore()
		}
	}
}

func (u *Unit) doDueWork() {
	u.repairDamage()
	u.endOverdueLeases()
	u.fireTimers()
	u.resumeDispatch()
}

// nextDue returns when a timer or a lease next needs a turn.
func (u *Unit) nextDue() instant {
	return earliest(earliest(u.onDisk.timers.next, u.inMemory.timers.next), u.leases.nextCheck)
}

// commit writes the open batch and makes it visible. Its error is for those who wait for the batch.
func (u *Unit) commit() (batch, error) {
	if u.failIfUnreadable() {
		return u.committer.take(), u.errUnconfirmed()
	}
	b := u.seal()
	if err := u.committer.sync(len(b.done) > 0); err != nil {
		u.fail(err) // nothing says what the disk holds now
		return b, u.errUnconfirmed()
	}
	u.publish(&b)
	u.failIfUnreadable()
	if u.committer.pending() {
		u.committer.commitSoon()
	}
	return b, nil
}

func (u *Unit) errUnconfirmed() error {
	return fault.New(fault.Internal, "unit %s could not write to its disk, so the outcome is unknown: %v",
		u.opts.Name, u.failure)
}

// seal writes the open batch's lanes and segments to their tables, and returns it.
func (u *Unit) seal() batch {
	open := &u.committer.open
	for _, l := range open.lanes {
		l.seal()
	}
	for _, s := range open.segments {
		s.seal()
	}
	open.audited = u.journal.seal()
	if open.totals || u.disk.Cost() > 0 && u.clock.sinceSaved() > time.Second {
		u.storeTotals()
	}
	return u.committer.take()
}

// publish makes a synced batch visible, and delivers from it.
func (u *Unit) publish(b *batch) {
	if u.quota.needsMeasuring() {
		u.measureDisk()
	}
	u.bodies.settle(u.committer.synced, u.spool.Collect)
	for _, l := range b.lanes {
		l.publish()
	}
	for _, l := range b.lanes {
		l.queue.dispatch()
	}
	if b.audited {
		u.opts.AuditWork.Notify()
	}
	u.trimCache()
}

// upkeep is the work of every second.
func (u *Unit) upkeep() {
	if u.clock.wallStepped() {
		u.committer.open.totals = true
	}
	u.measureDisk()
	u.onDisk.notes.sweep()
	u.inMemory.notes.sweep()
	for _, q := range u.catalog.queues {
		q.report()
		q.watchProgress()
		q.selections.trimIdle(u.clock.now)
	}
}

func (u *Unit) measureDisk() {
	free, err := u.disk.Free()
	if err != nil {
		return // a disk that cannot answer will fail a commit
	}
	open := &u.committer.open
	grew, becameLow := u.quota.measured(max(free-int64(open.bytes), 0))
	open.freed = open.freed || grew
	if becameLow {
		u.event(event.DiskLow, "", "unit %s has %s of disk left and stops at %s; free some space",
			u.opts.Name, names.FormatSize(u.quota.freeDisk), names.FormatSize(u.quota.minFree()))
	}
}

// maintainStore runs without the lock, since it may take a while.
func (u *Unit) maintainStore() {
	if err := u.disk.Maintain(); err != nil {
		u.lock()
		defer u.mu.Unlock()
		u.fail(err)
	}
}
