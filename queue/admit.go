package queue

import (
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
)

// A Load is the room that messages take.
type Load struct {
	Messages, Bytes int64 // against the queue's limits
	Disk, Memory    int64 // against the unit's and the node's
}

// About what a record takes beyond its own bytes, on disk and in memory.
const (
	slotOverhead      = 16
	transientOverhead = 200
)

// LoadOf returns the load of a message whose record has recordBytes. Any spooled body is taken to be in the spool.
func LoadOf(h *message.Header, recordBytes int) Load {
	load := Load{Messages: h.Count(), Bytes: h.Size}
	if h.Transient {
		load.Memory = int64(recordBytes + transientOverhead)
	} else {
		load.Disk = int64(recordBytes + slotOverhead)
	}
	return load
}

// Plus returns the sum of two loads.
func (l Load) Plus(m Load) Load {
	return Load{l.Messages + m.Messages, l.Bytes + m.Bytes, l.Disk + m.Disk, l.Memory + m.Memory}
}

func (l Load) negated() Load { return Load{-l.Messages, -l.Bytes, -l.Disk, -l.Memory} }

// hold adds to what the queue holds.
func (q *Queue) hold(load Load) {
	q.held = q.held.Plus(load)
	if q.name.Kind == Custody {
		q.unit.catalog.inCustody[q.name.Queue] += load.Disk
	}
}

// Admit reports whether q can take load now. It fails with fault.Full, or with fault.TooLarge if q never could.
func (tx *Tx) Admit(q *Queue, load Load, step Step) error {
	refusal := q.checkRoom(load, step)
	if refusal == nil {
		q.refusal = nil
		return nil
	}
	if refusal.Code == fault.Full {
		q.refusal, q.refusedAt = refusal, tx.unit.clock.now
	}
	return refusal
}

// Fits reports whether Admit would accept load, and leaves no trace of the question.
func (tx *ReadTx) Fits(q *Queue, load Load, step Step) bool { return q.checkRoom(load, step) == nil }

// checkRoom returns why q cannot take load, or nil.
func (q *Queue) checkRoom(load Load, step Step) *fault.Error {
	u, p, held := q.unit, &q.policy, q.held.Plus(q.reserved)
	maxDisk, maxMemory := u.quota.limits.MaxBytes, u.quota.limits.MaxTransientBytes
	share := q.held.Disk
	if q.policy.Custody.On {
		share += u.catalog.inCustody[q.name.Queue]
	}
	switch {
	case p.MaxMessages > 0 && load.Messages > p.MaxMessages:
		return fault.New(fault.TooLarge, "%d messages can never fit %s, which holds at most %d",
			load.Messages, q, p.MaxMessages).WithRemedy("send fewer at once or raise %s", q.setting("max_messages"))
	case p.MaxBytes > 0 && load.Bytes > p.MaxBytes:
		return fault.New(fault.TooLarge, "%s can never fit %s, which holds at most %s",
			names.FormatOver(load.Bytes, p.MaxBytes), q, names.FormatSize(p.MaxBytes)).
			WithRemedy("send less or raise %s", q.setting("max_bytes"))
	case maxDisk > 0 && load.Disk > step.of(maxDisk):
		return fault.New(fault.TooLarge, "%s can never fit unit %s at %s, whose quota is %s",
			names.FormatOver(load.Disk, maxDisk), u.opts.Name, u.opts.Node, names.FormatSize(maxDisk)).
			WithRemedy("raise its max_bytes")
	case load.Memory > step.of(maxMemory):
		return fault.New(fault.TooLarge, "the message can never fit the %s that %s keeps for transient messages",
			names.FormatSize(maxMemory), u.opts.Node).WithRemedy("raise max_transient_bytes")
	case p.MaxMessages > 0 && held.Messages+load.Messages > p.MaxMessages:
		return fault.New(fault.Full, "%s is full (%d of %d messages)", q, held.Messages, p.MaxMessages).
			WithRemedy("%s or raise %s", q.howToDrain(), q.setting("max_messages"))
	case p.MaxBytes > 0 && held.Bytes+load.Bytes > p.MaxBytes:
		return fault.New(fault.Full, "%s is full (%s of %s), with no room for another %s",
			q, names.FormatSize(held.Bytes), names.FormatSize(p.MaxBytes), names.FormatSize(load.Bytes)).
			WithRemedy("%s or raise %s", q.howToDrain(), q.setting("max_bytes"))
	case !u.quota.fitsMemory(load.Memory, q.held.Memory, step):
		return fault.New(fault.Full, "%s has its share of the %s for transient messages", q, names.FormatSize(maxMemory)).
			WithRemedy("%s or raise max_transient_bytes", q.howToDrain())
	case !u.quota.fitsDisk(load.Disk, share, step):
		size, remedy := u.quota.size(), "free disk space"
		if size > 0 && size == maxDisk {
			remedy = "raise the unit's max_bytes"
		}
		return fault.New(fault.Full, "%s has no room: unit %s is too full (%s of %s, of which this queue holds %s)",
			q, u.opts.Name, names.FormatSize(u.quota.used()), names.FormatSize(size), names.FormatSize(share)).
			WithRemedy("%s or %s", q.howToDrain(), remedy)
	}
	return nil
}

// howToDrain is the first half of the remedy for a full queue.
func (q *Queue) howToDrain() string {
	if q.name.Kind == Send {
		return "wait for the next node to take some"
	}
	return "consume some"
}

// setting says where the network file has one of q's limits.
func (q *Queue) setting(key string) string {
	if q.name.Kind == Send {
		return key + " in the send_queues of " + q.unit.opts.Node
	}
	return key
}

// A Reservation holds room for a message whose body is still on its way.
type Reservation struct {
	queue *Queue
	load  Load
}

// Reserve admits load and holds the room until it is released.
func (tx *Tx) Reserve(q *Queue, load Load, step Step) (*Reservation, error) {
	if err := tx.Admit(q, load, step); err != nil {
		return nil, err
	}
	q.reserved = q.reserved.Plus(load)
	tx.unit.quota.reserved += load.Disk
	return &Reservation{q, load}, nil
}

// Release gives the room back. It may be called twice, or with nil.
func (tx *Tx) Release(r *Reservation) {
	if r == nil {
		return
	}
	r.queue.reserved = r.queue.reserved.Plus(r.load.negated())
	tx.unit.quota.reserved -= r.load.Disk
	tx.unit.committer.open.freed = true
	r.load = Load{}
}

// Cancel is Release from outside a Tx.
func (r *Reservation) Cancel() {
	if r != nil {
		r.queue.unit.UpdateIfOpen(func(tx *Tx) { tx.Release(r) })
	}
}

// OnRoom calls wake once, after the next commit that frees space. wake must not block.
func (tx *Tx) OnRoom(wake func()) { tx.unit.quota.onRoom(wake) }
