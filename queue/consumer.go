package queue

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wake"
)

const (
	// MaxPrefetch is the number of messages that one consumer may hold or be owed.
	MaxPrefetch = 65536
	// maxOutBytes bounds the deliveries that wait for a consumer to call Next.
	maxOutBytes = 512 << 10
)

// A Consumer leases messages from a queue.
//
// A delivery becomes an attempt once the consumer holds it. When a lease times out or the consumer closes, a held
// message is retried after its backoff, and any other goes back as it was.
type Consumer struct {
	queue *Queue
	wake  wake.Signal // for Next

	// The rest is guarded by the unit's lock.
	selection *selection // nil if it takes any message
	user      string     // for the audit trail
	credit    int
	lastTag   uint64
	leases    leaseTable
	out       message.Batch
	outBytes  int
	lastBatch int // its length, as a guess for the next
	closed    bool
	keeps     bool // its leases never time out
}

// Consume opens a consumer with no credit.
func (q *Queue) Consume(selector message.Selector) (*Consumer, error) {
	return q.ConsumeWhere(selector, Condition{})
}

// ConsumeWhere is Consume for only those of the selected messages that meet a condition. The selector is served from an
// index, so put into it what it can express.
func (q *Queue) ConsumeWhere(selector message.Selector, where Condition) (c *Consumer, err error) {
	err = q.unit.locked(func() {
		q := q.current()
		c = &Consumer{queue: q, wake: wake.New()}
		q.unit.leases.watch(c)
		if terms := selectorTerms(selector); len(terms) > 0 || where.Accepts != nil {
			c.selection = q.selections.open(&selection{consumer: c, selector: selector, where: where, terms: terms})
		} else {
			q.plain = append(q.plain, c)
		}
	})
	return c, err
}

// Queue returns the queue that c reads.
func (c *Consumer) Queue() *Queue { return c.queue }

// ready reports whether c can take a delivery now.
func (c *Consumer) ready() bool { return c.credit > 0 && c.outBytes < maxOutBytes }

func (c *Consumer) lease(r ref) {
	l := &lease{lane: r.seg.lane, seq: r.seq, key: r.slot().key}
	c.renew(l)
	c.lastTag++
	c.credit--
	c.queue.progress = progress{}
	c.leases.add(c.lastTag, l)
	l.lane.leases.add(r.seq, l)
	e := r.entry()
	e.Attempts++
	if c.out.Deliveries == nil {
		c.out.Deliveries = make([]message.Delivery, 0, min(c.lastBatch, c.credit)+1)
	}
	c.out.Deliveries = append(c.out.Deliveries, message.Delivery{Tag: c.lastTag, Entry: e})
	c.outBytes += len(e.Record)
	if len(c.out.Deliveries) == 1 {
		c.wake.Notify()
	}
}

func (c *Consumer) renew(l *lease) {
	u := c.queue.unit
	u.leases.setEnd(l, u.clock.now.add(c.queue.policy.AckTimeout))
	u.committer.commitBy(l.ends)
}

// whileOpen runs f with the unit locked, unless the consumer or the unit has ended. Next tells the caller of that.
func (c *Consumer) whileOpen(f func()) {
	c.queue.unit.whileOpen(func() {
		if !c.closed {
			f()
		}
	})
}

// Grant allows n more deliveries.
func (c *Consumer) Grant(n int) {
	c.whileOpen(func() {
		c.credit = max(min(c.credit+min(n, MaxPrefetch), MaxPrefetch-c.leases.count), 0)
		c.queue.dispatch()
	})
}

// Probe asks for a batch with Drained set, once everything available within the credit has been delivered.
func (c *Consumer) Probe() {
	c.whileOpen(func() {
		if c.queue.probing == nil {
			c.queue.probing = set[*Consumer]{}
		}
		c.queue.probing.add(c)
		c.queue.dispatch()
	})
}

// Next waits for deliveries, or for the answer to a probe.
func (c *Consumer) Next(ctx context.Context) (message.Batch, error) {
	for {
		var batch message.Batch
		closed := false
		err := c.queue.unit.locked(func() {
			wasFull := c.outBytes >= maxOutBytes
			batch, c.out, c.outBytes, closed = c.out, message.Batch{}, 0, c.closed
			c.lastBatch = cmp.Or(len(batch.Deliveries), c.lastBatch)
			if wasFull && !closed {
				c.queue.dispatch()
			}
		})
		switch {
		case err != nil:
			return message.Batch{}, err
		case closed:
			return message.Batch{}, fault.New(fault.Closed, "the consumer of %s is closed", c.queue)
		case len(batch.Deliveries) > 0 || batch.Drained:
			return batch, nil
		}
		select {
		case <-c.wake:
		case <-ctx.Done():
			return message.Batch{}, ctx.Err()
		}
	}
}

// Hold marks deliveries as handed to the application, and starts their leases afresh.
func (c *Consumer) Hold(tags ...uint64) {
	c.whileOpen(func() {
		for _, tag := range tags {
			if l := c.leases.get(tag); l != nil {
				l.held = true
				c.renew(l)
			}
		}
	})
}

// Extend starts all of the consumer's leases afresh, and does not change which are held.
func (c *Consumer) Extend() {
	c.whileOpen(func() {
		for _, l := range c.leases.all() {
			c.renew(l)
		}
	})
}

// KeepLeases makes the consumer's leases last until they are settled or it closes.
func (c *Consumer) KeepLeases() { c.whileOpen(func() { c.keeps = true }) }

// LeaseTime returns how long a lease lasts.
func (c *Consumer) LeaseTime() (d time.Duration) {
	c.whileOpen(func() { d = c.queue.policy.AckTimeout })
	return d
}

// leased returns the record that a tag stands for, if the lease still holds.
func (c *Consumer) leased(tag uint64) ref {
	if l := c.leases.get(tag); l != nil && l.lane.leases.get(l.seq) == l {
		return l.lane.at(l.seq)
	}
	return ref{}
}

func (c *Consumer) errLeaseLost() error {
	return fault.New(fault.LeaseLost, "the lease on a message of %s has ended, so it may be delivered again", c.queue).
		WithRemedy("acknowledge sooner, extend the lease or raise ack_timeout")
}

// Close ends the remaining leases, and makes Next return fault.Closed.
func (c *Consumer) Close() {
	q, u := c.queue, c.queue.unit
	c.whileOpen(func() {
		c.closed, c.credit = true, 0
		c.wake.Notify()
		if c.selection != nil {
			q.selections.close(c.selection, u.clock.now)
		}
		q.plain = slices.DeleteFunc(q.plain, func(other *Consumer) bool { return other == c })
		q.owners.remove(c)
		delete(q.probing, c)
		u.leases.forget(c)
	})
	for more := true; more; {
		more = false
		u.UpdateIfOpen(func(tx *Tx) {
			b := u.startRead()
			for tag := range c.leases.all() {
				more = tx.Full() || b.spent()
				if more {
					return
				}
				c.abandon(tag, "its consumer went away")
			}
			q.dispatch()
		})
	}
}
