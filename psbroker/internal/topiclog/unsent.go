package topiclog

import (
	"context"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/queue"
)

// settleTime is the longest that Settle waits for a recount.
const settleTime = time.Second

// Settle brings the backlogs' counts up to every confirmed publication. It reads a backlog only to help a recount
// that a restart or a change of patterns has begun.
func (s *Set) Settle() {
	deadline := time.Now().Add(settleTime)
	for _, l := range s.all() {
		l.repeat(func(tx *queue.Tx) bool {
			ps := l.positions
			return l.advance(tx) && (!ps.counting.invalid || time.Now().After(deadline) || ps.count(tx.ReadTx))
		})
	}
}

// Unsent is the part of the neighbours' send queues that is still in the logs. The operator sees and changes it as if
// it were in those queues.
type Unsent struct{ set *Set }

// Unsent returns that view of the logs.
func (s *Set) Unsent() Unsent { return Unsent{s} }

// EachBacklog visits each send queue for which the logs hold more. visit runs with the queue's unit locked.
func (u Unsent) EachBacklog(visit func(*queue.Queue, Backlog)) {
	u.set.Settle()
	for _, l := range u.set.all() {
		l.Unit().ViewIfOpen(func(tx *queue.ReadTx) {
			for p := range l.positions.behind {
				if p.reader.peer != "" && p.backlog.Messages > 0 {
					visit(p.queue(tx), p.backlog)
				}
			}
		})
	}
}

// Awaiting returns the name of a send queue into which a publication of q has yet to be copied, or "". The unit must
// be locked.
func (u Unsent) Awaiting(q *queue.Queue, m queue.Logged) string {
	l := u.set.Find(ID{q.Unit().Name(), q.Name().Queue})
	if l == nil || l.store.queue != q {
		return ""
	}
	for p := range l.positions.wanting(m) {
		if p.reader.peer != "" && (!l.positions.tail.Passed(m.Place()) || p.ahead(m.Place())) {
			return u.set.trees.Load().SendQueue(l.store.id.Match, p.reader.peer).Queue
		}
	}
	return ""
}

// EachSpooled visits each publication with a spooled body, once for each send queue that has yet to get it, until
// visit returns false. visit runs with a unit locked.
func (u Unsent) EachSpooled(visit func(queue.Name, *message.Header) bool) {
	u.set.Settle()
	more := true
	for _, l := range u.set.all() {
		ps := l.positions
		var at, until queue.Cursor
		var left int64 // so that the scan ends with the last one
		l.Unit().ViewIfOpen(func(*queue.ReadTx) {
			at, until = ps.earliest(), ps.tail
			for p := range ps.behind {
				if p.reader.peer != "" {
					left += p.backlog.spooled
				}
			}
		})
		l.repeat(func(tx *queue.Tx) bool {
			return !more || left <= 0 || tx.Scan(ps.queue, queue.Span{At: &at, Until: &until}, func(m queue.Logged) queue.Verdict {
				if !m.Spooled() {
					return queue.Pass
				}
				var h message.Header
				m.Header(&h)
				for p := range ps.needing(m) {
					if p.reader.peer != "" && more {
						more, left = visit(p.queue(tx.ReadTx).Name(), &h), left-1
					}
				}
				return queue.Pass
			})
		})
	}
}

// Fill copies a window of the backlog for #MATCH@BROKER into its send queue, even if the channel is down. It reports
// whether there was a backlog, which for any other address there is not.
func (u Unsent) Fill(address string) (filled bool) {
	match, broker, _ := tree.ParseAddress(address)
	for id, l := range u.set.all() {
		if id.Match != match || broker == "" {
			continue
		}
		var found []*position
		l.atEnd(func(*queue.Tx) {
			for p := range l.positions.behind {
				if p.reader.peer == broker {
					found = append(found, p)
				}
			}
		})
		for _, p := range found {
			p.fillWindow()
			filled = true
		}
	}
	return filled
}

func (p *position) fillWindow() {
	p.log.repeat(func(tx *queue.Tx) bool {
		if !p.behind.Load() {
			return true
		}
		p.retry()
		return p.log.pump.copy(tx, p, p.log.pump.window())
	})
}

// Cancel keeps the publication with an id from the neighbours, and returns how many messages that spares them in all.
// If a reader on this node still needs it, it is copied to the send queues instead, for the caller to remove there.
func (u Unsent) Cancel(ctx context.Context, id string) (messages int64, err error) {
	u.set.Settle()
	for _, l := range u.set.all() {
		var cursor queue.Cursor
		var fill []*position
		for finished := false; !finished && err == nil; {
			err = l.Unit().UpdateWait(ctx, func(tx *queue.Tx) error {
				finished = tx.Browse(l.store.queue, &cursor, message.Selector{ID: id}, func(stored *queue.Stored) bool {
					m := stored.Logged()
					neighbours, local := l.positions.durableNeeding(m)
					if local {
						fill = append(fill, neighbours...)
					} else if len(neighbours) > 0 {
						messages += int64(len(neighbours)) * m.Count()
						l.latest.keep(tx, m)
						l.retention.withdraw(tx, m)
					}
					return true
				})
				return nil
			})
		}
		for _, p := range fill {
			p.fillWindow()
		}
	}
	return messages, err
}

// durableNeeding returns the neighbours that have yet to take m, and whether a durable reader on this node has.
func (ps *positions) durableNeeding(m queue.Logged) (neighbours []*position, local bool) {
	for p := range ps.needing(m) {
		if p.reader.peer != "" {
			neighbours = append(neighbours, p)
		} else {
			local = local || p.reader.durable()
		}
	}
	return neighbours, local
}

// Sendable reports whether a neighbour's reader has a backlog for a send queue that is not paused.
func (r *Reader) Sendable() (sendable bool) {
	for _, p := range r.allPositions() {
		p.log.Unit().ViewIfOpen(func(tx *queue.ReadTx) {
			sendable = sendable || p.backlog.Messages > 0 && !tx.Stats(p.queue(tx)).Paused
		})
	}
	return sendable
}
