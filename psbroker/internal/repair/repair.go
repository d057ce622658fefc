// Package repair fetches the publications that were lost with a broker that was wiped or restored.
//
// When this broker hears of such a reset, it lists the logs of the origins beyond it, from the time at which each of
// its own durable readers began. What has not arrived here is fetched and appended to the log as if it had come late.
// The check for repeats is the one for every arrival, so a publication that also comes live is stored once.
package repair

import (
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/psbroker/internal/history"
	"github.com/postroad-mq/postroad/psbroker/internal/interest"
	"github.com/postroad-mq/postroad/psbroker/internal/stores"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/psbroker/internal/worker"
	"github.com/postroad-mq/postroad/queue"
)

// Wanted yields patterns of durable readers, each with the time from which the reader is owed its publications.
type Wanted = iter.Seq2[string, time.Time]

// Parts are what a repairer works with.
type Parts struct {
	Resets  *interest.Resets
	Wanted  []Wanted
	History *history.Client
	Logs    *topiclog.Set
	Limits  func(*queue.Incoming) error // those that hold for every message from another node
	Notes   stores.Notes
	Trees   *tree.Current
	Workers *worker.Pool
	Record  func(event.Event)
}

// Run repairs after each reset, and goes on with a repair that a restart cut short. It returns when ctx ends.
func Run(ctx context.Context, parts Parts) {
	for ctx.Err() == nil {
		state := takeResets(parts)
		stop := parts.Workers.Start(func(ctx context.Context) { catchUp(ctx, parts, state) })
		select {
		case <-parts.Resets.Added():
		case <-ctx.Done():
		}
		stop()
	}
}

// takeResets adds the origins beyond each new reset to those that remain to be asked.
func takeResets(parts Parts) (state queue.Repair) {
	t := parts.Trees.Load()
	resets := parts.Resets.Own(t)
	if len(resets) == 0 {
		return state
	}
	parts.Notes.Update(func(notes queue.NoteWriter) { state, _ = queue.RepairTable.Get(notes, "") })
	var taken []string
	for _, reset := range resets {
		taken = append(taken, reset.Key())
		if !slices.Contains(state.Resets, reset.Key()) {
			origins := append(t.Beyond(reset.Node), state.Remaining...)
			slices.Sort(origins)
			state.CatchUp = queue.CatchUp{Remaining: slices.Compact(origins)}
		}
	}
	state.Resets = taken
	store(parts, state)
	return state
}

func store(parts Parts, state queue.Repair) {
	parts.Notes.Update(func(notes queue.NoteWriter) { queue.RepairTable.Set(notes, "", state) })
}

func catchUp(ctx context.Context, parts Parts, state queue.Repair) {
	if len(state.Remaining) == 0 {
		return
	}
	save := func(progress queue.CatchUp) {
		state.CatchUp = progress
		store(parts, state)
	}
	visit := func(ctx context.Context, brokers []interest.Reach) error {
		v := visitor{parts: parts, since: wanted(parts)}
		return v.visit(ctx, brokers)
	}
	if parts.History.CatchUp(ctx, slices.Collect(maps.Keys(wanted(parts))), state.CatchUp, visit, save) {
		save(queue.CatchUp{})
	}
}

// maxAge is a little less than the time for which a broker remembers what has arrived.
const maxAge = queue.KeepMarks - 24*time.Hour

// wanted returns, for each pattern of a durable reader, the earliest time from which its publications are owed.
func wanted(parts Parts) map[string]time.Time {
	all, limit := map[string]time.Time{}, time.Now().Add(-maxAge)
	for _, readers := range parts.Wanted {
		for pattern, since := range readers {
			if since.Before(limit) {
				since = limit
			}
			if other, found := all[pattern]; !found || since.Before(other) {
				all[pattern] = since
			}
		}
	}
	return all
}
