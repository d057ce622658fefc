package queue

import "github.com/postroad-mq/postroad/internal/store"

// timersPerTurn bounds how many timers one turn fires.
const timersPerTurn = 256

// A timer says that a segment has a delay, a retry or a lifetime that ends.
type timer struct {
	due        instant
	lane, last uint64 // the segment's lane, and its last number
}

func (t timer) key() string { return key(timerPrefix, uint64(t.due), t.lane, t.last) }

// timers is a stored index of timers, by time.
type timers struct {
	table store.Table
	next  instant // none is earlier; zero if there are none
}

// newTimers takes it that the table may hold timers that are due.
func newTimers(table store.Table) *timers { return &timers{table: table, next: 1} }

func (ts *timers) add(t timer) {
	ts.table.Set(t.key(), nil)
	ts.next = earliest(ts.next, t.due)
}

func (ts *timers) remove(t timer) { ts.table.Delete(t.key()) }

func (ts *timers) anyDue(now instant) bool { return ts.next != 0 && ts.next <= now }

// fire offers take the timers that are due, and removes each, until take returns false. It sees only committed ones.
func (ts *timers) fire(now instant, take func(timer) bool) {
	var found []timer
	// Starting at next avoids a walk over the tombstones of timers that have fired.
	ts.table.Scan(timerPrefix, key(timerPrefix, uint64(ts.next)), func(key string) bool {
		t := timer{instant(keyNumber(key, 0)), keyNumber(key, 1), keyNumber(key, 2)}
		found = append(found, t)
		return len(found) <= timersPerTurn && t.due <= now
	})
	ts.next = 0
	for n, t := range found {
		if t.due > now || n == timersPerTurn || !take(t) {
			ts.next = t.due
			return
		}
		ts.remove(t)
	}
}
