package queue

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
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
	queue    *Queue
	selector message.Selector
	cursor   Cursor // how far a selecting consumer has looked

	credit    int
	lastTag   uint64
	leases    leaseTable
	out       message.Batch
	outBytes  int
	lastBatch int // its length, as a guess for the next
	closed    bool
	ready     chan struct{}
}

type lease struct {
	lane    *lane
	seq     uint64
	key     string
	ends    instant
	held    bool
	checked bool // its spooled body has matched its hash
}

// Consume opens a consumer with no credit.
func (q *Queue) Consume(selector message.Selector) (*Consumer, error) {
	c := &Consumer{queue: q, selector: selector, ready: make(chan struct{}, 1)}
	return c, q.unit.View(func(*ReadTx) {
		q.unit.consumers[c] = struct{}{}
		if q.probing == nil {
			q.selecting, q.alerted, q.probing = map[term][]*Consumer{}, map[*Consumer]struct{}{}, map[*Consumer]struct{}{}
		}
		terms := selectorTerms(selector)
		if len(terms) == 0 {
			q.plain = append(q.plain, c)
		}
		for _, t := range terms {
			q.selecting[t] = append(q.selecting[t], c)
			q.alerted[c] = struct{}{}
		}
	})
}

// Queue returns the queue that c reads.
func (c *Consumer) Queue() *Queue { return c.queue }

func (c *Consumer) hungry() bool { return c.credit > 0 && c.outBytes < maxOutBytes }

func (c *Consumer) signal() {
	select {
	case c.ready <- struct{}{}:
	default:
	}
}

func (c *Consumer) lease(r ref) {
	l := &lease{lane: r.seg.lane, seq: r.seq, key: r.slot().key}
	c.renew(l)
	c.lastTag++
	c.credit--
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
		c.signal()
	}
}

func (c *Consumer) renew(l *lease) {
	u := c.queue.unit
	l.ends = u.now.add(c.queue.policy.AckTimeout)
	u.leaseCheck = earliest(u.leaseCheck, l.ends)
	u.wakeBy(l.ends)
}

// while runs f with the unit locked, unless the consumer has ended. Next tells the caller of that.
func (c *Consumer) while(f func()) {
	c.queue.unit.ViewIfOpen(func(*ReadTx) {
		if !c.closed {
			f()
		}
	})
}

// Grant allows n more deliveries.
func (c *Consumer) Grant(n int) {
	c.while(func() {
		c.credit = max(min(c.credit+min(n, MaxPrefetch), MaxPrefetch-c.leases.count), 0)
		c.queue.dispatch()
	})
}

// Probe asks for a batch with Drained set, once everything available within the credit has been delivered.
func (c *Consumer) Probe() {
	c.while(func() {
		c.queue.probing[c] = struct{}{}
		c.queue.dispatch()
	})
}

// Next waits for deliveries, or for the answer to a probe.
func (c *Consumer) Next(ctx context.Context) (message.Batch, error) {
	for {
		var batch message.Batch
		closed := false
		err := c.queue.unit.View(func(*ReadTx) {
			stalled := c.outBytes >= maxOutBytes
			batch, c.out, c.outBytes, closed = c.out, message.Batch{}, 0, c.closed
			c.lastBatch = cmp.Or(len(batch.Deliveries), c.lastBatch)
			if stalled && !closed {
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
		case <-c.ready:
		case <-ctx.Done():
			return message.Batch{}, ctx.Err()
		}
	}
}

// Hold marks deliveries as handed to the application, and starts their leases afresh.
func (c *Consumer) Hold(tags ...uint64) {
	c.while(func() {
		for _, tag := range tags {
			if l := c.leases.get(tag); l != nil {
				l.held = true
				c.renew(l)
			}
		}
	})
}

// LeaseTime returns how long a lease lasts.
func (c *Consumer) LeaseTime() (d time.Duration) {
	c.while(func() { d = c.queue.policy.AckTimeout })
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

// Settle ends leases. If some are lost, the others are settled and done gets fault.LeaseLost. done may be nil.
func (c *Consumer) Settle(tags []uint64, outcome message.Outcome, reason string, done func(error)) {
	u := c.queue.unit
	lost := false
	var err error
	for len(tags) > 0 && err == nil {
		err = u.Update(func(tx *Tx) error {
			for stop := u.loadLimit(); len(tags) > 0 && !tx.Full() && u.loads <= stop; tags = tags[1:] {
				lost = !c.settle(tags[0], outcome, reason) || lost
			}
			c.queue.dispatch()
			return nil
		}, nil)
	}
	if done == nil {
		return
	}
	if err == nil {
		err = u.Update(func(*Tx) error { return nil }, func(err error) {
			if err == nil && lost {
				err = c.errLeaseLost()
			}
			done(err)
		})
	}
	if err != nil {
		done(err)
	}
}

// CheckLease fails unless c holds the lease, so that a Tx can be sure of all its acknowledgements before it makes any.
func (tx *ReadTx) CheckLease(c *Consumer, tag uint64) error {
	if !c.leased(tag).ok() {
		return c.errLeaseLost()
	}
	return nil
}

// Ack acknowledges a lease that CheckLease has accepted.
func (tx *Tx) Ack(c *Consumer, tag uint64) { c.settle(tag, message.Ack, "") }

func (c *Consumer) settle(tag uint64, outcome message.Outcome, reason string) bool {
	q, r := c.queue, c.leased(tag)
	c.leases.remove(tag)
	switch {
	case !r.ok():
		return false
	case outcome == message.Ack:
		q.counts.Out += int64(r.slot().messages)
		q.leave(r, "consumed", "")
	case outcome == message.Reject && !q.isDeadLetters():
		q.deadLetter(r, "rejected: "+cmp.Or(reason, "the consumer gave no reason"))
	case outcome == message.Release:
		q.giveBack(r)
	default:
		q.retry(r, cmp.Or(reason, "the consumer returned it"))
	}
	return true
}

// giveBack ends a lease and leaves the record in its place.
func (q *Queue) giveBack(r ref) {
	l := r.seg.lane
	l.leases.remove(r.seq)
	if r.slot().expired(q.unit.now) {
		q.expire(r)
	} else if r.slot().due <= q.unit.now {
		l.reconsider(r.seq)
	}
}

// retry counts a failed attempt. The record waits for its backoff or, if that was the last attempt, is dead-lettered.
func (q *Queue) retry(r ref, cause string) {
	var h message.Header
	r.header(&h)
	sl, p := r.slot(), &q.policy
	limit := p.Retries
	if h.HasRetries && q.name.Kind != Prepared {
		limit = h.Retries
	}
	if q.isDeadLetters() {
		q.giveBack(r) // it has nowhere further to go
		return
	}
	sl.attempts++
	if int(sl.attempts) > limit {
		q.deadLetter(r, fmt.Sprintf("retries exhausted: attempt %d of %d failed: %s", sl.attempts, limit+1, cause))
		return
	}
	delay := p.RetryDelay
	for n := int32(1); n < sl.attempts && 0 < delay && delay < p.MaxRetryDelay; n++ {
		delay = min(2*delay, p.MaxRetryDelay)
	}
	sl.retried, sl.due, r.seg.changed = true, q.unit.now.add(delay), true
	r.seg.touch()
	r.seg.lane.touch()
	q.giveBack(r)
}

// abandon ends a lease that the consumer did not settle.
func (c *Consumer) abandon(tag uint64, cause string) {
	if c.leases.get(tag).held {
		c.settle(tag, message.Nack, cause)
	} else {
		c.settle(tag, message.Release, "")
	}
}

func (u *Unit) endOverdueLeases() {
	if u.leaseCheck == 0 || u.leaseCheck > u.now {
		return
	}
	u.leaseCheck = 0
	stop := u.loadLimit()
	for c := range u.consumers {
		var overdue []uint64
		for tag, l := range c.leases.all() {
			if l.ends <= u.now {
				overdue = append(overdue, tag)
			} else {
				// Leases are checked in rounds, so that a steady consumer does not cause one for each message.
				u.leaseCheck = earliest(u.leaseCheck, max(l.ends, u.now.add(20*time.Millisecond)))
			}
		}
		slices.Sort(overdue)
		for _, tag := range overdue {
			if u.batchFull() || u.loads > stop {
				u.leaseCheck = u.now
				break
			}
			c.abandon(tag, "it was not acknowledged within "+c.queue.policy.AckTimeout.String())
			u.backlog[c.queue] = struct{}{}
		}
	}
}

// Close ends the remaining leases, and makes Next return fault.Closed.
func (c *Consumer) Close() {
	q, u := c.queue, c.queue.unit
	isC := func(other *Consumer) bool { return other == c }
	c.while(func() {
		c.closed = true
		c.signal()
		q.plain = slices.DeleteFunc(q.plain, isC)
		for _, t := range selectorTerms(c.selector) {
			q.selecting[t] = slices.DeleteFunc(q.selecting[t], isC)
			if len(q.selecting[t]) == 0 {
				delete(q.selecting, t)
			}
		}
		q.disown(c)
		delete(q.alerted, c)
		delete(q.probing, c)
		delete(u.consumers, c)
	})
	for left := true; left; {
		left = false
		u.UpdateIfOpen(func(tx *Tx) {
			stop := u.loadLimit()
			for tag := range c.leases.all() {
				left = tx.Full() || u.loads > stop
				if left {
					return
				}
				c.abandon(tag, "its consumer went away")
			}
			q.dispatch()
		})
	}
}
