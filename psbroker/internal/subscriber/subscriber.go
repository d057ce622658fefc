// Package subscriber is the plain subscriber: a reader with no leases, which lasts as long as its connection.
package subscriber

import (
	"context"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/psbroker/internal/history"
	"github.com/postroad-mq/postroad/psbroker/internal/interest"
	"github.com/postroad-mq/postroad/psbroker/internal/stores"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/psbroker/internal/worker"
	"github.com/postroad-mq/postroad/queue"
)

const (
	maxBatchBytes = 256 << 10
	// maxUnsettled is how many spooled bodies a subscriber may keep on disk by not settling them.
	maxUnsettled = 4096
)

// Parts are what a subscriber works with.
type Parts struct {
	Table    *interest.Table
	Surveyor *interest.Surveyor
	History  *history.Client
	Units    stores.Units
	Trees    *tree.Current
	Workers  *worker.Pool
}

// A Subscriber reads the logs at its own pace and has no buffer, so a slow one costs nothing. Its methods are those of
// session.Subscription.
type Subscriber struct {
	parts  *Parts
	reader *topiclog.Reader
	wake   wake.Signal
	ctx    context.Context
	stop   context.CancelFunc

	mu      sync.Mutex // guards what follows and the reader's patterns; taken before the table's
	turn    int        // the log to read first
	credit  int
	probe   bool
	lastTag uint64
	bodies  map[uint64]body // by tag
	pending []*pendingHistory
}

// A body is a spooled body that is kept for a delivery.
type body struct {
	unit *queue.Unit
	pin  *spool.Pin
}

// Open returns a subscriber with no credit.
func Open(parts *Parts, patterns []string, start message.Start) (*Subscriber, error) {
	ctx, stop := context.WithCancel(parts.Workers.Context())
	signal := wake.New()
	s := &Subscriber{parts: parts, reader: topiclog.NewPlainReader(signal), wake: signal, ctx: ctx, stop: stop, bodies: map[uint64]body{}}
	if err := s.SetPatterns(patterns, start); err != nil {
		stop()
		return nil, err
	}
	return s, nil
}

// SetPatterns replaces the patterns. Added ones begin at start.
func (s *Subscriber) SetPatterns(patterns []string, start message.Start) error {
	patterns, err := s.parts.Table.Check(patterns)
	if err == nil {
		err = history.CheckStart(start)
	}
	if err != nil {
		return err
	}
	s.mu.Lock() // so that Next cannot read an added pattern's live traffic before it knows of its history
	defer s.mu.Unlock()
	switch {
	case s.ctx.Err() != nil:
		return s.errClosed()
	case start.From == message.FromNew:
		s.parts.Table.Replace(s.reader, patterns, nil)
		return nil
	}
	return s.addWithHistoryLocked(patterns, start)
}

// Grant allows n more deliveries.
func (s *Subscriber) Grant(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.credit = max(min(s.credit+min(n, queue.MaxPrefetch), queue.MaxPrefetch), 0)
	s.wake.Notify()
}

// Probe asks for a batch with Drained set, once everything available within the credit has been delivered.
func (s *Subscriber) Probe() {
	s.reader.Refresh()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.probe = true
	s.wake.Notify()
}

// Next waits for deliveries, for news of missed ones, or for the answer to a probe.
func (s *Subscriber) Next(ctx context.Context) (batch message.Batch, err error) {
	for s.ctx.Err() == nil {
		s.mu.Lock()
		room, probe := min(s.credit, maxUnsettled-len(s.bodies)), s.probe
		var pending *pendingHistory
		more := false
		if len(s.pending) > 0 {
			pending = s.pending[0]
		} else if room > 0 {
			more, err = s.readLiveLocked(&batch, room)
		}
		s.mu.Unlock()
		if pending != nil && room > 0 {
			more = true
			err = s.withHistory(ctx, pending, func(ctx context.Context) error { return s.readHistory(ctx, pending, &batch, room) })
		}
		if s.ctx.Err() != nil {
			break
		} else if err != nil && len(batch.Deliveries) == 0 {
			return batch, err
		}
		batch.Missed = s.reader.TakeMissed()
		if probe && !more {
			s.mu.Lock()
			s.probe, batch.Drained = false, true
			s.mu.Unlock()
		}
		if len(batch.Deliveries) > 0 || batch.Drained || batch.Missed > 0 {
			return batch, nil
		}
		if more {
			s.wake.Notify()
		}
		select {
		case <-s.wake:
		case <-s.ctx.Done():
		case <-ctx.Done():
			return batch, ctx.Err()
		}
	}
	return message.Batch{}, s.errClosed()
}

// readLiveLocked reads from one log in which the subscriber is behind, and reports whether there was one.
func (s *Subscriber) readLiveLocked(batch *message.Batch, room int) (bool, error) {
	run, behind, err := s.reader.Read(&s.turn, room, maxBatchBytes)
	for i := range run.Deliveries {
		s.labelLocked(&run.Deliveries[i])
	}
	if run.Body != nil {
		s.bodies[s.lastTag] = body{run.Unit, run.Body}
	}
	batch.Deliveries = run.Deliveries
	return behind, err
}

// labelLocked makes an entry of a log a delivery, and counts it against the credit.
func (s *Subscriber) labelLocked(d *message.Delivery) {
	s.lastTag++
	s.credit--
	d.Tag, d.Attempts, d.For = s.lastTag, 1, ""
}

// Hold does nothing, as there are no leases.
func (s *Subscriber) Hold(...uint64) {}

// LeaseTime returns 0: deliveries need no acknowledgement.
func (s *Subscriber) LeaseTime() time.Duration { return 0 }

// Open returns the spooled body of an unsettled delivery.
func (s *Subscriber) Open(tag uint64) (io.ReadSeekCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	kept, ok := s.bodies[tag]
	if !ok {
		return nil, fault.New(fault.LeaseLost, "the publication's body is no longer held").
			WithRemedy("read it before acknowledging it")
	}
	file, err := kept.unit.OpenBody(kept.pin.Hash)
	if err != nil {
		return nil, err
	}
	return file, nil
}

// Settle lets go of the deliveries' bodies, whatever the outcome.
func (s *Subscriber) Settle(tags []uint64, _ message.Outcome, _ string, done func(error)) {
	s.mu.Lock()
	for _, tag := range tags {
		if kept, ok := s.bodies[tag]; ok {
			kept.pin.Release()
			delete(s.bodies, tag)
			s.wake.Notify()
		}
	}
	s.mu.Unlock()
	if done != nil {
		done(nil)
	}
}

// Close ends the subscription, and makes Next return fault.Closed.
func (s *Subscriber) Close() {
	s.stop()
	s.mu.Lock()
	s.parts.Table.Remove(s.reader)
	tags := slices.Collect(maps.Keys(s.bodies))
	s.mu.Unlock()
	s.Settle(tags, message.Release, "", nil)
}

func (s *Subscriber) errClosed() error {
	if err := s.parts.Workers.Err(); err != nil {
		return err
	}
	return fault.New(fault.Closed, "the subscription is closed")
}
