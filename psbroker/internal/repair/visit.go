package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/psbroker/internal/arrival"
	"github.com/postroad-mq/postroad/psbroker/internal/history"
	"github.com/postroad-mq/postroad/psbroker/internal/interest"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/queue"
)

// A visitor fetches what this broker lacks from some others.
type visitor struct {
	parts   Parts
	since   map[string]time.Time // by pattern
	fetched int64                // messages from the broker that is being visited
}

// visit goes on past a broker that fails, so that the others' publications do not wait for it.
func (v *visitor) visit(ctx context.Context, brokers []interest.Reach) (failures error) {
	for _, broker := range brokers {
		v.fetched = 0
		for _, holding := range broker.Logs {
			failures = errors.Join(failures, v.visitLog(ctx, broker, holding.ID))
		}
		if v.fetched > 0 {
			v.parts.Record(event.Event{Kind: event.Repaired, Peer: broker.Node, Text: fmt.Sprintf(
				"%d publications had not arrived, after a broker on their way was wiped or restored; they were fetched from %s",
				v.fetched, broker.Node)})
		}
	}
	return failures
}

func (v *visitor) visitLog(ctx context.Context, broker interest.Reach, id topiclog.ID) error {
	patterns := slices.DeleteFunc(slices.Sorted(maps.Keys(v.since)), func(p string) bool { return !id.MayHold(p) })
	if len(patterns) == 0 || v.parts.Trees.Load().Network.Unit(id.Unit) == nil || names.CheckPattern(id.Match, false) != nil {
		return nil
	}
	log, err := v.parts.Logs.Open(id)
	if err != nil {
		return err
	}
	for some := range slices.Chunk(patterns, interest.MaxPatterns) {
		// The kept publications come second, so that one that moves there meanwhile is not missed in both.
		for _, part := range [...]history.Part{{}, {Kept: true}} {
			request := history.Request{Part: part, Log: id, Patterns: some, From: message.FromTime, Cut: broker.Cut}
			if err := v.readAll(ctx, broker.Node, request, log); err != nil {
				return err
			}
		}
	}
	return log.Unit().Sync(ctx)
}

// readAll asks for each page without its bodies first, since most of it has usually arrived.
func (v *visitor) readAll(ctx context.Context, node string, request history.Request, log *topiclog.Log) error {
	earliest := slices.MinFunc(request.Patterns, func(a, b string) int { return v.since[a].Compare(v.since[b]) })
	for done := false; !done; {
		request.Ago, request.HeadersOnly = time.Since(v.since[earliest]), true
		page, lacking, err := v.lacking(ctx, node, request, log)
		if err == nil && len(lacking) > 0 {
			request.Ago, request.HeadersOnly, request.Until = time.Since(v.since[earliest]), false, page.Next.Until
			page, lacking, err = v.lacking(ctx, node, request, log)
		}
		if err != nil {
			return err
		}
		for _, item := range lacking {
			if err := v.store(ctx, item, log); err != nil {
				return err
			}
		}
		request.Bookmark, done = page.Next, page.Done
	}
	return nil
}

// lacking returns a page, and those of its publications that should have arrived here and have not.
func (v *visitor) lacking(ctx context.Context, node string, request history.Request, log *topiclog.Log) (history.Page, []*history.Item, error) {
	page, err := v.parts.History.Page(ctx, node, request)
	if err != nil {
		return page, nil, err
	}
	var lacking []*history.Item
	err = log.Unit().View(func(tx *queue.ReadTx) {
		for i := range page.Items {
			if item := &page.Items[i]; arrival.Lacks(tx.Notes(false), &item.Header) {
				lacking = append(lacking, item)
			}
		}
	})
	return page, slices.DeleteFunc(lacking, func(item *history.Item) bool { return !v.owed(item, request) }), err
}

// owed reports whether a reader wanted a publication when it was made, and it would have been let in.
func (v *visitor) owed(item *history.Item, request history.Request) bool {
	t, h := v.parts.Trees.Load(), &item.Header
	if h.Transient || h.Number == 0 || h.Origin == t.Self || !names.MatchTopic(request.Log.Match, h.Topic) ||
		t.CheckPublisher(h.Origin, h.Topic) != nil || v.parts.Limits(&queue.Incoming{Header: *h}) != nil {
		return false
	}
	return slices.ContainsFunc(request.Patterns, func(pattern string) bool {
		return names.MatchTopic(pattern, h.Topic) && !item.Due().Before(v.since[pattern])
	})
}

// store appends a publication to the log, and waits for room if there is none.
func (v *visitor) store(ctx context.Context, item *history.Item, log *topiclog.Log) error {
	pin, err := v.parts.History.Body(ctx, item, log.Unit(), "repair")
	if errors.Is(err, history.ErrLost) {
		return nil
	} else if err != nil {
		return err
	}
	defer pin.Release()
	for {
		err := log.Unit().Update(func(tx *queue.Tx) error { return v.append(tx, item, log) }, nil)
		switch code := fault.CodeOf(err); {
		case code == fault.TooLarge:
			return nil // it would have been refused live too
		case code != fault.Full:
			return err
		case !wake.Sleep(ctx, 250*time.Millisecond):
			return ctx.Err()
		}
	}
}

func (v *visitor) append(tx *queue.Tx, item *history.Item, log *topiclog.Log) error {
	e, h := item.Entry(), &item.Header
	e.For = cmp.Or(v.parts.Trees.Load().Toward(h.Origin), h.Origin)
	load := queue.LoadOf(h, len(e.Record))
	q, err := log.MakeRoom(tx, h, load, queue.StepTransit)
	if err == nil {
		err = tx.Admit(q, load, queue.StepTransit)
	}
	if err == nil && arrival.Remember(tx.Notes(false), h) {
		log.AppendLate(tx, &e, h)
		v.fetched += h.Count()
	}
	return err
}
