package queue

import (
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
)

// Stats describe a queue.
type Stats struct {
	Counts
	Messages, Bytes   int64
	Consumers, Leased int
	Paused            bool
	Full              string // why it last refused a message, if it has had no room since
	Blocked           string // why the next node takes nothing
	Damaged           int64  // messages lost to damage since the unit was opened
}

// Stats returns the queue's figures.
func (tx *ReadTx) Stats(q *Queue) Stats {
	s := Stats{
		Counts: q.counts, Messages: q.held.Messages, Bytes: q.held.Bytes, Consumers: len(q.plain),
		Paused: q.paused, Full: q.full, Damaged: q.damaged,
	}
	for _, consumers := range q.selecting {
		s.Consumers += len(consumers)
	}
	for _, l := range q.lanes {
		s.Leased += l.leases.count
		if l.flow != nil && l.flow.blocked != "" && l.held.Messages > 0 {
			s.Blocked = l.flow.blocked
		}
	}
	return s
}

// OldestAge returns the greatest age among the first messages of q's lanes.
func (tx *ReadTx) OldestAge(q *Queue) (age time.Duration) {
	tx.unit.trimCache()
	for _, l := range q.lanes {
		if s := l.segmentFrom(l.head); s != nil {
			for i := range s.slots {
				if !s.slots[i].done {
					age = max(age, tx.unit.now.sub(s.slots[i].born))
					break
				}
			}
		}
	}
	return age
}

// Status describes the unit, even if it is out of service.
func (u *Unit) Status() admin.Unit {
	u.mu.Lock()
	defer u.mu.Unlock()
	s := admin.Unit{
		Name: u.opts.Name, UsedBytes: u.space.used(), QuotaBytes: u.space.quota(), FreeDiskBytes: u.space.freeDisk,
		Commits: u.commitCount, CommitSeconds: u.commitTime.Seconds(),
	}
	if u.failure != nil {
		s.Error = u.failure.Error()
	}
	return s
}
