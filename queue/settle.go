package queue

import (
	"cmp"
	"fmt"
	"time"

	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/message"
)

// Settle ends leases. If some are lost, the others are settled and done gets fault.LeaseLost. done may be nil.
func (c *Consumer) Settle(tags []uint64, outcome message.Outcome, reason string, done func(error)) {
	u := c.queue.unit
	lost := false
	var err error
	for len(tags) > 0 && err == nil {
		err = u.Update(func(tx *Tx) error {
			for b := u.startRead(); len(tags) > 0 && !tx.Full() && !b.spent(); tags = tags[1:] {
				lost = !c.settle(tags[0], outcome, reason) || lost
			}
			c.queue.dispatch()
			return nil
		}, nil)
	}
	if done == nil {
		return
	}
	if err != nil {
		done(err)
		return
	}
	u.afterSync(func(err error) {
		if err == nil && lost {
			err = c.errLeaseLost()
		}
		done(err)
	})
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
		c.acknowledge(r, audit.Consumed, "")
	case outcome == message.Reject && !q.isDeadLetters():
		q.deadLetter(r, "rejected: "+cmp.Or(reason, "the consumer gave no reason"))
	case outcome == message.Release:
		q.giveBack(r)
	default:
		q.retry(r, cmp.Or(reason, "the consumer returned it"), outcome != message.Retry)
	}
	return true
}

func (c *Consumer) acknowledge(r ref, event audit.Event, detail string) {
	q := c.queue
	q.counts.Out += int64(r.slot().messages)
	if q.name.Kind != Topic { // there the broker takes a delayed publication that has come due
		q.audit(event, r, c.user, detail)
	}
	q.leave(r, "consumed", "")
}

// giveBack ends a lease and leaves the record in its place.
func (q *Queue) giveBack(r ref) {
	l := r.seg.lane
	l.leases.remove(r.seq)
	if r.slot().expired(q.unit.clock.now) {
		q.expire(r)
	} else if r.slot().due <= q.unit.clock.now {
		q.reconsider(r)
	}
}

// retry counts a failed attempt. The record waits for its backoff or, if that was the last attempt, is dead-lettered.
func (q *Queue) retry(r ref, cause string, backOff bool) {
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
	if !backOff {
		q.returnAfter(r, 0)
		return
	}
	delay := p.RetryDelay
	for n := int32(1); n < sl.attempts && 0 < delay && delay < p.MaxRetryDelay; n++ {
		delay = min(2*delay, p.MaxRetryDelay)
	}
	q.returnAfter(r, delay)
}

// returnAfter ends a lease, and stores the record's attempts and when it is due again.
func (q *Queue) returnAfter(r ref, delay time.Duration) {
	sl := r.slot()
	sl.retried, sl.due, r.seg.stateChanged = true, q.unit.clock.now.add(delay), true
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
	if !u.leases.checkDue(u.clock.now) {
		return
	}
	b := u.startRead()
	u.leases.check(u.clock.now, func(c *Consumer, tag uint64) bool {
		if u.committer.full() || b.spent() {
			return false
		}
		c.abandon(tag, "it was not acknowledged within "+c.queue.policy.AckTimeout.String())
		u.toDispatch.add(c.queue)
		return true
	})
}
