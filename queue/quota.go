package queue

import (
	"math"
	"sync/atomic"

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

func (s Step) of(bytes int64) int64 {
	if bytes > math.MaxInt64/100 {
		return bytes
	}
	return bytes * int64(s) / 100
}

// measureBytes is how much a unit writes before it measures the disk again, which other units may be filling too.
const measureBytes = 256 << 10

// A quota counts the bytes that a unit holds, and says whether more fit.
type quota struct {
	limits Limits
	memory *Memory

	transient int64 // this unit's part of memory
	records   int64 // of persistent records
	bodies    int64 // of the spool; a body counts once however many records share it
	reserved  int64 // promised to bodies on their way

	freeDisk   int64 // as last measured, less what has been written since
	unmeasured int64 // written since then
	low        bool

	waiters []func() // to be called after the next commit that frees space
}

func (q *quota) used() int64    { return q.records + q.bodies }
func (q *quota) minFree() int64 { return max(q.limits.MinFreeDisk, store.MinFree) }

// size returns how many bytes the unit may hold on disk.
func (q *quota) size() int64 {
	size := max(q.used()+q.freeDisk-q.minFree(), 0)
	if q.limits.MaxBytes > 0 {
		return min(size, q.limits.MaxBytes)
	}
	return size
}

// fitsDisk reports whether a queue that holds some bytes may take more.
func (q *quota) fitsDisk(more, held int64, step Step) bool {
	return fitsShare(more, held, step.of(q.size())-q.used()-q.reserved)
}

// fitsMemory is fitsDisk for transient messages.
func (q *quota) fitsMemory(more, held int64, step Step) bool {
	return fitsShare(more, held, step.of(q.limits.MaxTransientBytes)-q.memory.used.Load())
}

// fitsShare lets a queue grow only while it holds less than what is free, so that no one queue can fill the unit.
func fitsShare(more, held, free int64) bool { return more == 0 || more <= free && held < free }

// add counts records on disk and in memory. Either may be negative.
func (q *quota) add(records, transient int64) {
	q.records += records
	if transient != 0 {
		q.transient += transient
		q.memory.used.Add(transient)
	}
}

// wrote lowers the estimate of the free disk.
func (q *quota) wrote(bytes int64) {
	q.freeDisk -= bytes
	q.unmeasured += bytes
}

func (q *quota) needsMeasuring() bool { return q.unmeasured >= measureBytes }

// measured replaces the estimate of the free disk.
func (q *quota) measured(free int64) (grew, becameLow bool) {
	low := free < q.minFree()+q.minFree()/4
	grew, becameLow = free > q.freeDisk, low && !q.low
	q.freeDisk, q.unmeasured, q.low = free, 0, low
	return grew, becameLow
}

func (q *quota) onRoom(wake func()) { q.waiters = append(q.waiters, wake) }

func (q *quota) takeWaiters() []func() {
	waiters := q.waiters
	q.waiters = nil
	return waiters
}

// close gives the unit's part of the memory back to the node.
func (q *quota) close() { q.add(0, -q.transient) }
