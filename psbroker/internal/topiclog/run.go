package topiclog

import (
	"context"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

// run does the log's work in turns at the unit's lock, until ctx ends or the unit stops.
func (l *Log) run(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for tick := false; ctx.Err() == nil; {
		var grown <-chan struct{}
		finished := false
		open := l.store.unit.UpdateIfOpen(func(tx *queue.Tx) {
			finished, grown = l.turn(tx, tick), tx.Changed(l.store.queue)
		})
		if !open {
			return // the unit has said why
		}
		if !finished {
			l.store.wake.Notify()
		}
		tick = false
		select {
		case <-grown:
		case <-l.store.wake:
		case <-ticker.C:
			tick = true
		case <-ctx.Done():
		}
	}
}

// turn does some of each kind of work, and reports whether none is left. tick is set once a second.
func (l *Log) turn(tx *queue.Tx, tick bool) (finished bool) {
	if tick {
		l.pump.retryStalled()
		if l.positions.recountAfterExpiry(tx.ReadTx) {
			l.retention.restartIfHolding()
		}
		l.retention.tick()
		l.latest.resumeSweep()
	}
	advanced := l.advance(tx)
	counted := l.positions.count(tx.ReadTx)
	copied := l.pump.run(tx)
	trimmed := l.retention.trim(tx)
	swept := l.latest.sweep(tx)
	return advanced && counted && copied && trimmed && swept
}

// advance moves the tail over new publications, and tells the readers that want them and no others. It reports
// whether it came to the end.
func (l *Log) advance(tx *queue.Tx) bool {
	ps, latestOnly := l.positions, l.Entry().LatestOnly
	before := ps.tail
	var added []queue.Place
	finished := tx.Scan(l.store.queue, queue.Span{At: &ps.tail}, func(m queue.Logged) queue.Verdict {
		if latestOnly {
			if len(added) == supersedesPerTurn || tx.Full() {
				return queue.Stop
			}
			added = append(added, m.Place())
		}
		if stuck := ps.announce(m); stuck {
			l.retention.incoming = max(l.retention.incoming-m.Size(), 0)
		}
		return queue.Pass
	})
	if ps.tail == before {
		return finished
	}
	if end := tx.End(l.store.queue); ps.tail.Reached(&end) {
		l.retention.incoming = 0
	}
	ps.storeTail(tx)
	for _, place := range added {
		l.superseder.supersede(tx, place)
	}
	return finished
}

// atEnd runs change once the readers have been told of every confirmed publication, unless the unit has stopped.
func (l *Log) atEnd(change func(*queue.Tx)) {
	l.repeat(func(tx *queue.Tx) bool {
		finished := l.advance(tx)
		if finished {
			change(tx)
		}
		return finished
	})
}

// repeat takes turns at the unit's lock until step reports that it has finished, or the unit stops.
func (l *Log) repeat(step func(*queue.Tx) bool) {
	finished := false
	for !finished && l.store.unit.UpdateIfOpen(func(tx *queue.Tx) { finished = step(tx) }) {
	}
}

// publishWhenDue moves delayed publications into the log. They wait here, at their origin, and get their number then.
func (l *Log) publishWhenDue(ctx context.Context) {
	due, err := l.store.delayed.Consume(message.Selector{})
	if err != nil {
		return
	}
	defer due.Close()
	for due.Grant(256); ; {
		batch, err := due.Next(ctx)
		if err != nil {
			return
		}
		for _, d := range batch.Deliveries {
			l.store.unit.UpdateIfOpen(func(tx *queue.Tx) { // a stopped unit ends Next too
				var h message.Header
				if tx.CheckLease(due, d.Tag) == nil && d.Record.Decode(&h) == nil {
					l.number(tx, &d.Entry, h)
					tx.Ack(due, d.Tag)
				}
			})
		}
		due.Grant(len(batch.Deliveries))
	}
}
