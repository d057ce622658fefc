package psbroker

import (
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

// Each lane of the queue of a group or a neighbour holds only so much, and the rest of its backlog stays in the log.
// So an outage of many neighbours stores each publication once, until the log needs the room: see spill.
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
				l.wake.Notify()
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
		if !p.take(tx, m, &h, l.trimmed.Passed(m.Place())) {
			return queue.SkipLane
		}
		l.release(tx, m, p)
		return queue.Pass
	})
	p.fresh = !finished
	if p.full != nil {
		p.fullHeld = tx.Held(p.full).Messages
	}
	if p.at.Reached(&p.until) {
		p.catchUp(tx)
	} else if p.at != before {
		p.store(tx)
	}
	return finished
}

// take gives the reader a publication, or stalls its lane. h is scratch space.
func (p *position) take(tx *queue.Tx, m queue.Logged, h *message.Header, spill bool) bool {
	e, lane := m.Entry(), m.Place().Lane()
	e.For = ""
	m.Header(h)
	q, result := p.reader.take(tx, p.log, &e, h, spill)
	if result == taken {
		return true
	}
	p.stalled, p.deferred, p.full = p.stalled|lane, p.deferred&^lane, q
	if result == deferred {
		p.deferred |= lane
	}
	return false
}

// spill copies a publication that retention has come to into the send queues of the neighbours that deferred it, so
// that an outage holds up no one else. It reports false if the batch filled first. Order is kept: a neighbour defers
// nothing that retention has passed, so this is the first that it needs of the lane.
func (l *Log) spill(tx *queue.Tx, m queue.Logged) bool {
	if len(l.owed) == 0 {
		return true
	}
	var h message.Header
	place := m.Place()
	for _, branch := range l.trie.match(m.Topic()) {
		for p, w := range branch.wants {
			if p.stalled&p.deferred&place.Lane() == 0 || !p.needs(place) || !p.admits(w, m) {
				continue
			}
			if tx.Full() {
				return false
			}
			if p.take(tx, m, &h, true) {
				p.at.Pass(place)
				p.store(tx)
			}
		}
	}
	return true
}

func windowFull(tx *queue.Tx, q *queue.Queue, window int64, h *message.Header) bool {
	held := tx.HeldInLane(q, h)
	return held.Messages >= windowMessages || held.Messages > 0 && held.Bytes >= window
}

// offer appends a publication to a group's queue if that has room within its window.
func offer(tx *queue.Tx, q *queue.Queue, window int64, e *message.Entry, h *message.Header, step queue.Step) bool {
	if windowFull(tx, q, window, h) || tx.Admit(q, queue.LoadOf(h, len(e.Record)), step) != nil {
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
