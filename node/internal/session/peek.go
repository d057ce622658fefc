package session

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/queue"
)

const maxPeekBytes = 512 << 10 // in one batch

// A peek is a Consumer that shows each message of a queue once, and takes none. It leaves out those that are not due.
type peek struct {
	queue    *queue.Queue
	selector message.Selector
	wanted   func(*message.Header) bool // nil for all that the selector matches
	retrying bool                       // it shows those that wait for a retry
	wake     wake.Signal

	mu      sync.Mutex // guards the fields below; taken before the unit's lock
	cursor  queue.Cursor
	credit  int
	lastTag uint64
	bodies  map[uint64]message.Hash
	probed  bool
	closed  bool
}

func newPeek(q *queue.Queue, selector message.Selector, wanted func(*message.Header) bool, retrying bool) *peek {
	return &peek{queue: q, selector: selector, wanted: wanted, retrying: retrying, wake: wake.New(), bodies: map[uint64]message.Hash{}}
}

func (p *peek) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.wake.Notify()
}

func (p *peek) Grant(n int) {
	p.change(func() { p.credit = max(0, min(p.credit+min(n, MaxPrefetch), MaxPrefetch-len(p.bodies))) })
}

func (p *peek) Probe()                   { p.change(func() { p.probed = true }) }
func (p *peek) Close()                   { p.change(func() { p.closed = true }) }
func (p *peek) Hold(...uint64)           {}
func (p *peek) LeaseTime() time.Duration { return 0 }

func (p *peek) Next(ctx context.Context) (message.Batch, error) {
	for {
		batch, changed, err := p.look()
		if err != nil || len(batch.Deliveries) > 0 || batch.Drained {
			return batch, err
		}
		if changed == nil {
			continue
		}
		select {
		case <-changed:
		case <-p.wake:
		case <-ctx.Done():
			return batch, ctx.Err()
		}
	}
}

// look returns a channel to wait on, unless there is more to look at now.
func (p *peek) look() (batch message.Batch, changed <-chan struct{}, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return batch, nil, fault.New(fault.Closed, "the consumer of %s is closed", p.queue)
	}
	bytes := 0
	err = p.queue.Unit().View(func(tx *queue.ReadTx) {
		finished := tx.Browse(p.queue, &p.cursor, p.selector, func(m *queue.Stored) bool {
			if p.credit <= 0 || bytes >= maxPeekBytes {
				return false
			}
			if m.DueIn > 0 && (!p.retrying || m.Attempts == 0) || p.wanted != nil && !p.wanted(&m.Header) {
				return true
			}
			p.credit--
			p.lastTag++
			m.Attempts++
			bytes += len(m.Record)
			batch.Deliveries = append(batch.Deliveries, message.Delivery{Tag: p.lastTag, Entry: m.Entry})
			if m.Header.Spooled {
				p.bodies[p.lastTag] = m.Header.Hash
			}
			return true
		})
		if finished || p.credit <= 0 {
			changed, batch.Drained, p.probed = tx.Changed(p.queue), p.probed, false
		}
	})
	return batch, changed, err
}

func (p *peek) Open(tag uint64) (io.ReadSeekCloser, error) {
	p.mu.Lock()
	hash := p.bodies[tag]
	p.mu.Unlock()
	f, err := p.queue.Unit().OpenBody(hash)
	if err != nil {
		return nil, fault.New(fault.LeaseLost, "the message has left %s since it was shown", p.queue)
	}
	return f, nil
}

func (p *peek) Settle(tags []uint64, _ message.Outcome, _ string, done func(error)) {
	p.change(func() {
		for _, tag := range tags {
			delete(p.bodies, tag)
		}
	})
	if done != nil {
		done(nil)
	}
}
