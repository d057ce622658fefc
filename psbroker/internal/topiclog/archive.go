package topiclog

import (
	"time"

	"github.com/postroad-mq/postroad/queue"
)

// clockSlack covers the difference between a publication's time of put and the start of its age.
const clockSlack = 20 * time.Millisecond

// A Holding describes a log that is not empty to other brokers.
type Holding struct {
	ID
	Since     int64 `json:"since"`               // it lacks what its node published before this, in Unix milliseconds by that node's clock
	Transient bool  `json:"transient,omitempty"` // it holds some transient ones
}

// Holdings describes the logs that have history to give.
func (s *Set) Holdings() (holdings []Holding) {
	for id, l := range s.all() {
		l.Unit().ViewIfOpen(func(tx *queue.ReadTx) {
			if held := tx.Held(l.store.queue).Plus(tx.Held(l.store.kept)); held.Messages > 0 {
				since := time.Now().Add(-tx.OldestAge(l.store.queue) - clockSlack)
				holdings = append(holdings, Holding{id, since.UnixMilli(), held.Memory > 0})
			}
		})
	}
	return holdings
}

// An Archive is a log as those who ask for its history read it. Its methods need the log's unit locked.
type Archive struct{ latest *latest }

// Archive returns that view of the log.
func (l *Log) Archive() Archive { return Archive{l.latest} }

// Queue returns the log's own queue or, with kept, that of the latest publications that retention has come to.
func (a Archive) Queue(kept bool) *queue.Queue {
	if kept {
		return a.latest.kept
	}
	return a.latest.queue
}

// StillLatest reports whether a kept publication is its topic's latest.
func (a Archive) StillLatest(tx *queue.ReadTx, m queue.Logged) bool { return a.latest.is(tx, m, true) }

// WalkLatest visits the latest publications before end of the next few topics after *after that match the patterns,
// and moves *after past each for which visit returns true. It reports whether no topic was left.
func (a Archive) WalkLatest(tx *queue.ReadTx, patterns []string, after *string, end *queue.Cursor, visit func(queue.Logged) bool) bool {
	return a.latest.walk(tx, patterns, after, end, visit)
}
