package queue

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
)

// maxCheckedBytes is the largest body that is hashed before a consumer may read it. A larger one would keep the
// consumer waiting, so it is left to the check that the client and the inbox make as they read.
const maxCheckedBytes = 64 << 20

// Open returns the spooled body of a leased message. If the body is damaged, the message is reported and removed,
// and the error has the code fault.Damaged.
func (c *Consumer) Open(tag uint64) (io.ReadSeekCloser, error) {
	u := c.queue.unit
	var h message.Header
	checked := false
	c.while(func() {
		if r := c.leased(tag); r.ok() {
			r.header(&h)
			checked = c.leases.get(tag).checked
		}
	})
	if !h.Spooled {
		return nil, c.errLeaseLost()
	}
	f, err := u.spool.Open(h.Hash, h.Size, !checked && h.Size <= maxCheckedBytes)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, spool.ErrMismatch) {
		return nil, c.dropDamaged(tag, h.ID, err)
	} else if err != nil {
		return nil, err
	}
	c.while(func() {
		if l := c.leases.get(tag); l != nil {
			l.checked = true
		}
	})
	return f, nil
}

func (c *Consumer) dropDamaged(tag uint64, id string, cause error) error {
	return c.queue.unit.Update(func(*Tx) error {
		r := c.leased(tag)
		if !r.ok() {
			return c.errLeaseLost() // and the body went with the message
		}
		r.seg.lane.finish(r)
		r.seg.lane.reportDamage(r.seq, r.seq+1, "message "+id+" in the spool: "+cause.Error())
		return fault.New(fault.Damaged, "message %q of %s is damaged and has been removed: %v", id, c.queue, cause).
			WithRemedy("check the node's disk, and have it sent again")
	}, nil)
}

// OpenBody opens a body in the unit's spool. Whoever reads it must check its hash.
func (u *Unit) OpenBody(hash message.Hash) (*os.File, error) {
	f, err := os.Open(u.spool.Path(hash))
	if err != nil {
		return nil, fault.New(fault.Damaged, "the body of the message cannot be read from the spool: %v", err)
	}
	return f, nil
}

// countBody adds delta to the number of records that refer to a body.
func (u *Unit) countBody(h *message.Header, delta int64) {
	a, key := u.area(h.Transient), bodyPrefix+string(h.Hash[:])
	value, err := a.Get(key)
	if err != nil {
		return // an unreadable count keeps its body for good, which is the safe side
	}
	in := binenc.NewReader(value)
	before := in.Int()
	if after := before + delta; after > 0 {
		a.Set(key, binenc.AppendInt(nil, after))
	} else {
		a.Delete(key)
	}
	if (before == 0 || before+delta == 0) && !h.Transient {
		u.space.bodies += delta * h.Size
		u.space.wrote(max(delta, 0) * h.Size) // it may have arrived since the disk was measured
		u.open.totals = true
	}
	u.changing[h.Hash] = u.commits
}

// refersTo reports whether a record refers to the body, or would again after a crash.
func (u *Unit) refersTo(hash message.Hash) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if _, ok := u.changing[hash]; ok || u.failure != nil {
		return true
	}
	for i := range u.areas {
		if value, err := u.areas[i].Get(bodyPrefix + string(hash[:])); value != nil || err != nil {
			return true
		}
	}
	return false
}
