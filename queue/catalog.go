package queue

import (
	"fmt"
	"maps"
	"slices"
)

// A catalog has a unit's queues by name and its lanes by id.
type catalog struct {
	queues map[Name]*Queue
	lanes  map[uint64]*lane
	// inCustody is the room that copies take, by destination. It counts toward the share of that one's send queue.
	inCustody map[string]int64
	lastLane  uint64 // ids are never used again
}

func newCatalog(lastLane uint64) *catalog {
	return &catalog{queues: map[Name]*Queue{}, lanes: map[uint64]*lane{}, inCustody: map[string]int64{}, lastLane: lastLane}
}

// Queue returns the queue with this name. One that has never held a message is not stored.
func (tx *ReadTx) Queue(name Name) *Queue {
	u := tx.unit
	q := u.catalog.queues[name]
	if q == nil {
		q = &Queue{unit: u, name: name, paused: pausedTable.Has(tx.Notes(false), pausedKey(name))}
		q.setPolicy(u.opts.Host.Policy(name))
		u.catalog.queues[name] = q
	}
	return q
}

// Queue is ReadTx.Queue from outside a View.
func (u *Unit) Queue(name Name) (q *Queue, err error) {
	err = u.View(func(tx *ReadTx) { q = tx.Queue(name) })
	return q, err
}

// Queues returns the queues that have been used, in no order.
func (tx *ReadTx) Queues() []*Queue { return slices.Collect(maps.Values(tx.unit.catalog.queues)) }

// RemoveQueue forgets a queue, its lanes and its pause, in memory and on disk. It reports false and does nothing while
// the queue has messages, reserved room, consumers or a channel that reads it.
//
// A later Append or Consume makes the queue afresh. Its numbers then start again, so cursors into it must not be kept.
func (tx *Tx) RemoveQueue(q *Queue) bool {
	u := tx.unit
	if q.removed {
		return true
	}
	inUse := func(l *lane) bool { return l.head < l.end || l.flow != nil && l.flow.attached }
	if q.reserved != (Load{}) || q.consumers() > 0 || slices.ContainsFunc(q.lanes, inUse) {
		return false
	}
	for _, l := range q.lanes {
		l.area().Delete(key(lanePrefix, l.id))
		delete(u.catalog.lanes, l.id)
	}
	if q.paused {
		pausedTable.Delete(tx.Notes(false), pausedKey(q.name))
	}
	q.report()
	q.notify()
	q.removed, q.lanes = true, nil
	delete(u.catalog.queues, q.name)
	return true
}

// current returns q or, if that was removed, the queue that now has its name.
func (q *Queue) current() *Queue {
	if q.removed {
		return q.unit.tx.Queue(q.name)
	}
	return q
}

func pausedKey(name Name) string { return fmt.Sprintf("%d/%s", name.Kind, name.Queue) }

// loadQueues opens the stored lanes. It also opens the paused queues that have none, so that they can be resumed.
func (u *Unit) loadQueues() error {
	u.lock()
	defer u.mu.Unlock()
	for _, key := range u.onDisk.keys(lanePrefix, "", -1) {
		if err := u.loadLane(key); err != nil {
			return fmt.Errorf("lane %d: %w", keyNumber(key, 0), err)
		}
	}
	opened := map[string]bool{}
	for name := range u.catalog.queues {
		opened[pausedKey(name)] = true
	}
	for _, kind := range []Kind{Local, Send} {
		prefix := pausedKey(Name{Kind: kind})
		for _, key := range pausedTable.Keys(u.onDisk.notes, prefix) {
			if !opened[key] {
				u.tx.Queue(Name{Kind: kind, Queue: key[len(prefix):]})
			}
		}
	}
	return u.readError()
}
