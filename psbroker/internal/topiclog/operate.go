package topiclog

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/queue"
)

const (
	defaultTopics = 1000
	maxTopics     = 10_000
)

// Topics is `topic ls`.
func (s *Set) Topics(_ context.Context, search admin.TopicSearch) ([]admin.Topic, error) {
	search.Pattern, search.Limit = cmp.Or(search.Pattern, "**"), cmp.Or(search.Limit, defaultTopics)
	if err := names.CheckPattern(search.Pattern, false); err != nil {
		return nil, fault.New(fault.Invalid, "%v", err)
	}
	if search.Limit < 1 || search.Limit > maxTopics {
		return nil, fault.New(fault.Invalid, "the limit must lie between 1 and %d", maxTopics)
	}
	rows := []admin.Topic{}
	for _, l := range s.all() {
		rows = append(rows, listTopics(l, search)...)
		// After a reload a topic may be in two logs.
		slices.SortFunc(rows, func(a, b admin.Topic) int {
			return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.LastAgeSeconds, b.LastAgeSeconds))
		})
		rows = slices.CompactFunc(rows, func(a, b admin.Topic) bool { return a.Name == b.Name })
		rows = rows[:min(len(rows), search.Limit)]
	}
	return rows, nil
}

func listTopics(l *Log, search admin.TopicSearch) (rows []admin.Topic) {
	for more := true; more && len(rows) < search.Limit; {
		more = false
		l.Unit().ViewIfOpen(func(tx *queue.ReadTx) {
			more = !l.latest.walk(tx, []string{search.Pattern}, &search.After, new(tx.End(l.store.queue)), func(m queue.Logged) bool {
				if admin.HasText(search.Text, m.Topic()) {
					rows = append(rows, describeTopic(l.positions, m))
				}
				return true
			})
		})
	}
	return rows
}

func describeTopic(ps *positions, m queue.Logged) admin.Topic {
	var h message.Header
	m.Header(&h)
	row := admin.Topic{
		Name: h.Topic, Match: ps.id.Match, Unit: ps.id.Unit, LastOrigin: h.Origin, LastBytes: h.Size,
		LastAgeSeconds: m.Age().Seconds(),
	}
	for p := range ps.matching(h.Topic) {
		if p.reader.peer != "" {
			row.Brokers++
		} else {
			row.Subscribers++
		}
	}
	return row
}

// Purge is `topic purge`.
func (s *Set) Purge(ctx context.Context, p admin.TopicPattern) (count admin.Count, err error) {
	if err := names.CheckPattern(p.Pattern, false); err != nil {
		return count, fault.New(fault.Invalid, "%v", err)
	}
	for id, l := range s.all() {
		// The log comes first, since retention moves publications from there to the kept ones.
		for _, kept := range [...]bool{false, true} {
			if err == nil && id.MayHold(p.Pattern) {
				err = purge(ctx, l, kept, p.Pattern, &count)
			}
		}
	}
	if count.Messages > 0 {
		who := admin.WhoFrom(ctx)
		s.record(event.Event{Kind: event.Purged, Queue: p.Pattern, User: who.User,
			Text: fmt.Sprintf("%s purged %d from the history of %s", who.Name(), count.Messages, p.Pattern)})
	}
	return count, err
}

// purge removes the matching publications that no durable reader needs, even if they are their topics' latest.
func purge(ctx context.Context, l *Log, kept bool, pattern string, count *admin.Count) error {
	q := l.Archive().Queue(kept)
	var at, until queue.Cursor
	l.atEnd(func(tx *queue.Tx) {
		until = l.positions.tail
		if kept {
			until = tx.End(q)
		}
	})
	for !at.Reached(&until) {
		err := l.Unit().UpdateWait(ctx, func(tx *queue.Tx) error {
			tx.Scan(q, queue.Span{At: &at, Until: &until}, func(m queue.Logged) queue.Verdict {
				if tx.Full() {
					return queue.Stop
				}
				if !names.MatchTopic(pattern, m.Topic()) || !kept && l.retention.needOf(m, nil) != byNoOne {
					return queue.Pass
				}
				if !kept {
					l.retention.countMissed(m, nil)
				}
				count.Messages += m.Count()
				l.latest.forget(tx, m, kept)
				tx.Drop(m)
				return queue.Pass
			})
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Problems tells add what needs attention. Units that are out of service are reported elsewhere.
func (s *Set) Problems(add func(blocked bool, what, remedy string)) {
	for _, l := range s.all() {
		l.Unit().ViewIfOpen(func(tx *queue.ReadTx) {
			q, kept := l.store.queue, l.store.kept
			if refusal := cmp.Or(l.retention.refusal, tx.Stats(q).Refusal); refusal != nil {
				add(true, refusal.Cause, refusal.Remedy)
			}
			if tx.Stats(kept).Refusal != nil && tx.Held(kept).Disk > tx.Held(q).Disk {
				add(true, fmt.Sprintf("%s is full of its topics' latest publications", q), keptRemedy)
			}
			if damaged := tx.Stats(q).Damaged + tx.Stats(kept).Damaged; damaged > 0 {
				add(false, fmt.Sprintf("damage on disk has cost %s %d publications", q, damaged), "check the disk")
			}
			for p := range l.positions.behind {
				if p.full != nil && tx.Stats(p.full).Refusal != nil {
					add(true, fmt.Sprintf("publications for %s wait in %s, because %s has no room", p.reader.Title, q, p.full), p.reader.Remedy)
				}
			}
		})
	}
}
