package group

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/queue"
)

// List is `consumer ls`. It reads no backlog, so a metrics scrape can afford it.
func (gs *Groups) List() []admin.Consumer {
	gs.parts.Logs.Settle()
	rows := []admin.Consumer{}
	for g := range gs.all {
		rows = append(rows, g.describe())
	}
	slices.SortFunc(rows, func(a, b admin.Consumer) int { return cmp.Compare(a.Name, b.Name) })
	return rows
}

func (g *group) describe() admin.Consumer {
	policy, s := g.policy(), g.status()
	row := admin.Consumer{
		Name: g.name, Patterns: g.patterns, Retries: policy.Retries, Ordered: policy.Ordered, Dropped: g.reader.Dropped(),
		Members: s.members, History: s.fetching, Lag: g.reader.Lag(), Where: g.where.String(),
	}
	for _, q := range g.queues() {
		q.Unit().ViewIfOpen(func(tx *queue.ReadTx) {
			stats := tx.Stats(q)
			row.Lag, row.Leased, row.Out, row.Dead = row.Lag+stats.Messages, stats.Leased, stats.Out, stats.Dead
		})
	}
	return row
}

// Problems tells add what needs attention. Units that are out of service are reported elsewhere.
func (gs *Groups) Problems(add func(blocked bool, what, remedy string)) {
	for g := range gs.all {
		g.queue.Unit().ViewIfOpen(func(tx *queue.ReadTx) {
			if stats := tx.Stats(g.queue); stats.Paused {
				add(stats.Messages > 0, g.reader.Title+" is paused", "run `postroad queue resume --all`")
			}
		})
		if s := g.status(); s.fetching && s.waitsFor != "" {
			add(true, fmt.Sprintf("%s is waiting for the rest of its history from %s", g.reader.Title, s.waitsFor),
				fmt.Sprintf("bring that node back, or start again without it with `postroad consumer rewind %s`", g.name))
		}
	}
}
