package topiclog

import (
	"sync/atomic"

	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

// A position is a reader's place in one log. A reader that is not behind has no cursor: it is at the log's tail, and
// costs nothing until a publication matches. Only behind may be read without the unit's lock.
type position struct {
	reader    *Reader
	log       *Log
	behind    atomic.Bool
	at, until queue.Cursor // while it is behind, what it wants lies between these
	visit     uint64       // the last walk that came to it, so that overlapping patterns count once

	// The rest is for durable readers.
	stored    bool         // it has a row in the position table
	copyable  bool         // there may be something that its target will take
	stalled   queue.Lanes  // those whose next publication found no room
	full      *queue.Queue // where it found none
	fullHeld  int64        // the messages there at that time
	backlog   Backlog
	recounted Backlog         // the part of it that a recount has passed
	limits    *plan.SendQueue // a neighbour's, once they have been looked up
}

func (p *position) span() queue.Span { return queue.Span{At: &p.at, Until: &p.until} }

// admits applies a pattern's start. See also Reader.Gets.
func (w want) admits(m queue.Logged) bool {
	return (w.since == nil || !w.since.Passed(m.Place())) && !w.join.hasHad(m)
}

// ahead reports whether the reader has yet to come to a place.
func (p *position) ahead(place queue.Place) bool {
	return p.behind.Load() && !p.at.Passed(place) && p.until.Passed(place)
}

// waiting reports whether a durable reader is taking nothing, as opposed to being about to or able to.
func (p *position) waiting() bool { return p.stalled != 0 || p.reader.held.Load() }

// stuck reports whether a durable reader is waiting, and its backlog counts against the log's max_bytes. That of a
// neighbour does only beyond a limit in `send_queues`.
func (p *position) stuck() bool {
	if !p.waiting() || p.reader.peer == "" {
		return p.waiting()
	}
	if p.limits == nil {
		p.limits = new(p.log.store.trees.Load().SendLimits(p.log.store.id.Match, p.reader.peer))
	}
	return p.limits.MaxBytes > 0 || p.limits.MaxMessages > 0
}

// excess returns the bytes of a stuck reader's backlog that count against the log's max_bytes.
func (p *position) excess(tx *queue.ReadTx) (bytes int64) {
	if p.reader.peer == "" {
		return p.backlog.Bytes
	}
	all := tx.Held(p.queue(tx)).Plus(queue.Load{Messages: p.backlog.Messages, Bytes: p.backlog.Bytes})
	if limit := p.limits.MaxBytes; limit > 0 {
		bytes = max(all.Bytes-limit, 0)
	}
	if limit := p.limits.MaxMessages; limit > 0 && all.Messages > limit {
		bytes = max(bytes, int64(float64(all.Bytes)/float64(all.Messages)*float64(all.Messages-limit)))
	}
	return bytes
}

func (p *position) queue(tx *queue.ReadTx) *queue.Queue {
	return p.reader.Target.Queue(tx, p.log.store.id)
}

// retry forgets that the target had no room.
func (p *position) retry() { p.stalled, p.full, p.copyable = 0, nil, true }

func (p *position) key() string { return p.log.store.key(p.reader.Name) }

func (p *position) store(tx *queue.Tx) {
	queue.PositionTable.Set(tx.Notes(false), p.key(), p.at)
	p.stored = true
}
