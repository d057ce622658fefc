package kv

import "context"

// Changes wait in memory, so that Badger gets few and large transactions, and never sees a message that is consumed
// soon after its put.
const (
	flushBytes     = 4 << 20  // a flush starts when this much waits,
	maxWaitBytes   = 10 << 20 // and new batches wait for it at this much
	maxReplayBytes = 12 << 20 // it also starts after this much was applied, which bounds the owner's log
	idleFlushBytes = 1 << 20  // or after this much, once nothing more comes

	// While messages leave about as fast as they come, waiting longer spares Badger nearly all of them. The first three
	// limits then stretch, up to this factor.
	maxStretch = 4

	// On a disk with less than tightBytes, little may wait, because other units cannot see the room that it will need.
	tightBytes        = 256 << 20
	maxTightWaitBytes = 256 << 10
)

// A turnover says whether messages are passing through or piling up. It rises while at least half as many bytes are
// deleted as are added, and otherwise falls to zero.
type turnover int64

func (t *turnover) note(added, freed int64) {
	*t = min(max(*t+turnover(2*freed-added), 0), (maxStretch-1)*flushBytes)
}

func (t turnover) stretch(limit int) int { return limit + int(int64(limit)*int64(t)/flushBytes) }

// flushDue takes the bytes that wait, and those applied since the last flush.
func (t turnover) flushDue(waiting, applied int) bool {
	cheap := waiting < applied/16 // so there is no reason to let the log grow
	return waiting >= t.stretch(flushBytes) || applied >= t.stretch(maxReplayBytes) || applied >= maxReplayBytes && cheap
}

// AwaitRoom waits until the engine has memory for another batch. It fails the engine if the disk has no room to log
// and store that many bytes.
func (e *Engine) AwaitRoom(bytes int) error {
	for e.Err() == nil {
		e.mu.Lock()
		waiting, limit, flushed := e.recent.bytes(), e.turnover.stretch(maxWaitBytes), e.flushed
		e.mu.Unlock()
		free, err := e.room.check(int64(2*bytes + waiting))
		if err != nil {
			return e.failWith(err)
		}
		if free < tightBytes {
			limit = maxTightWaitBytes
			e.mu.Lock()
			e.turnover = 0 // so that the owner's log stays short too
			e.mu.Unlock()
		}
		if waiting < limit {
			return nil
		}
		e.flushDue.Notify()
		select {
		case <-flushed:
		case <-e.failed:
		}
	}
	return e.Err()
}

// Apply makes a batch visible. The batch must be synced in the owner's log, and its values must not be changed.
func (e *Engine) Apply(index uint64, b Batch) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.turnover.note(int64(b.Size()), b.Freed)
	for _, c := range b.Changes {
		if old := e.recent.add(c); c.Stored == nil {
			b.Freed -= int64(len(old.Stored)) // Badger never had it
		}
		e.unflushed += c.bytes()
	}
	e.reclaimer.garbage.Add(max(b.Freed, 0))
	e.applied, e.idle = index, false
	if e.turnover.flushDue(e.recent.waiting.bytes, e.unflushed) {
		e.flushDue.Notify()
	}
}

func (e *Engine) flushWhenDue(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-e.flushDue:
			if e.Flush() != nil {
				return // the engine has failed, which everyone who uses it learns
			}
		}
	}
}

// Flush writes to Badger all that has been applied.
func (e *Engine) Flush() error {
	e.writing.Lock()
	defer e.writing.Unlock()
	if err := e.Err(); err != nil {
		return err
	}
	e.mu.Lock()
	changes, before := e.recent.waiting, e.position
	after := Position{e.applied, max(e.applied, before.Partial)}
	e.recent = recent{newChangeSet(), changes}
	e.unflushed = 0
	select {
	case <-e.flushDue: // this flush serves that request
	default:
	}
	e.mu.Unlock()

	if changes.bytes > 0 || after != before {
		logged, err := e.db.write(changes.all, Position{before.Whole, after.Partial}, after)
		if err != nil {
			return e.failWith(err)
		}
		e.reclaimer.logged.Add(logged)
	}

	e.mu.Lock()
	e.recent.flushing = newChangeSet()
	e.position = after
	close(e.flushed)
	e.flushed = make(chan struct{})
	e.mu.Unlock()
	return e.failWith(e.opts.Flushed(after.Whole))
}
