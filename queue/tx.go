package queue

import (
	"cmp"
	"context"
)

// A ReadTx is a turn at a unit's lock that changes nothing stored.
type ReadTx struct{ unit *Unit }

// A Tx is a turn at a unit's lock that may write. All that it changes is committed together. There is no rollback, so
// check first. Pass its ReadTx to a function that only reads.
type Tx struct{ *ReadTx }

// Unit returns the locked unit. Of its methods, only Name and Epoch may be called.
func (tx *ReadTx) Unit() *Unit { return tx.unit }

// Full reports whether the open batch has reached its size. A long run of changes should go on in another Update.
func (tx *Tx) Full() bool { return tx.unit.committer.full() }

// View runs read with the unit locked. After an error, what read saw may be incomplete and must not be used.
func (u *Unit) View(read func(*ReadTx)) error {
	return u.locked(func() { read(u.tx.ReadTx) })
}

// ViewIfOpen is View for a caller that has nothing to do if the unit is closed or out of service.
func (u *Unit) ViewIfOpen(read func(*ReadTx)) { u.whileOpen(func() { read(u.tx.ReadTx) }) }

// Update waits for room in the open batch and runs change. If change or one of its reads fails, Update returns the
// error and done is not called. Otherwise done runs on the unit's goroutine, where it must not block, once this and
// every earlier change is synced.
//
// With a nil done, a change that adds no message waits a moment for a commit to share.
func (u *Unit) Update(change func(*Tx) error, done func(error)) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	for u.committer.full() && u.refusal() == nil {
		u.committer.awaitRoom()
	}
	if err := u.refusal(); err != nil {
		return err
	}
	u.clock.tick()
	err := change(&u.tx)
	if u.failIfUnreadable() {
		return u.refusal()
	}
	if err == nil && done != nil {
		u.committer.confirm(done)
	} else {
		u.committer.commitSoon()
	}
	return err
}

// UpdateIfOpen is Update for a change that no one waits for, and that does not matter if the unit is closed or out of
// service. It reports whether the change was made.
func (u *Unit) UpdateIfOpen(change func(*Tx)) bool {
	return u.Update(func(tx *Tx) error { change(tx); return nil }, nil) == nil
}

// UpdateLazily is Update for one of many changes that a Sync will follow. Even a message that it adds waits a moment
// for the others, so that they share a commit and a segment.
func (u *Unit) UpdateLazily(change func(*Tx) error) error {
	return u.Update(func(tx *Tx) error {
		u.committer.lazy = true
		defer func() { u.committer.lazy = false }()
		return change(tx)
	}, nil)
}

// UpdateWait is Update that waits for the commit.
func (u *Unit) UpdateWait(ctx context.Context, change func(*Tx) error) error {
	done := make(chan error, 1)
	if err := u.Update(change, func(err error) { done <- err }); err != nil {
		return err
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Sync waits until every earlier change to the unit is on disk.
func (u *Unit) Sync(ctx context.Context) error { return u.UpdateWait(ctx, noChange) }

func noChange(*Tx) error { return nil }

// afterSync calls done once every earlier change is on disk, or cannot be.
func (u *Unit) afterSync(done func(error)) {
	if err := u.Update(noChange, done); err != nil {
		done(err)
	}
}

func (u *Unit) lock() {
	u.mu.Lock()
	u.clock.tick()
}

// locked runs f with the unit locked. Unlike Update, it does not wait for room in the batch.
func (u *Unit) locked(f func()) error {
	u.lock()
	defer u.mu.Unlock()
	if err := u.refusal(); err != nil {
		return err
	}
	f()
	u.failIfUnreadable()
	return u.refusal()
}

// whileOpen is locked for work that does not matter once the unit is closed or out of service.
func (u *Unit) whileOpen(f func()) (ok bool) { return u.locked(f) == nil }

// readError returns the error of any read that has failed for another cause than damage.
func (u *Unit) readError() error { return cmp.Or(u.onDisk.err, u.disk.Err()) }

// failIfUnreadable ends every turn at the lock, so that what followed from a failed read is never committed or seen.
// It reports whether the unit is out of service.
func (u *Unit) failIfUnreadable() bool {
	u.fail(u.readError())
	return u.failure != nil
}
