package psbroker

import (
	"fmt"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/queue"
)

// spareBytes is how much history goes at once when the unit is short of room.
const spareBytes = 256 << 10

// retention is the state of a log's trimming. It passes over what a stuck durable reader needs and goes on behind it,
// so such a reader holds up only the topics that it wants.
type retention struct {
	trimmed  queue.Cursor // everything before it is gone, or pinned
	pinned   int64        // bytes before trimmed that a durable reader needs
	incoming int64        // bytes after the tail that a stuck reader will need
	expired  int64        // the log's count of expired messages when pinned was last right

	// Age removes only what was here a tick ago, so that subscribers get to read a publication that arrives old.
	ripe, ripening queue.Cursor
	aging          bool

	retired uint64            // publications removed
	dropped map[*reader]int64 // since the last event
	refused string            // why the last publication was, until the log has room

	latestState
}

// reconsiderRetention starts again from the oldest publication, because some pinned ones may no longer be needed.
func (l *Log) reconsiderRetention() {
	l.trimmed, l.pinned = queue.Cursor{}, 0
	l.wake.Notify()
}

// ripen is retention's work of every second.
func (l *Log) ripen(tx *queue.Tx) {
	l.ripe, l.ripening, l.aging = l.ripening, l.tail, true
	if expired := tx.Stats(l.queue).Expired; expired != l.expired && l.refused != "" {
		l.expired = expired
		l.reconsiderRetention()
	}
	if len(l.owed) == 0 && l.incoming == 0 {
		l.refused = ""
		if l.pinned > 0 {
			l.reconsiderRetention()
		}
	}
	for r, n := range l.dropped {
		l.broker.host.Event(event.Event{Kind: event.Expired, Queue: l.id.Match, Text: fmt.Sprintf(
			"%s is full and dropped its %d oldest messages that %s had not had; %s", l.queue, n, r.title, r.remedy)})
	}
	l.dropped, l.sweepNow = nil, true
}

// trim removes what is too much or too old, and reports whether it is done.
func (l *Log) trim(tx *queue.Tx) bool {
	if !l.trimToSize(tx, 0) {
		return false
	}
	if l.aging {
		retain := l.Entry().Retain
		l.aging = !l.shed(tx, queue.Span{At: &l.trimmed, Until: &l.ripe}, false, func(m queue.Logged) bool {
			return m.Age() >= retain
		})
	}
	if l.sweepNow {
		l.sweepKept(tx)
	}
	return !l.aging && !l.sweepNow
}

// trimToSize makes room for size more bytes. Beside what is pinned, an eighth of the log is left to other topics.
func (l *Log) trimToSize(tx *queue.Tx, size int64) bool {
	entry := l.Entry()
	over := func(queue.Logged) bool {
		held := tx.Held(l.queue).Bytes + size
		return entry.MaxBytes > 0 && held > entry.MaxBytes && (entry.DropOldest || held > l.pinned+entry.MaxBytes/8)
	}
	return !over(queue.Logged{}) || l.shedOldest(tx, 0, over)
}

func (l *Log) shedOldest(tx *queue.Tx, skip queue.Lanes, due func(queue.Logged) bool) bool {
	span := queue.Span{At: &l.trimmed, Until: &l.tail, Skip: skip, Oldest: true}
	drop := l.Entry().DropOldest
	if drop {
		span.At = new(queue.Cursor)
	}
	return l.shed(tx, span, drop, due)
}

// shed removes the publications of a span for as long as they are due. One that a durable reader needs, and that
// cannot spill, is pinned or, with drop, lost to it.
func (l *Log) shed(tx *queue.Tx, span queue.Span, drop bool, due func(queue.Logged) bool) bool {
	return tx.Scan(l.queue, span, func(m queue.Logged) queue.Verdict {
		if !due(m) {
			return queue.SkipLane
		}
		if !l.spill(tx, m) {
			return queue.Stop
		}
		needed, stuck := l.needed(m, nil)
		switch {
		case needed && !stuck:
			return queue.SkipLane // its reader is about to take it
		case tx.Full():
			return queue.Stop
		case needed && !drop:
			l.pinned += m.Size()
			l.keepIfLatest(tx, m) // now, so that the kept publications stay in order
		default:
			l.retire(tx, m, nil)
		}
		return queue.Pass
	})
}

// needed reports whether any durable reader but one has yet to take m, and whether all such readers are stuck.
func (l *Log) needed(m queue.Logged, but *position) (needed, stuck bool) {
	if len(l.owed) == 0 {
		return false, false
	}
	stuck = true
	for _, branch := range l.trie.match(m.Topic()) {
		for p, w := range branch.wants {
			if p != but && p.reader.durable() && p.needs(m.Place()) && p.admits(w, m) {
				needed, stuck = true, stuck && p.stuckIn(m.Place().Lane())
			}
		}
	}
	return needed, stuck
}

// release removes a pinned publication once the last reader that needed it has taken it.
func (l *Log) release(tx *queue.Tx, m queue.Logged, taker *position) {
	if !l.trimmed.Passed(m.Place()) {
		return
	}
	if needed, _ := l.needed(m, taker); !needed {
		l.pinned, l.refused = max(l.pinned-m.Size(), 0), ""
		l.retire(tx, m, taker)
	}
}

// retire takes a publication out of the log. taker, if not nil, is taking it just now.
func (l *Log) retire(tx *queue.Tx, m queue.Logged, taker *position) {
	l.countMissed(m, taker)
	l.keepIfLatest(tx, m)
	tx.Drop(m)
}

// countMissed counts a publication for each reader that will now never get it.
func (l *Log) countMissed(m queue.Logged, taker *position) {
	l.retired++
	for _, branch := range l.trie.match(m.Topic()) {
		for p, w := range branch.wants {
			if p != taker && p.counted != l.retired && p.needs(m.Place()) && p.admits(w, m) {
				p.counted = l.retired
				l.miss(p.reader, m.Count())
			}
		}
	}
}

func (l *Log) miss(r *reader, messages int64) {
	r.missed.Add(messages)
	if !r.durable() {
		r.wake.Notify()
		return
	}
	if l.dropped == nil {
		l.dropped = map[*reader]int64{}
	}
	l.dropped[r] += messages
	r.dropped.Add(messages)
}

// stuckReader returns a durable reader that wants a topic and is taking nothing, or nil.
func (l *Log) stuckReader(topic string) *reader {
	if l.durable == 0 {
		return nil
	}
	for _, branch := range l.trie.match(topic) {
		for p := range branch.wants {
			if p.stuck() {
				return p.reader
			}
		}
	}
	return nil
}

// makeRoom gives up history for a publication, and refuses it if only what a durable reader needs could go.
func (l *Log) makeRoom(tx *queue.Tx, h *message.Header, load queue.Load, step queue.Step) error {
	if err := l.checkSize(h); err != nil {
		return err
	}
	entry := l.Entry()
	if entry.MaxBytes > 0 && !entry.DropOldest && tx.Held(l.queue).Bytes+h.Size > entry.MaxBytes {
		if r := l.stuckReader(h.Topic); r != nil {
			l.trimToSize(tx, h.Size)
			if l.pinned+l.incoming+h.Size > entry.MaxBytes {
				return l.refuse(r)
			}
		}
	}
	// Kept publications never give way, so they must stop growing at their share of the unit, as a queue does.
	if kept := tx.Held(l.kept); !h.Transient && kept.Disk > tx.Held(l.queue).Disk && tx.Admit(l.kept, load, step) != nil {
		return fault.New(fault.Full, "%s has no room: the latest publications of %d topics take %s of unit %s",
			l.queue, kept.Messages, names.FormatSize(kept.Disk), l.id.Unit).
			WithRemedy("remove some with `postroad topic purge`, or give the unit more room")
	}
	if fault.CodeOf(tx.Admit(l.queue, load, step)) != fault.Full {
		return nil
	}
	l.follow(tx)
	skip, held := queue.TransientLanes, tx.Held(l.queue)
	if h.Transient {
		skip = ^skip
	}
	goal := held.Disk + held.Memory - load.Disk - load.Memory - spareBytes
	l.shedOldest(tx, skip, func(queue.Logged) bool {
		held = tx.Held(l.queue)
		return held.Disk+held.Memory > goal
	})
	return nil
}

func (l *Log) refuse(r *reader) error {
	err := fault.New(fault.Full, "%s is full (%s) of publications that %s has not had",
		l.queue, names.FormatSize(l.Entry().MaxBytes), r.title).
		WithRemedy("%s, raise max_bytes, or set when_full: drop_oldest", r.remedy)
	if l.refused == "" {
		l.broker.host.Event(event.Event{Kind: event.QueueFull, Queue: l.id.Match, Text: err.Error()})
	}
	l.refused = err.Error()
	return err
}
