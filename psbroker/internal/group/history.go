package group

import (
	"context"
	"errors"
	"time"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/psbroker/internal/history"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/queue"
)

var errQueueFull = errors.New("the group's queue is full")

// resume goes on with the history that the group's stored definition asks for, if any.
func (g *group) resume() {
	var progress *history.Progress
	g.queue.Unit().ViewIfOpen(func(tx *queue.ReadTx) { progress = readDefinition(tx, g.name).History })
	pending := progress != nil && !progress.Done
	g.set(func(s *state) { s.fetching, s.begun, s.resting, s.waitsFor = pending, false, false, "" })
	if pending {
		g.stopHistory = g.parts.Workers.Start(func(ctx context.Context) { g.fetchHistory(ctx, *progress) })
	}
}

// fetchHistory fills the group's queue from the brokers that were in reach when it began, and waits for any that
// goes out of reach. Its progress is stored in the same commits, so a restart repeats nothing.
func (g *group) fetchHistory(ctx context.Context, progress history.Progress) {
	if !progress.Surveyed && g.empty(ctx) != nil {
		g.set(func(s *state) { s.resting = true }) // a unit has stopped
		return
	}
	fetch := g.parts.History.NewFetch(g.patterns, progress, history.Patience{
		Waiting: func(node string) { g.set(func(s *state) { s.resting, s.waitsFor = true, node }) },
	})
	for delay := time.Millisecond; ; {
		err := fetch.Fill(ctx)
		if err == nil {
			g.set(func(s *state) { s.begun, s.resting, s.waitsFor = true, false, "" })
			err = g.takeHistory(ctx, fetch)
		}
		if err == nil && fetch.Finished() {
			break
		} else if err == nil {
			delay = time.Millisecond
			continue
		}
		g.set(func(s *state) { s.resting = true })
		delay = min(2*delay, 250*time.Millisecond)
		if !wake.Sleep(ctx, delay) {
			return
		}
	}
	if lost := fetch.TakeLost(); lost > 0 {
		g.reader.Miss(lost)
		g.parts.Record(event.Event{Kind: event.Expired, Queue: Address + g.name,
			Text: "part of the history for " + g.reader.Title + " was gone before it could be fetched"})
	}
	g.reader.SetMarks(&g.join, fetch.Progress().Marks)
	g.set(func(s *state) { s.fetching = false })
}

// takeHistory appends what has been fetched, up to the next spooled body.
func (g *group) takeHistory(ctx context.Context, fetch *history.Fetch) error {
	unit, first := g.queue.Unit(), fetch.Peek()
	if first != nil {
		pin, err := fetch.Body(ctx, first, unit)
		if errors.Is(err, history.ErrLost) {
			fetch.Pop(first)
		} else if err != nil {
			return err
		}
		defer pin.Release()
	}
	return unit.Update(func(tx *queue.Tx) error {
		for next := fetch.Peek(); next != nil && !tx.Full() && (next == first || !next.Header.Spooled); next = fetch.Peek() {
			if g.target.Take(tx, &topiclog.Copy{Entry: next.Entry(), Header: next.Header}, topiclog.WindowBytes) != nil {
				if next == first {
					return errQueueFull
				}
				break
			}
			fetch.Pop(next)
		}
		g.store(tx, fetch.Progress())
		return nil
	}, nil)
}
