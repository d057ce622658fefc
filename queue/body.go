package queue

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
)

// maxCheckedBytes is the largest body that is hashed before a consumer may read it. A larger one would keep the
// consumer waiting, so it is left to the check that the client and the inbox make as they read. A replica
// checks every body, since it can mend one.
const maxCheckedBytes = 64 << 20

// unreadableWait is how long a message waits after its body could not be read.
const unreadableWait = 2 * time.Second

// Open returns the spooled body of a leased message.
//
// If the body is damaged, it is kept aside, the message is reported and removed, and the error has the code
// fault.Damaged. If it only cannot be read now, the lease ends with fault.LeaseLost, and the message comes again
// shortly with no attempt counted.
func (c *Consumer) Open(tag uint64) (io.ReadSeekCloser, error) {
	u := c.queue.unit
	var h message.Header
	checked := false
	c.whileOpen(func() {
		if r := c.leased(tag); r.ok() {
			r.header(&h)
			checked = c.leases.get(tag).checked
		}
	})
	if !h.Spooled {
		return nil, c.errLeaseLost()
	}
	f, err := u.spool.Open(h.Hash, h.Size, !checked && (h.Size <= maxCheckedBytes || u.opts.Replicas != nil))
	if errors.Is(err, spool.ErrMismatch) {
		return nil, c.dropDamaged(tag, h.ID, err)
	} else if err != nil {
		return nil, c.Postpone(tag, err)
	}
	c.whileOpen(func() {
		if l := c.leases.get(tag); l != nil {
			l.checked = true
		}
	})
	return f, nil
}

func (c *Consumer) dropDamaged(tag uint64, id string, cause error) error {
	return c.endLease(tag, func(r ref) error {
		c.queue.audit(audit.Dead, r, "", "its body was damaged, and it was removed")
		r.seg.lane.finish(r)
		r.seg.lane.reportLoss(r.seq, r.seq+1, "message "+id+" in the spool: "+cause.Error())
		return fault.New(fault.Damaged, "message %q of %s is damaged and has been removed: %v", id, c.queue, cause).
			WithRemedy("check the node's disk, and have it sent again")
	})
}

// Postpone ends the lease of a message whose body could not be read, as Open does, and returns the error for that.
func (c *Consumer) Postpone(tag uint64, cause error) error {
	q := c.queue
	return c.endLease(tag, func(r ref) error {
		var h message.Header
		r.header(&h)
		q.returnAfter(r, unreadableWait)
		err := fault.New(fault.LeaseLost, "the body of message %q of %s cannot be read, so it will be delivered again: %v",
			h.ID, q, cause).WithRemedy("if this lasts, check the node's disk, or purge the message")
		if errors.Is(cause, fs.ErrNotExist) && q.missingBodyEvents.allow(q.unit.clock.now) {
			q.unit.event(event.Damage, q.name.Queue, "%v", err)
		}
		return err
	})
}

// endLease has end deal with a leased record, and returns its error.
func (c *Consumer) endLease(tag uint64, end func(ref) error) error {
	return c.queue.unit.Update(func(*Tx) error {
		r := c.leased(tag)
		if !r.ok() {
			return c.errLeaseLost() // and the body may have gone with the message
		}
		c.leases.remove(tag)
		return end(r)
	}, nil)
}

// OpenBody opens a body in the unit's spool. Whoever reads it must check its hash.
func (u *Unit) OpenBody(hash message.Hash) (*os.File, error) {
	f, err := os.Open(u.spool.Path(hash))
	if err == nil {
		return f, nil
	}
	code := fault.Internal // it may pass
	if errors.Is(err, fs.ErrNotExist) {
		code = fault.Damaged
	}
	return nil, fault.New(code, "the body of the message cannot be read from the spool: %v", err)
}

// countBody adds 1 or -1 to the number of records that refer to a body.
func (u *Unit) countBody(h *message.Header, delta int64) {
	if u.bodies.add(h, delta, u.committer.number) && !h.Transient {
		u.quota.bodies += delta * h.Size
		u.quota.wrote(max(delta, 0) * h.Size) // it may have arrived since the disk was measured
		u.committer.open.totals = true
	}
}

// refersTo tells the spool whether to keep a body.
func (u *Unit) refersTo(hash message.Hash) bool {
	u.lock()
	defer u.mu.Unlock()
	referenced := u.failure != nil || u.bodies.referenced(hash)
	return u.failIfUnreadable() || referenced
}
