package queue

import (
	"slices"
	"time"
)

// leaseRound is the least time between two checks, so that a steady consumer does not cause one for each message.
const leaseRound = 20 * time.Millisecond

// A lease lends one record to a consumer. The consumer has it by its tag, and the lane by the record's number.
type lease struct {
	lane    *lane
	seq     uint64
	key     string
	ends    instant
	held    bool // the application has the message, so the end of the lease counts an attempt
	checked bool // its spooled body has matched its hash
}

// leases watches the leases of a unit's consumers for their end.
type leases struct {
	consumers set[*Consumer]
	nextCheck instant // zero if none is needed
}

func newLeases() *leases { return &leases{consumers: set[*Consumer]{}} }

func (ls *leases) watch(c *Consumer)  { ls.consumers.add(c) }
func (ls *leases) forget(c *Consumer) { delete(ls.consumers, c) }

func (ls *leases) setEnd(l *lease, ends instant) {
	l.ends = ends
	ls.nextCheck = earliest(ls.nextCheck, ends)
}

func (ls *leases) checkDue(now instant) bool { return ls.nextCheck != 0 && ls.nextCheck <= now }

// check offers end each consumer's overdue leases, oldest first. If end returns false, another check is due at once.
func (ls *leases) check(now instant, end func(c *Consumer, tag uint64) bool) {
	ls.nextCheck = 0
	for c := range ls.consumers {
		if c.keeps {
			continue
		}
		var overdue []uint64
		for tag, l := range c.leases.all() {
			if l.ends <= now {
				overdue = append(overdue, tag)
			} else {
				ls.nextCheck = earliest(ls.nextCheck, max(l.ends, now.add(leaseRound)))
			}
		}
		slices.Sort(overdue)
		for _, tag := range overdue {
			if !end(c, tag) {
				ls.nextCheck = now
				return
			}
		}
	}
}
