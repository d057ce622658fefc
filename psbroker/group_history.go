package psbroker

import (
	"context"
	"time"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/queue"
)

// resume goes on with the history that the group's note asks for, if any. Broker.groupsMu must be held.
func (g *group) resume() {
	var history *progress
	g.queue.Unit().ViewIfOpen(func(tx *queue.ReadTx) { history = readDefinition(tx, g.queue).History }) // or nothing can go on
	pending := history != nil && !history.Done
	g.set(func() { g.fetching, g.begun, g.resting, g.waitsFor = pending, false, false, "" })
	if !pending {
		return
	}
	ctx, cancel := context.WithCancel(g.broker.ctx)
	stopped := make(chan struct{})
	if !g.broker.spawn(func() { defer close(stopped); g.fetchHistory(ctx, *history) }) {
		close(stopped)
	}
	g.stopHistory = func() { cancel(); <-stopped }
}

// fetchHistory fills the group's queue from the brokers that were in reach when it began, and waits for any that
// goes out of reach. Its progress is stored in the same commits, so a restart repeats nothing.
func (g *group) fetchHistory(ctx context.Context, history progress) {
	if !history.Surveyed && g.empty(ctx) != nil {
		g.set(func() { g.resting = true }) // a unit has stopped
		return
	}
	f := g.broker.newFetch(g.patterns, history, 0)
	f.waiting = func(node string) { g.set(func() { g.resting, g.waitsFor = true, node }) }
	for delay := time.Millisecond; !f.Done; {
		err := f.fill(ctx)
		if err == nil {
			g.set(func() { g.begun, g.resting, g.waitsFor = true, false, "" })
			err = g.takeHistory(ctx, f)
		}
		if err == nil {
			delay = time.Millisecond
			continue
		}
		g.set(func() { g.resting = true })
		delay = min(2*delay, 250*time.Millisecond)
		if !pause(ctx, delay) {
			return
		}
	}
	if f.lost > 0 {
		g.reader.missed.Add(f.lost)
		g.broker.host.Event(event.Event{Kind: event.Expired, Queue: groupAddress + g.name,
			Text: "part of the history for " + g.reader.title + " was gone before it could be fetched"})
	}
	g.join.marks.Store(&f.Marks)
	g.set(func() { g.fetching = false })
}

// takeHistory appends what has been fetched, up to the next spooled body.
func (g *group) takeHistory(ctx context.Context, f *fetch) error {
	unit, first := g.queue.Unit(), f.peek()
	var pin *spool.Pin
	if first != nil && first.header.Spooled {
		var err error
		pin, err = f.body(ctx, first, unit)
		if err != nil {
			return err
		} else if pin == nil {
			f.pop(first)
		}
		defer pin.Release()
	}
	return unit.Update(func(tx *queue.Tx) error {
		for next := f.peek(); next != nil && !tx.Full() && (next == first || !next.header.Spooled); next = f.peek() {
			if !offer(tx, g.queue, windowBytes, new(next.entry()), &next.header, queue.StepDelivery) {
				if next == first {
					return errNoRoom
				}
				break
			}
			f.pop(next)
		}
		f.Done = f.finished()
		g.store(tx, f.stored())
		return nil
	}, nil)
}
