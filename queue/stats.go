package queue

import (
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
)

// Counts are the messages that have passed since the unit was opened.
type Counts struct{ In, Out, Expired, Dead int64 }

// A tally is what has happened to a queue, and how much of that events have told.
type tally struct {
	counts, reported              Counts
	damaged                       int64
	lastDeadReason                string
	fullEvents, missingBodyEvents eventLimit
}

// An eventLimit lets an event through at most every ten minutes.
type eventLimit struct{ last instant }

func (l *eventLimit) allow(now instant) bool {
	if l.last != 0 && now.sub(l.last) <= 10*time.Minute {
		return false
	}
	l.last = now
	return true
}

// report raises one event for all that happened to the queue since the last, so that a flood makes few.
func (q *Queue) report() {
	u := q.unit
	if n := q.counts.Expired - q.reported.Expired; n > 0 {
		u.event(event.Expired, q.name.Queue, "%d expired in %s", n, q)
	}
	if n := q.counts.Dead - q.reported.Dead; n > 0 {
		u.event(event.DeadLetter, q.name.Queue, "%d from %s went to %s; the last because: %s", n, q, u.opts.DeadQueue, q.lastDeadReason)
	}
	q.reported = q.counts
	if q.refusal == nil {
		return
	}
	if q.fullEvents.allow(u.clock.now) {
		u.event(event.QueueFull, q.name.Queue, "%v", q.refusal)
	}
	// The room may have come from elsewhere, or only one large message was too much.
	if u.clock.now.sub(q.refusedAt) > 3*time.Second && q.checkRoom(Load{1, 1, 1, 0}, StepPut) == nil {
		q.refusal = nil
	}
}

// Stats describe a queue.
type Stats struct {
	Counts
	Messages, Bytes   int64
	Consumers, Leased int
	Paused            bool
	Refusal           *fault.Error  // why it last refused a message, if it has had no room since
	Full              string        // Refusal as text, or empty
	Blocked           string        // why the next node takes nothing
	Damaged           int64         // messages lost to damage since the unit was opened
	Stalled           time.Duration // how long a consumer has got nothing although messages are due; normally 0
}

// Stats returns the queue's figures.
func (tx *ReadTx) Stats(q *Queue) Stats {
	s := Stats{
		Counts: q.counts, Messages: q.held.Messages, Bytes: q.held.Bytes, Consumers: q.consumers(),
		Paused: q.paused, Refusal: q.refusal, Damaged: q.damaged, Stalled: q.progress.stalledFor(tx.unit.clock.now),
	}
	if q.refusal != nil {
		s.Full = q.refusal.Error()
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
					age = max(age, tx.unit.clock.now.sub(s.slots[i].born))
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
		Name: u.opts.Name, UsedBytes: u.quota.used(), QuotaBytes: u.quota.size(), FreeDiskBytes: u.quota.freeDisk,
		Commits: u.committer.commits, CommitSeconds: u.committer.syncTime.Seconds(),
	}
	switch {
	case u.failure != nil:
		s.Error = u.failure.Error()
	case u.closing:
		s.Error = "it is closed"
	}
	return s
}
