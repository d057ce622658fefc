package topiclog

import (
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/queue"
)

// A pump copies publications from the log to the targets of the durable readers that are behind.
type pump struct {
	*storage
	positions  *positions
	retention  *retention
	scratch    Copy
	awaitsRoom atomic.Bool // the unit will wake the log when it has freed some; cleared without the lock
}

// run reports whether it did all that it can for now.
func (pu *pump) run(tx *queue.Tx) (finished bool) {
	window, neighbourWindow := pu.window(), pu.neighbourWindow()
	entry, stalled := pu.entry.Load(), false
	finished = true
	for p := range pu.positions.behind {
		if entry.DropOldest && entry.MaxBytes > 0 && p.reader.peer != "" && p.stuck() {
			finished = pu.dropExcess(tx, p, entry.MaxBytes) && finished
		}
		if p.reader.held.Load() || !p.behind.Load() {
			continue
		}
		if p.full != nil && tx.Held(p.full).Messages < p.fullHeld {
			p.retry()
		}
		bytes := window
		if p.reader.peer != "" {
			bytes = neighbourWindow
		}
		if p.copyable && (tx.Full() || !pu.copy(tx, p, bytes)) {
			finished = false
		}
		stalled = stalled || p.full != nil
	}
	if stalled && pu.awaitsRoom.CompareAndSwap(false, true) {
		tx.OnRoom(func() {
			pu.awaitsRoom.Store(false)
			pu.wake.Notify()
		})
	}
	return finished
}

func (pu *pump) window() int64 {
	if limit := pu.entry.Load().MaxBytes; limit > 0 {
		return min(WindowBytes, limit/4)
	}
	return WindowBytes
}

func (pu *pump) neighbourWindow() int64 {
	var connected int64
	for p := range pu.positions.behind {
		if p.reader.peer != "" && !p.reader.held.Load() {
			connected++
		}
	}
	return min(pu.window(), max(sharedWindowBytes/max(connected, 1), minWindowBytes))
}

// retryStalled has every stalled reader try again, since not every reason to wait ends with a notice.
func (pu *pump) retryStalled() {
	for p := range pu.positions.behind {
		p.retry()
	}
}

// copy gives a reader's target what it will take, and reports whether that was all for now.
func (pu *pump) copy(tx *queue.Tx, p *position, window int64) (finished bool) {
	before, span, c := p.at, p.span(), &pu.scratch
	span.Skip = p.stalled
	finished = tx.Scan(pu.queue, span, func(m queue.Logged) queue.Verdict {
		if !pu.positions.wants(p, m) {
			return queue.Pass
		}
		if tx.Full() {
			return queue.Stop
		}
		c.Log, c.Entry = pu.id, m.Entry()
		c.Entry.For = ""
		m.Header(&c.Header)
		if full := p.reader.Target.Take(tx, c, window); full != nil {
			if p.stalled == 0 {
				p.backlog.oldest = time.Now().Add(-m.Age())
			}
			p.stalled, p.full = p.stalled|m.Place().Lane(), full
			return queue.SkipLane
		}
		pu.retention.passed(tx, p, m)
		return queue.Pass
	})
	*c = Copy{} // it would keep a segment in memory
	p.copyable = !finished
	if p.full != nil {
		p.fullHeld = tx.Held(p.full).Messages
	}
	pu.positions.moved(tx, p, before)
	return finished
}

// dropExcess is `when_full: drop_oldest` for a neighbour that is owed more than `send_queues` and the log allow.
func (pu *pump) dropExcess(tx *queue.Tx, p *position, maxBytes int64) (finished bool) {
	within := func() bool { return p.backlog.Bytes <= maxBytes || p.excess(tx.ReadTx) <= maxBytes }
	if within() {
		return true
	}
	before, span := p.at, p.span()
	span.Oldest = true
	finished = tx.Scan(pu.queue, span, func(m queue.Logged) queue.Verdict {
		if !pu.positions.wants(p, m) {
			return queue.Pass
		}
		if tx.Full() || within() {
			return queue.Stop
		}
		pu.retention.countDropped(p.reader, m.Count())
		pu.retention.passed(tx, p, m)
		return queue.Pass
	})
	pu.positions.moved(tx, p, before)
	return finished || within()
}
