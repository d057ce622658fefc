// Package events writes a node's events to its log and to the queue sys.events.
package events

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

// Keep is how many events sys.events holds before the oldest give way.
const Keep = 10_000

// Recorder takes events from any goroutine, even one that holds a unit's lock.
type Recorder struct {
	node    string
	log     *slog.Logger
	waiting chan event.Event
}

// New returns a Recorder that holds its events until Run.
func New(node string, log *slog.Logger) *Recorder {
	return &Recorder{node: node, log: log, waiting: make(chan event.Event, 1024)}
}

// Record never blocks. In a flood, or when the disk is full, an event reaches only the log.
func (r *Recorder) Record(e event.Event) {
	e.Node, e.Time = r.node, time.Now().UTC()
	select {
	case r.waiting <- e:
	default:
		r.write(e)
	}
}

func (r *Recorder) write(e event.Event) {
	level := slog.LevelWarn
	switch e.Kind {
	case event.ChannelUp, event.Reloaded, event.Expired, event.Purged, event.Started, event.Paused, event.Resumed,
		event.Moved, event.Released, event.Backup, event.LateReceived, event.RevisionApplied:
		level = slog.LevelInfo
	case event.Damage, event.UnitFailed:
		level = slog.LevelError
	}
	r.log.Log(context.Background(), level, e.Text, "event", string(e.Kind))
}

// Run stores events until ctx ends and none is waiting.
func (r *Recorder) Run(ctx context.Context, set *units.Set) {
	for ctx.Err() == nil || len(r.waiting) > 0 {
		select {
		case e := <-r.waiting:
			r.write(e)
			if u, err := set.Default(); err == nil {
				if err := u.Update(func(tx *queue.Tx) error { return r.store(tx, e) }, nil); err != nil {
					r.log.Debug("an event is only in the log", "cause", err)
				}
			}
		case <-ctx.Done():
		}
	}
}

func (r *Recorder) store(tx *queue.Tx, e event.Event) error {
	q := tx.Queue(queue.Name{Queue: plan.SysEvents})
	if surplus := tx.Stats(q).Messages + 1 - Keep; surplus > 0 {
		tx.Browse(q, &queue.Cursor{}, message.Selector{}, func(m *queue.Stored) bool {
			tx.Remove(m)
			surplus--
			return surplus > 0 && !tx.Full()
		})
	}
	body, err := json.Marshal(e)
	if err != nil {
		return err
	}
	if err := tx.Admit(q, queue.Load{Disk: int64(len(body))}, queue.StepDelivery); err != nil {
		return err
	}
	tx.Report(plan.SysEvents+"@"+r.node, event.Header(e.Kind), body)
	return nil
}
