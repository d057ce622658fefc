package queue

import (
	"math"
	"sync/atomic"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/store"
)

// Limits bound a unit.
type Limits struct {
	MaxBytes          int64 // 0: the disk
	MinFreeDisk       int64
	MaxTransientBytes int64 // for the whole node
}

// Memory counts the bytes of transient messages in a node.
type Memory struct{ used atomic.Int64 }

// A Step is the percentage of the quota at which a kind of message is refused. New messages stop first, so those
// already in the network can still move, and two full relays cannot wait for each other.
type Step int64

const (
	StepPut      Step = 80
	StepTransit  Step = 90
	StepDelivery Step = 100
)

// space is what a unit holds, and what it may.
type space struct {
	limits   Limits
	records  int64 // bytes of persistent records
	bodies   int64 // bytes of the spool; a body counts once however many records share it
	reserved int64 // promised to bodies on their way
	freeDisk int64 // as last measured, less what has been written since
	unseen   int64 // bytes written since then
	low      bool
}

// measureBytes is how much a unit writes before it measures the disk again, which other units may be filling too.
const measureBytes = 256 << 10

func (s *space) wrote(bytes int64) { s.freeDisk, s.unseen = s.freeDisk-bytes, s.unseen+bytes }

func (s *space) minFree() int64 { return max(s.limits.MinFreeDisk, store.MinFree) }

func (s *space) used() int64 { return s.records + s.bodies }

func (s *space) quota() int64 {
	quota := max(s.used()+s.freeDisk-s.minFree(), 0)
	if s.limits.MaxBytes > 0 {
		return min(quota, s.limits.MaxBytes)
	}
	return quota
}

func (u *Unit) measureDisk() {
	s := &u.space
	if free, err := u.disk.Free(); err == nil { // a disk that cannot answer will fail a commit
		free = max(free-int64(u.open.bytes), 0)
		u.open.freed = u.open.freed || free > s.freeDisk
		s.freeDisk, s.unseen = free, 0
	}
	was := s.low
	s.low = s.freeDisk < s.minFree()+s.minFree()/4
	if s.low && !was {
		u.event(event.DiskLow, "", "unit %s has %s of disk left and stops at %s; free some space",
			u.opts.Name, names.FormatSize(s.freeDisk), names.FormatSize(s.minFree()))
	}
}

// A Load is the room that messages take.
type Load struct {
	Messages, Bytes int64 // against the queue's limits
	Disk, Memory    int64 // against the unit's and the node's
}

// slotOverhead is about what a record takes beyond its own bytes.
const slotOverhead = 16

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

// Admit reports whether q can take load now. It fails with fault.Full, or with fault.TooLarge if q never could.
func (tx *Tx) Admit(q *Queue, load Load, step Step) error {
	err := q.admit(load, step)
	if err == nil {
		q.full = ""
	} else if fault.CodeOf(err) == fault.Full {
		q.full, q.refusedAt = err.Error(), tx.unit.now
	}
	return err
}

// Fits reports whether Admit would accept load, and leaves no trace of the question.
func (tx *ReadTx) Fits(q *Queue, load Load, step Step) bool { return q.admit(load, step) == nil }

func (q *Queue) admit(load Load, step Step) error {
	u, p, held := q.unit, &q.policy, q.held.Plus(q.reserved)
	quota, maxMemory := u.space.quota(), u.space.limits.MaxTransientBytes
	switch {
	case p.MaxMessages > 0 && load.Messages > p.MaxMessages:
		return fault.New(fault.TooLarge, "%d messages can never fit %s, which holds at most %d",
			load.Messages, q, p.MaxMessages).WithRemedy("send fewer at once or raise max_messages")
	case p.MaxBytes > 0 && load.Bytes > p.MaxBytes:
		return fault.New(fault.TooLarge, "%s can never fit %s, which holds at most %s",
			names.FormatSize(load.Bytes), q, names.FormatSize(p.MaxBytes)).
			WithRemedy("send less or raise max_bytes")
	case u.space.limits.MaxBytes > 0 && load.Disk > step.of(u.space.limits.MaxBytes):
		return fault.New(fault.TooLarge, "%s can never fit unit %s at %s, whose quota is %s",
			names.FormatSize(load.Disk), u.opts.Name, u.opts.Node, names.FormatSize(u.space.limits.MaxBytes)).
			WithRemedy("raise its max_bytes")
	case load.Memory > step.of(maxMemory):
		return fault.New(fault.TooLarge, "the message can never fit the %s that %s keeps for transient messages",
			names.FormatSize(maxMemory), u.opts.Node).WithRemedy("raise max_transient_bytes")
	case p.MaxMessages > 0 && held.Messages+load.Messages > p.MaxMessages:
		return fault.New(fault.Full, "%s is full (%d of %d messages)", q, held.Messages, p.MaxMessages).
			WithRemedy("consume some or raise max_messages")
	case p.MaxBytes > 0 && held.Bytes+load.Bytes > p.MaxBytes:
		return fault.New(fault.Full, "%s is full (%s of %s)",
			q, names.FormatSize(held.Bytes), names.FormatSize(p.MaxBytes)).
			WithRemedy("consume some or raise max_bytes")
	case !fits(load.Memory, q.held.Memory, step.of(maxMemory)-u.opts.Memory.used.Load()):
		return fault.New(fault.Full, "%s has its share of the %s for transient messages", q, names.FormatSize(maxMemory)).
			WithRemedy("consume some or raise max_transient_bytes")
	case !fits(load.Disk, q.held.Disk, step.of(quota)-u.space.used()-u.space.reserved):
		remedy := "consume some or free disk space"
		if quota > 0 && quota == u.space.limits.MaxBytes {
			remedy = "consume some or raise the unit's max_bytes"
		}
		return fault.New(fault.Full, "%s has no room: unit %s is too full (%s of %s, of which this queue holds %s)",
			q, u.opts.Name, names.FormatSize(u.space.used()), names.FormatSize(quota), names.FormatSize(q.held.Disk)).
			WithRemedy("%s", remedy)
	}
	return nil
}

func (s Step) of(quota int64) int64 {
	if quota > math.MaxInt64/100 {
		return quota
	}
	return quota * int64(s) / 100
}

// fits lets a destination grow only while it holds less than what is free, so that no one of them can fill the unit.
func fits(size, held, free int64) bool { return size == 0 || size <= free && held < free }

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
	tx.unit.space.reserved += load.Disk
	return &Reservation{q, load}, nil
}

// Release gives the room back. It may be called twice, or with nil.
func (tx *Tx) Release(r *Reservation) {
	if r == nil {
		return
	}
	r.queue.reserved = r.queue.reserved.Plus(r.load.negated())
	tx.unit.space.reserved -= r.load.Disk
	tx.unit.open.freed = true
	r.load = Load{}
}

// Cancel is Release from outside a Tx.
func (r *Reservation) Cancel() {
	if r != nil {
		r.queue.unit.UpdateIfOpen(func(tx *Tx) { tx.Release(r) })
	}
}
