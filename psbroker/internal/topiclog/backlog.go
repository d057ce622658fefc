package topiclog

import (
	"time"

	"github.com/postroad-mq/postroad/queue"
)

// A Backlog is what a durable reader has yet to take from a log.
type Backlog struct {
	Messages, Bytes int64
	spooled         int64     // how many publications have a spooled body
	oldest          time.Time // none was published before this
}

// OldestAge returns about how long ago the oldest publication was made.
func (b Backlog) OldestAge() time.Duration { return time.Since(b.oldest) }

func (b *Backlog) add(m queue.Logged) {
	if b.Messages <= 0 {
		b.oldest = time.Now().Add(-m.Age())
	}
	b.change(m, 1)
}

func (b *Backlog) change(m queue.Logged, sign int64) {
	b.Messages, b.Bytes = b.Messages+sign*m.Count(), b.Bytes+sign*m.Size()
	if m.Spooled() {
		b.spooled += sign
	}
}

// restFactor is how many times as long as a recount took must pass before expiries start another.
const restFactor = 50

// counting is the state of the backlogs' counts. They follow each publication as it comes and goes, so reading them
// costs nothing. One scan counts them all again after a restart or a change of patterns, and after publications have
// expired, which the log is not told of one by one.
type counting struct {
	invalid bool // the counts may be far off, and not just include what has expired
	running bool
	at      queue.Cursor // how far the recount has come
	began   time.Time

	removed   int64 // the log's expired and damaged messages when the last recount began
	restUntil time.Time
}

// subtract takes a publication out of a durable reader's backlog.
func (ps *positions) subtract(p *position, m queue.Logged) {
	p.backlog.change(m, -1)
	if ps.counting.running && ps.counting.at.Passed(m.Place()) {
		p.recounted.change(m, -1)
	}
}

// invalidateCount says that p's backlog has changed by an unknown amount.
func (ps *positions) invalidateCount(p *position) {
	if p.reader.durable() && p.behind.Load() {
		ps.counting.invalid, ps.counting.running = true, false
		ps.wake.Notify()
	}
}

// recountAfterExpiry starts a recount if one is due, and reports whether it did.
func (ps *positions) recountAfterExpiry(tx *queue.ReadTx) bool {
	c, stats := &ps.counting, tx.Stats(ps.queue)
	if c.running || c.removed == stats.Expired+stats.Damaged || time.Now().Before(c.restUntil) {
		return false
	}
	c.removed = stats.Expired + stats.Damaged
	ps.startRecount()
	return true
}

func (ps *positions) startRecount() {
	ps.counting.running, ps.counting.at, ps.counting.began = true, ps.earliest(), time.Now()
	for p := range ps.behind {
		p.recounted = Backlog{}
	}
}

// count goes on with any recount that is needed, and reports whether it has finished.
func (ps *positions) count(tx *queue.ReadTx) bool {
	c := &ps.counting
	if !c.running {
		if !c.invalid {
			return true
		}
		ps.startRecount()
	}
	finished := tx.Scan(ps.queue, queue.Span{At: &c.at, Until: &ps.tail, Oldest: true}, func(m queue.Logged) queue.Verdict {
		for p := range ps.needing(m) {
			if p.reader.durable() {
				p.recounted.add(m)
			}
		}
		return queue.Pass
	})
	if finished {
		for p := range ps.behind {
			p.backlog = p.recounted
		}
		c.invalid, c.running, c.restUntil = false, false, time.Now().Add(restFactor*time.Since(c.began))
	}
	return finished
}
