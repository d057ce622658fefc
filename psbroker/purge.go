package psbroker

import (
	"context"
	"fmt"
	"hash/maphash"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/queue"
)

func (b *Broker) purge(ctx context.Context, p admin.TopicPattern) (count admin.Count, err error) {
	if err := names.CheckPattern(p.Pattern, false); err != nil {
		return count, fault.New(fault.Invalid, "%v", err)
	}
	for _, l := range *b.logs.Load() {
		// The log comes first, since retention moves publications from there to the kept ones.
		for _, q := range [...]*queue.Queue{l.queue, l.kept} {
			if err == nil && l.mayHold(p.Pattern) {
				err = l.purge(ctx, q, p.Pattern, &count)
			}
		}
	}
	if count.Messages > 0 {
		b.host.Event(event.Event{Kind: event.Purged, Queue: p.Pattern,
			Text: fmt.Sprintf("an operator purged %d from the history of %s", count.Messages, p.Pattern)})
	}
	return count, err
}

func (l *Log) purge(ctx context.Context, q *queue.Queue, pattern string, count *admin.Count) error {
	var at, until queue.Cursor
	l.atEnd(func(tx *queue.Tx) {
		until = l.tail
		if q == l.kept {
			until = tx.End(q)
		}
	})
	for !at.Reached(&until) {
		var purged int64
		err := l.unit.UpdateWait(ctx, func(tx *queue.Tx) error {
			tx.Scan(q, queue.Span{At: &at, Until: &until}, func(m queue.Logged) queue.Verdict {
				if tx.Full() {
					return queue.Stop
				}
				if names.MatchTopic(pattern, m.Topic()) && l.forget(tx, q, m) {
					purged += m.Count()
				}
				return queue.Pass
			})
			return nil
		})
		count.Messages += purged
		if err != nil {
			return err
		}
	}
	return nil
}

// forget removes a publication even if it is its topic's latest, and reports false if a durable reader needs it.
func (l *Log) forget(tx *queue.Tx, q *queue.Queue, m queue.Logged) bool {
	if q == l.queue {
		if needed, _ := l.needed(m, nil); needed {
			return false
		}
		l.countMissed(m, nil)
	}
	if l.isLatest(tx.ReadTx, m, q == l.kept) {
		queue.LatestTable.Delete(tx.Notes(m.Place().Lane()&queue.TransientLanes != 0), l.key(m.Topic()))
		delete(l.recent, maphash.String(topicSeed, m.Topic()))
	}
	tx.Drop(m)
	return true
}
