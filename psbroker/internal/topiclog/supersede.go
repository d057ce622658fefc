package topiclog

import (
	"time"

	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

// supersedesPerTurn bounds what `latest_only` adds to one commit.
const supersedesPerTurn = 64

// A superseder applies `latest_only`: of the publications with one topic and file name, only the newest waits for
// readers. It is the only place where a publication is superseded.
type superseder struct {
	*storage
	latest    *latest
	positions *positions
	retention *retention
}

// supersede compares the publication that the tail has just passed with the one before it, and drops the older.
func (s *superseder) supersede(tx *queue.Tx, place queue.Place) {
	m, ok := tx.At(s.queue, place)
	if !ok {
		return
	}
	var h message.Header
	m.Header(&h)
	age, wasLatest := m.Age(), s.latest.is(tx.ReadTx, m, false)
	notes, key := tx.Notes(h.Transient), s.key(h.Topic+"\x00"+h.Path)

	before, found := queue.NewestTable.Get(notes, key)
	if found {
		if other, held := tx.At(s.queue, before.Place); held && isOlder(&h, age, other) { // it was overtaken on its way
			if wasLatest {
				var newest message.Header
				other.Header(&newest)
				s.latest.set(tx, &newest, queue.Latest{Place: before.Place})
			}
			s.drop(tx, &h, queue.Newest{Place: place, ID: h.ID})
			return
		}
		s.drop(tx, &h, before)
	}
	queue.NewestTable.SetFor(notes, key, queue.Newest{Place: place, ID: h.ID}, queue.KeepMarks)
}

// drop removes a superseded publication from the log, and its copies from the readers' queues. like has the same
// topic and file name.
func (s *superseder) drop(tx *queue.Tx, like *message.Header, old queue.Newest) {
	if m, held := tx.At(s.queue, old.Place); held {
		var h message.Header
		m.Header(&h)
		tx.AuditMessage(audit.Superseded, &h, "", "", "in the topic's log")
		s.retention.withdraw(tx, m)
	}
	for p := range s.positions.matching(like.Topic) {
		if !p.reader.durable() || old.ID == "" || tx.Full() {
			continue
		}
		q := p.queue(tx.ReadTx)
		if q == nil || tx.Held(q).Messages == 0 {
			continue
		}
		tx.Browse(q, new(queue.Cursor), message.Selector{ID: old.ID}, func(m *queue.Stored) bool {
			// A copy that is on its way goes on. Otherwise a line that is slower than the publisher would deliver none.
			moving := m.Leased || m.Bound && !p.reader.held.Load()
			if !moving && m.Header.Topic == like.Topic && m.Header.Path == like.Path {
				tx.AuditMessage(audit.Superseded, &m.Header, m.Address(), "", "")
				tx.Remove(m)
			}
			return true
		})
	}
}

// isOlder reports whether a publication of some age was made before another. Since an origin's clock may have been set
// back, its times of put decide nothing alone.
func isOlder(h *message.Header, age time.Duration, other queue.Logged) bool {
	var o message.Header
	other.Header(&o)
	switch {
	case h.Origin == o.Origin && h.PutAt.Add(h.Delay).After(o.PutAt.Add(o.Delay)):
		return false
	case h.Origin == o.Origin && h.Epoch == o.Epoch:
		return h.Number < o.Number
	}
	return age > other.Age()
}
