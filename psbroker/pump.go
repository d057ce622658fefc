package psbroker

import (
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

// Each lane of the queue of a group or a neighbour holds only so much, and the rest of its backlog stays in the log.
// So an outage of many neighbours stores each publication once, and when_full means the same for every reader.
const (
	windowMessages = 65536
	windowBytes    = 32 << 20 // or a quarter of the log, if that is less
)

// pump copies the shares of the durable readers that are behind, and reports whether it did all that it can for now.
func (l *Log) pump(tx *queue.Tx) (finished bool) {
	finished = true
	for p := range l.owed {
		if p.reader.held.Load() {
			continue
		}
		if p.full != nil && tx.Held(p.full).Messages < p.fullHeld {
			p.stalled, p.full, p.fresh = 0, nil, true
		}
		if p.fresh && (tx.Full() || !p.pump(tx)) {
			finished = false
		}
		if p.full != nil && l.awaitsRoom.CompareAndSwap(false, true) {
			tx.OnRoom(func() {
				l.awaitsRoom.Store(false)
				l.wake.ring()
			})
		}
	}
	return finished
}

// retryStalled has every stalled reader try again, since not every reason to wait ends with a notice.
func (l *Log) retryStalled() {
	for p := range l.owed {
		p.stalled, p.full, p.fresh = 0, nil, true
	}
}

func (p *position) pump(tx *queue.Tx) (finished bool) {
	l, before := p.log, p.at
	var h message.Header
	finished = tx.Scan(l.queue, queue.Span{At: &p.at, Until: &p.until, Skip: p.stalled}, func(m queue.Logged) queue.Verdict {
		if !p.wants(m) {
			return queue.Pass
		}
		if tx.Full() {
			return queue.Stop
		}
		e := m.Entry()
		e.For = ""
		m.Header(&h)
		if q, taken := p.reader.take(tx, l, &e, &h); !taken {
			p.stalled, p.full = p.stalled|m.Place().Lane(), q
			return queue.SkipLane
		}
		l.release(tx, m, p)
		return queue.Pass
	})
	if p.fresh = !finished; p.full != nil {
		p.fullHeld = tx.Held(p.full).Messages
	}
	if p.at.Reached(&p.until) {
		p.catchUp(tx)
	} else if p.at != before {
		p.store(tx)
	}
	return finished
}

// offer appends a publication to a reader's queue if that has room within its window.
func offer(tx *queue.Tx, q *queue.Queue, window int64, e *message.Entry, h *message.Header, step queue.Step) bool {
	held := tx.HeldInLane(q, h)
	if held.Messages >= windowMessages || held.Messages > 0 && held.Bytes >= window {
		return false
	}
	if tx.Admit(q, queue.LoadOf(h, len(e.Record)), step) != nil {
		return false
	}
	tx.Append(q, e, h)
	return true
}

func (l *Log) window() int64 {
	if limit := l.Entry().MaxBytes; limit > 0 {
		return min(windowBytes, limit/4)
	}
	return windowBytes
}
