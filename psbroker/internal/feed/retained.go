package feed

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/psbroker/internal/history"
	"github.com/postroad-mq/postroad/psbroker/internal/interest"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/queue"
)

// patience is how long one visit waits for a broker that goes out of reach. The next visit tries again.
const patience = 10 * time.Second

var errIncomplete = errors.New("some retained publications could not be fetched")

// A retainedFetch is `from: retained` for one feed. Live traffic does not wait for it, since a broker that may publish
// on its topics can be away for days.
type retainedFetch struct {
	parts  *Parts
	target *target
}

func (r retainedFetch) run(ctx context.Context) {
	var stored queue.Feed
	r.parts.Notes.Update(func(notes queue.NoteWriter) { stored, _ = queue.FeedTable.Get(notes, r.target.address) })
	if len(stored.Fetching) == 0 {
		return // the notes are out of service
	}
	// The topics of the patterns that have had their retained publications do not get them again.
	except := slices.DeleteFunc(slices.Clone(stored.Retained), func(p string) bool { return slices.Contains(stored.Fetching, p) })
	visit := func(ctx context.Context, brokers []interest.Reach) error {
		for patterns := range slices.Chunk(stored.Fetching, interest.MaxPatterns) {
			if err := r.visit(ctx, brokers, patterns, except); err != nil {
				return err
			}
		}
		return nil
	}
	save := func(state queue.CatchUp) {
		stored.CatchUp = state
		r.parts.Notes.Update(func(notes queue.NoteWriter) { queue.FeedTable.Set(notes, r.target.address, stored) })
	}
	if r.parts.History.CatchUp(ctx, stored.Fetching, stored.CatchUp, visit, save) {
		stored.Fetching = nil
		save(queue.CatchUp{})
		r.target.fetching.Store(false)
	}
}

// visit returns once the latest publications of these brokers are on disk.
func (r retainedFetch) visit(ctx context.Context, brokers []interest.Reach, patterns, except []string) error {
	fetch := r.parts.History.NewFetch(patterns, history.Progress{From: message.FromRetained}, history.Patience{Limit: patience})
	fetch.ChooseSources(brokers)
	used := map[*queue.Unit]bool{}
	for !fetch.Finished() {
		if err := fetch.Fill(ctx); err != nil {
			return err
		}
		for item := fetch.Peek(); item != nil; item = fetch.Peek() {
			if topic := item.Header.Topic; !topiclog.MatchesAny(except, topic) {
				// The unit is that of the topic's log, so that live publications find the same rows.
				unit, err := r.parts.Units.Get(r.parts.Trees.Load().Network.Topic(topic).Unit)
				if err == nil {
					used[unit], err = true, r.deliver(ctx, unit, item)
				}
				if err != nil {
					return err
				}
			}
			fetch.Pop(item)
		}
	}
	for unit := range used {
		if err := unit.Sync(ctx); err != nil {
			return err
		}
	}
	if fetch.TakeLost() > 0 {
		return errIncomplete
	}
	return nil
}

func (r retainedFetch) deliver(ctx context.Context, unit *queue.Unit, item *history.Item) error {
	lacks := false
	if err := unit.View(func(tx *queue.ReadTx) { lacks = r.target.lacks(tx, item) }); err != nil || !lacks {
		return err
	}
	pin, err := r.parts.History.Body(ctx, item, unit, r.target.address)
	if errors.Is(err, history.ErrLost) {
		return nil // if a later publication has taken its place, that comes live
	} else if err != nil {
		return err
	}
	defer pin.Release()
	for {
		taken := false
		err := unit.Update(func(tx *queue.Tx) error {
			taken = r.target.takeRetained(tx, item)
			return nil
		}, nil)
		if taken || err != nil {
			return err
		}
		if !wake.Sleep(ctx, 250*time.Millisecond) {
			return ctx.Err()
		}
	}
}
