package psbroker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/queue"
)

const (
	defaultTopics = 1000
	maxTopics     = 10_000
)

// RegisterOperations adds what an operator can ask of the broker.
func (b *Broker) RegisterOperations(mux admin.Mux) {
	admin.ListTopics.Handle(mux, b.topics)
	admin.PurgeTopics.Handle(mux, b.purge)
	admin.ListConsumers.Handle(mux, func(context.Context, admin.None) ([]admin.Consumer, error) {
		return b.consumers(), nil
	})
	admin.RemoveConsumer.Handle(mux, func(ctx context.Context, c admin.ConsumerName) (admin.None, error) {
		return admin.None{}, b.removeGroup(ctx, c.Name)
	})
	admin.RewindConsumer.Handle(mux, func(ctx context.Context, r admin.Rewind) (admin.None, error) {
		seconds := max(min(r.AgoSeconds, message.MaxDuration.Seconds()), -1)
		return admin.None{}, b.rewindGroup(ctx, r.Name, time.Duration(seconds*float64(time.Second)))
	})
}

func (b *Broker) topics(_ context.Context, s admin.TopicSearch) ([]admin.Topic, error) {
	s.Pattern, s.Limit = cmp.Or(s.Pattern, "**"), cmp.Or(s.Limit, defaultTopics)
	if err := names.CheckPattern(s.Pattern, false); err != nil {
		return nil, fault.New(fault.Invalid, "%v", err)
	}
	if s.Limit < 1 || s.Limit > maxTopics {
		return nil, fault.New(fault.Invalid, "the limit must lie between 1 and %d", maxTopics)
	}
	rows := []admin.Topic{}
	for _, l := range *b.logs.Load() {
		rows = append(rows, l.topics(s)...)
		// After a reload a topic may be in two logs.
		slices.SortFunc(rows, func(a, b admin.Topic) int {
			return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.LastAgeSeconds, b.LastAgeSeconds))
		})
		rows = slices.CompactFunc(rows, func(a, b admin.Topic) bool { return a.Name == b.Name })
		rows = rows[:min(len(rows), s.Limit)]
	}
	return rows, nil
}

func (l *Log) topics(s admin.TopicSearch) (rows []admin.Topic) {
	for more := true; more && len(rows) < s.Limit; {
		more = false
		l.unit.ViewIfOpen(func(tx *queue.ReadTx) { // status tells of a unit that is out of service
			end := tx.End(l.queue)
			for _, s.After = range l.topicsAfter(tx, prefixesOf([]string{s.Pattern}), s.After) {
				more = true
				if !names.MatchTopic(s.Pattern, s.After) {
					continue
				}
				if m, ok := l.latestOf(tx, s.After, &end); ok {
					rows = append(rows, l.describe(m))
				}
			}
		})
	}
	return rows
}

func (l *Log) describe(m queue.Logged) admin.Topic {
	var h message.Header
	m.Header(&h)
	row := admin.Topic{
		Name: h.Topic, Match: l.id.Match, Unit: l.id.Unit, LastOrigin: h.Origin, LastBytes: h.Size,
		LastAgeSeconds: m.Age().Seconds(),
	}
	counted := map[*position]bool{}
	for _, branch := range l.trie.match(h.Topic) {
		for p := range branch.wants {
			if !counted[p] && p.reader.peer != "" {
				row.Brokers++
			} else if !counted[p] {
				row.Subscribers++
			}
			counted[p] = true
		}
	}
	return row
}

func (b *Broker) consumers() []admin.Consumer {
	rows := []admin.Consumer{}
	for g := range each[*group](&b.groups) {
		rows = append(rows, g.describe())
	}
	slices.SortFunc(rows, func(a, b admin.Consumer) int { return cmp.Compare(a.Name, b.Name) })
	return rows
}

func (g *group) describe() admin.Consumer {
	policy := g.broker.groupPolicy(g.name)
	row := admin.Consumer{
		Name: g.name, Patterns: g.patterns, Retries: policy.Retries, Ordered: policy.Ordered, Dropped: g.reader.dropped.Load(),
	}
	g.mu.Lock()
	row.Members, row.History = g.members, g.fetching
	g.mu.Unlock()
	for _, p := range g.reader.places() {
		row.Lag += p.lag()
	}
	for _, q := range g.queues() {
		q.Unit().ViewIfOpen(func(tx *queue.ReadTx) { // status tells of a unit that is out of service
			stats := tx.Stats(q)
			row.Lag, row.Leased, row.Out, row.Dead = row.Lag+stats.Messages, stats.Leased, stats.Out, stats.Dead
		})
	}
	return row
}

// lag counts the messages in the log that a reader has yet to take. It reads them all.
func (p *position) lag() (messages int64) {
	var at, until queue.Cursor
	p.log.atEnd(func(*queue.Tx) {
		if p.behind.Load() {
			at, until = p.at, p.until
		}
	})
	for !at.Reached(&until) {
		err := p.log.unit.View(func(tx *queue.ReadTx) {
			tx.Scan(p.log.queue, queue.Span{At: &at, Until: &until}, func(m queue.Logged) queue.Verdict {
				if p.needs(m.Place()) && p.wants(m) {
					messages += m.Count()
				}
				return queue.Pass
			})
		})
		if err != nil {
			break
		}
	}
	return messages
}

// Problems returns what needs attention.
func (b *Broker) Problems() (problems []admin.Problem) {
	add := func(blocked bool, what, remedy string) {
		problems = append(problems, admin.Problem{What: sentence(what), Remedy: sentence(remedy), Blocked: blocked})
	}
	for _, l := range *b.logs.Load() {
		l.unit.ViewIfOpen(func(tx *queue.ReadTx) { // status tells of a unit that is out of service
			if what, remedy, ok := strings.Cut(cmp.Or(l.refused, tx.Stats(l.queue).Full), "; "); ok {
				add(true, what, remedy)
			}
			if tx.Stats(l.kept).Full != "" && tx.Held(l.kept).Disk > tx.Held(l.queue).Disk {
				add(true, fmt.Sprintf("%s is full of its topics' latest publications", l.queue),
					"remove some with `postroad topic purge`, or give the unit more room")
			}
			if damaged := tx.Stats(l.queue).Damaged + tx.Stats(l.kept).Damaged; damaged > 0 {
				add(false, fmt.Sprintf("damage on disk has cost %s %d publications", l.queue, damaged), "check the disk")
			}
			for p := range l.owed {
				if p.full != nil && tx.Stats(p.full).Full != "" {
					add(true, fmt.Sprintf("publications for %s wait in %s, because %s has no room", p.reader.title, l.queue, p.full),
						p.reader.remedy)
				}
			}
		})
	}
	for g := range each[*group](&b.groups) {
		g.queue.Unit().ViewIfOpen(func(tx *queue.ReadTx) { // likewise
			if stats := tx.Stats(g.queue); stats.Paused {
				add(stats.Messages > 0, g.reader.title+" is paused", "run `postroad queue resume --all`")
			}
		})
		g.mu.Lock()
		if g.fetching && g.waitsFor != "" {
			add(true, fmt.Sprintf("%s is waiting for the rest of its history from %s", g.reader.title, g.waitsFor),
				fmt.Sprintf("bring that node back, or start again without it with `postroad consumer rewind %s`", g.name))
		}
		g.mu.Unlock()
	}
	slices.SortFunc(problems, func(a, b admin.Problem) int { return cmp.Compare(a.What, b.What) })
	return problems
}

// sentence makes one of a text that starts with an ASCII word.
func sentence(text string) string { return strings.ToUpper(text[:1]) + text[1:] + "." }
