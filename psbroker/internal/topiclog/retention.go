package topiclog

import (
	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

// retention removes what is too old or too much. It passes over what a durable reader needs and goes on behind it, so
// such a reader holds up only the topics that it wants. Those publications go once the last reader has taken them.
type retention struct {
	*storage
	latest    *latest
	positions *positions

	trimmed queue.Cursor // everything before it is gone, pinned or unsent
	unsent  int64        // bytes before trimmed that a neighbour needs; they do not count against max_bytes
	pinned  int64        // bytes before trimmed that only readers on this node need
	evicted queue.Cursor // with `when_full: drop_oldest`, nothing before it is pinned

	incoming int64 // bytes after the tail that a stuck reader will need

	// Age removes only what was here a tick ago, so that subscribers get to read a publication that arrives old.
	tailAtLastTick, ageUntil queue.Cursor
	aging                    bool

	dropped    map[*Reader]int64 // messages since the last event
	refusal    *fault.Error      // why the last publication was refused, until refusedFor moves
	refusedFor *position
}

// A need says who has yet to take a publication.
type need uint8

const (
	byNoOne     need = iota
	byStuck          // readers on this node, all of which are stuck
	byActive         // a reader on this node that is about to take it
	byNeighbour      // and perhaps by others
)

// needOf looks at all durable readers but one, which may be nil.
func (r *retention) needOf(m queue.Logged, but *position) need {
	found := byNoOne
	if len(r.positions.behind) == 0 {
		return found
	}
	for p := range r.positions.needing(m) {
		switch {
		case p == but || !p.reader.durable():
		case p.reader.peer != "":
			return byNeighbour
		case p.stuck():
			found = max(found, byStuck)
		default:
			found = byActive
		}
	}
	return found
}

// hold adds bytes before trimmed to the total for their need.
func (r *retention) hold(n need, bytes int64) {
	if n == byNeighbour {
		r.unsent = max(r.unsent+bytes, 0)
	} else if n != byNoOne {
		r.pinned = max(r.pinned+bytes, 0)
	}
}

// restart begins again from the oldest publication, because some that were passed over may no longer be needed.
func (r *retention) restart() {
	r.trimmed, r.evicted, r.pinned, r.unsent = queue.Cursor{}, queue.Cursor{}, 0, 0
	r.wake.Notify()
}

func (r *retention) restartIfHolding() {
	if r.pinned+r.unsent > 0 {
		r.restart()
	}
}

// tick is retention's work of every second.
func (r *retention) tick() {
	r.ageUntil, r.tailAtLastTick, r.aging = r.tailAtLastTick, r.positions.tail, true
	if r.incoming == 0 && r.refusedFor != nil && r.refusedFor.backlog.Messages == 0 {
		r.refusal, r.refusedFor = nil, nil
	}
	if len(r.positions.behind) == 0 {
		r.restartIfHolding()
	}
	for reader, n := range r.dropped {
		r.event(event.Expired, "%s is full and dropped its %d oldest messages that %s had not had; %s", r.queue, n, reader.Title, reader.Remedy)
	}
	r.dropped = nil
}

// trim removes what is too much or too old, and reports whether it has finished.
func (r *retention) trim(tx *queue.Tx) bool {
	if !r.trimToSize(tx, 0) {
		return false
	}
	if r.aging {
		retain := r.entry.Load().Retain
		r.aging = !r.remove(tx, queue.Span{At: &r.trimmed, Until: &r.ageUntil}, false, func(m queue.Logged) bool {
			return m.Age() >= retain
		})
	}
	return !r.aging
}

// trimToSize makes room for size more bytes. Beside what is pinned, an eighth of the log is left to other topics.
func (r *retention) trimToSize(tx *queue.Tx, size int64) bool {
	entry := r.entry.Load()
	over := func(queue.Logged) bool {
		held := tx.Held(r.queue).Bytes - r.unsent + size
		return entry.MaxBytes > 0 && held > entry.MaxBytes && (entry.DropOldest || held > r.pinned+entry.MaxBytes/8)
	}
	return !over(queue.Logged{}) || r.removeOldest(tx, 0, over)
}

// removeOldest removes publications, oldest first, for as long as they are due.
func (r *retention) removeOldest(tx *queue.Tx, skip queue.Lanes, due func(queue.Logged) bool) bool {
	drop := r.entry.Load().DropOldest
	if drop && r.pinned > 0 && !r.evict(tx, &r.evicted, skip, false, due) {
		return false
	}
	return r.remove(tx, queue.Span{At: &r.trimmed, Until: &r.positions.tail, Skip: skip, Oldest: true}, drop, due)
}

// remove moves trimmed over the publications of a span for as long as they are due. With drop, stuck readers on this
// node lose theirs.
func (r *retention) remove(tx *queue.Tx, span queue.Span, drop bool, due func(queue.Logged) bool) bool {
	return tx.Scan(r.queue, span, func(m queue.Logged) queue.Verdict {
		if !due(m) {
			return queue.SkipLane
		}
		switch need := r.needOf(m, nil); {
		case need == byActive:
			return queue.SkipLane
		case tx.Full():
			return queue.Stop
		case need == byNeighbour || need == byStuck && !drop:
			r.hold(need, m.Size())
			r.latest.keep(tx, m) // now, so that the kept publications stay in order
		default:
			r.retire(tx, m, nil)
		}
		return queue.Pass
	})
}

// evict removes pinned publications, or also unsent ones, for as long as they are due.
func (r *retention) evict(tx *queue.Tx, from *queue.Cursor, skip queue.Lanes, unsent bool, due func(queue.Logged) bool) bool {
	return tx.Scan(r.queue, queue.Span{At: from, Until: &r.trimmed, Skip: skip, Oldest: true}, func(m queue.Logged) queue.Verdict {
		if !due(m) {
			return queue.SkipLane
		}
		switch need := r.needOf(m, nil); {
		case need == byActive:
			return queue.SkipLane
		case tx.Full():
			return queue.Stop
		case need != byNeighbour || unsent:
			r.hold(need, -m.Size())
			r.retire(tx, m, nil)
		}
		return queue.Pass
	})
}

// passed records that a durable reader is moving past a publication, and removes that if it was only kept for it.
func (r *retention) passed(tx *queue.Tx, p *position, m queue.Logged) {
	r.positions.subtract(p, m)
	if p == r.refusedFor {
		r.refusal, r.refusedFor = nil, nil
	}
	if !r.trimmed.Passed(m.Place()) {
		return
	}
	before, after := byNeighbour, r.needOf(m, p)
	if p.reader.peer == "" {
		before = max(after, byStuck)
	}
	r.hold(before, -m.Size())
	if after == byNoOne || after == byStuck && r.entry.Load().DropOldest && r.evicted.Passed(m.Place()) {
		r.retire(tx, m, p)
	} else {
		r.hold(after, m.Size())
	}
}

// retire removes a publication, and counts it as missed by the readers that have yet to come to it, except taker.
func (r *retention) retire(tx *queue.Tx, m queue.Logged, taker *position) {
	if r.countMissed(m, taker) {
		var h message.Header
		m.Header(&h)
		tx.AuditMessage(audit.Expired, &h, "", "", "a full topic dropped it before every reader had it")
	}
	r.latest.keep(tx, m)
	tx.Drop(m)
}

// countMissed reports whether a durable reader misses the publication.
func (r *retention) countMissed(m queue.Logged, taker *position) (dropped bool) {
	for p := range r.positions.needing(m) {
		switch {
		case p == taker:
		case p.reader.durable():
			r.positions.subtract(p, m)
			r.countDropped(p.reader, m.Count())
			dropped = true
		default:
			p.reader.Miss(m.Count())
			p.reader.wake.Notify()
		}
	}
	return dropped
}

func (r *retention) countDropped(reader *Reader, messages int64) {
	if r.dropped == nil {
		r.dropped = map[*Reader]int64{}
	}
	r.dropped[reader] += messages
	reader.Miss(messages)
	reader.dropped.Add(messages)
}

// withdraw removes a publication that its readers are not meant to get, and so do not miss.
func (r *retention) withdraw(tx *queue.Tx, m queue.Logged) {
	if r.trimmed.Passed(m.Place()) {
		r.hold(r.needOf(m, nil), -m.Size())
	}
	for p := range r.positions.needing(m) {
		if p.reader.durable() {
			r.positions.subtract(p, m)
		}
	}
	tx.Drop(m)
}
