package group

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/queue"
)

// A Member is one consumer of a group's queue. Its methods are those of session.Subscription.
type Member struct {
	*queue.Consumer
	group   *group
	left    func()
	ctx     context.Context
	stop    context.CancelFunc
	probing atomic.Bool
	leave   sync.Once
}

// newMember returns a member that calls left once it is closed.
func newMember(g *group, left func()) (*Member, error) {
	consumer, err := g.queue.Consume(message.Selector{})
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(g.parts.Workers.Context())
	g.set(func(s *state) { s.members++ })
	return &Member{Consumer: consumer, group: g, left: left, ctx: ctx, stop: stop}, nil
}

// Known waits until every broker in reach knows the group's patterns, and any history has begun.
func (m *Member) Known(ctx context.Context) error {
	for s := m.group.status(); s.fetching && !s.begun && !s.resting && m.ctx.Err() == nil; s = m.group.status() {
		if !wake.Sleep(ctx, time.Millisecond) {
			return ctx.Err()
		}
	}
	return m.group.parts.Surveyor.Known(ctx)
}

// SetPatterns refuses: the patterns belong to the group.
func (m *Member) SetPatterns([]string, message.Start) error {
	return fault.New(fault.Invalid, "the patterns of consumer group %s cannot change", m.group.name).
		WithRemedy("make another group")
}

// Next waits for deliveries, or for the answer to a probe.
func (m *Member) Next(ctx context.Context) (message.Batch, error) {
	batch, err := m.Consumer.Next(ctx)
	if err == nil {
		batch.Missed = m.group.reader.TakeMissed()
	}
	return batch, err
}

// Probe asks for a batch with Drained set. The queue is asked only once it has all that it can get from the logs.
func (m *Member) Probe() {
	if !m.probing.CompareAndSwap(false, true) {
		return
	}
	m.group.parts.Workers.Go(func() {
		for !m.group.supplied() && wake.Sleep(m.ctx, time.Millisecond) {
		}
		err := m.Queue().Unit().Sync(m.ctx)
		m.probing.Store(false)
		if err == nil { // otherwise the member is closed or its unit has stopped, which Next reports
			m.Consumer.Probe()
		}
	})
}

// supplied reports whether nothing that is at hand is still on its way to the group's queue.
func (g *group) supplied() bool {
	if s := g.status(); s.fetching {
		return s.resting
	}
	supplied := g.reader.Supply()
	for _, q := range g.queues() {
		q.Unit().ViewIfOpen(func(tx *queue.ReadTx) {
			stats := tx.Stats(q)
			supplied = supplied && (q == g.queue || stats.Messages == 0 || stats.Blocked != "" || stats.Paused)
		})
	}
	return supplied
}

// Close ends the remaining leases, and makes Next return fault.Closed. The group stays, unless it is temporary.
func (m *Member) Close() {
	m.stop()
	m.Consumer.Close()
	m.leave.Do(func() {
		m.group.set(func(s *state) { s.members-- })
		m.left()
	})
}
