package psbroker

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

// A Member is one consumer of a group's queue. Its methods are those of session.Subscription.
type Member struct {
	*queue.Consumer
	group   *group
	ctx     context.Context
	stop    context.CancelFunc
	probing atomic.Bool
	leave   sync.Once
}

func newMember(g *group) (*Member, error) {
	consumer, err := g.queue.Consume(message.Selector{})
	if err != nil {
		return nil, err
	}
	m := &Member{Consumer: consumer, group: g}
	m.ctx, m.stop = context.WithCancel(g.broker.ctx)
	g.set(func() { g.members++ })
	return m, nil
}

// Known waits until every broker in reach knows the group's patterns, and any history has begun.
func (m *Member) Known(ctx context.Context) error {
	for !m.group.hasBegun() && m.ctx.Err() == nil {
		if !pause(ctx, time.Millisecond) {
			return ctx.Err()
		}
	}
	return m.group.broker.known(ctx)
}

func (g *group) hasBegun() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return !g.fetching || g.begun || g.resting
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
		batch.Missed = m.group.reader.missed.Swap(0)
	}
	return batch, err
}

// Probe asks for a batch with Drained set. The queue is asked only once it has all that it can get from the logs.
func (m *Member) Probe() {
	if !m.probing.CompareAndSwap(false, true) {
		return
	}
	m.group.broker.spawn(func() {
		for !m.group.supplied() && pause(m.ctx, time.Millisecond) {
		}
		_ = m.Queue().Unit().Sync(m.ctx) // Next reports a unit that has stopped
		m.probing.Store(false)
		m.Consumer.Probe()
	})
}

// supplied reports whether nothing that is at hand is still on its way to the group's queue.
func (g *group) supplied() bool {
	g.mu.Lock()
	fetching, resting := g.fetching, g.resting
	g.mu.Unlock()
	if fetching {
		return resting
	}
	supplied := true
	for _, p := range g.reader.places() {
		p.log.atEnd(func(tx *queue.Tx) {
			if p.behind.Load() && !g.reader.held.Load() {
				p.stalled = 0
				supplied = p.pump(tx) && supplied
			}
			if tx.Unit() != g.queue.Unit() {
				bridge := tx.Stats(tx.Queue(g.bridge()))
				supplied = supplied && (bridge.Messages == 0 || bridge.Blocked != "" || bridge.Paused)
			}
		})
	}
	return supplied
}

// Close ends the remaining leases, and makes Next return fault.Closed. The group stays.
func (m *Member) Close() {
	m.stop()
	m.Consumer.Close()
	m.leave.Do(func() { m.group.set(func() { m.group.members-- }) })
}
