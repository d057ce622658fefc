package queue

import (
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
)

// Limits on the selections that a queue keeps after their consumers have closed.
const (
	maxIdleSelections = 16
	maxIdleTime       = 10 * time.Minute
)

// A Condition chooses messages by something that is not indexed. Its zero value accepts all.
type Condition struct {
	// Accepts runs with the unit locked, must not keep the header, and must give the same answer each time. It sees a
	// message once, and again only when that is returned or comes due.
	Accepts func(*message.Header) bool
	// Text is the same only for conditions that accept the same messages. A consumer goes on where an earlier one with
	// its text left off, so a client that opens one for each message does not read the queue again each time.
	Text string
}

// A selection is the part of a queue that one consumer has chosen. It has its own reader in each lane, so it looks at
// a record that it does not want only once, however deep the queue is and whatever other consumers do.
type selection struct {
	consumer *Consumer
	selector message.Selector
	where    Condition
	terms    []term // of the selector

	idleSince instant // when its last consumer closed
	removed   bool

	readers   [laneRanks]reader
	freedKeys [laneRanks][]freedKey
	header    message.Header // for matches to decode into
}

// A freedKey is a key that was busy when the selection passed its records, from seq on.
type freedKey struct {
	key string
	seq uint64
}

func (s *selection) matches(r ref) bool {
	r.header(&s.header)
	return s.selector.Matches(&s.header) && (s.where.Accepts == nil || s.where.Accepts(&s.header))
}

// serve leases matching records, by priority, and reports whether it has looked at all that there is.
func (s *selection) serve(b budget) bool {
	for _, l := range s.consumer.queue.lanes {
		if !s.serveFreedKeys(l, b) || !s.serveRevisits(l, b) || !s.serveUnread(l, b) {
			return false
		}
	}
	return true
}

// offer leases a matching record if that is deliverable. The consumer must be ready.
func (s *selection) offer(r ref) claimResult {
	result := s.consumer.queue.claim(r, s)
	if result == claimed {
		s.consumer.lease(r)
	}
	return result
}

// serveFreedKeys follows each key only until it is busy again.
func (s *selection) serveFreedKeys(l *lane, b budget) bool {
	for freed := &s.freedKeys[l.rank()]; len(*freed) > 0; *freed = (*freed)[1:] {
		f, busy := &(*freed)[0], false
		finished := l.walk(&f.seq, s.readers[l.rank()].next, keyTerms(f.key), b, func(r ref) bool {
			if r.slot().key != f.key || !s.matches(r) {
				return true
			}
			if !s.consumer.ready() {
				return false
			}
			busy = s.offer(r) == keyBusy
			return !busy
		})
		if !finished && !busy {
			return false
		}
	}
	return true
}

func (s *selection) serveRevisits(l *lane, b budget) bool {
	reader := &s.readers[l.rank()]
	reader.findRevisit(l, reader.next, b, func(r ref) bool {
		if !s.consumer.ready() {
			return true
		}
		s.offer(r)
		return false
	})
	return len(reader.revisits) == 0
}

func (s *selection) serveUnread(l *lane, b budget) bool {
	return l.walk(&s.readers[l.rank()].next, l.visible, s.terms, b, func(r ref) bool {
		if !s.matches(r) {
			return true
		}
		if !s.consumer.ready() {
			return false
		}
		s.offer(r)
		return true
	})
}

// selections are those of one queue. Its zero value is empty.
type selections struct {
	all       set[*selection]
	byTerm    map[term][]*selection
	unindexed []*selection    // those without terms
	alerted   set[*selection] // those that may find something
	idle      []*selection    // those whose consumers have closed, oldest first
}

// open returns the selection for the consumer of s: an idle one with the same condition, or else s.
func (ss *selections) open(s *selection) *selection {
	for i, idle := range slices.Backward(ss.idle) {
		if idle.where.Text == s.where.Text && idle.selector == s.selector {
			ss.idle = slices.Delete(ss.idle, i, i+1)
			idle.consumer = s.consumer
			ss.alerted.add(idle)
			return idle
		}
	}
	ss.add(s)
	return s
}

// close keeps s up to date for a later consumer, unless an index would serve that as quickly.
func (ss *selections) close(s *selection, now instant) {
	if len(s.terms) > 0 {
		ss.remove(s)
		return
	}
	s.idleSince, ss.idle = now, append(ss.idle, s)
	ss.trimIdle(now)
}

func (ss *selections) trimIdle(now instant) {
	for len(ss.idle) > maxIdleSelections || len(ss.idle) > 0 && now.sub(ss.idle[0].idleSince) > maxIdleTime {
		ss.remove(ss.idle[0])
		ss.idle = slices.Delete(ss.idle, 0, 1)
	}
}

func (ss *selections) add(s *selection) {
	if ss.all == nil {
		*ss = selections{all: set[*selection]{}, byTerm: map[term][]*selection{}, alerted: set[*selection]{}}
	}
	ss.all.add(s)
	ss.alerted.add(s)
	for _, t := range s.terms {
		ss.byTerm[t] = append(ss.byTerm[t], s)
	}
	if len(s.terms) == 0 {
		ss.unindexed = append(ss.unindexed, s)
	}
}

func (ss *selections) remove(s *selection) {
	same := func(other *selection) bool { return other == s }
	s.removed = true
	delete(ss.all, s)
	delete(ss.alerted, s)
	for _, t := range s.terms {
		ss.byTerm[t] = slices.DeleteFunc(ss.byTerm[t], same)
		if len(ss.byTerm[t]) == 0 {
			delete(ss.byTerm, t)
		}
	}
	ss.unindexed = slices.DeleteFunc(ss.unindexed, same)
}

func (ss *selections) serve(b budget) {
	for s := range ss.alerted {
		if s.consumer.ready() && s.serve(b) {
			delete(ss.alerted, s)
		}
	}
}

// each visits the selections that may want a record with one of these terms.
func (ss *selections) each(terms []term, visit func(*selection)) {
	for _, s := range ss.unindexed {
		visit(s)
	}
	if len(ss.byTerm) == 0 {
		return
	}
	for _, t := range terms {
		for _, s := range ss.byTerm[t] {
			visit(s)
		}
	}
}

// arrived tells of new records with these terms.
func (ss *selections) arrived(terms []term) { ss.each(terms, ss.alerted.add) }

// reconsider has the selections that have passed a matching record look at it again.
func (ss *selections) reconsider(r ref) {
	if len(ss.all) == 0 {
		return
	}
	var h message.Header
	r.header(&h)
	ss.each(appendTerms(nil, &h), func(s *selection) {
		reader := &s.readers[r.seg.lane.rank()]
		if r.seq >= reader.next || !s.matches(r) {
			return
		}
		if len(reader.revisits) < maxRevisits {
			reader.revisit(r.seq)
		} else {
			reader.rewind(r.seq)
		}
		ss.alerted.add(s)
	})
}

func (ss *selections) keyFreed(s *selection, key string, from address) {
	if !s.removed {
		freed := &s.freedKeys[from.lane.rank()]
		*freed = append(*freed, freedKey{key, from.seq})
		ss.alerted.add(s)
	}
}

// rewind has every selection look again at a lane from seq on.
func (ss *selections) rewind(l *lane, seq uint64) {
	for s := range ss.all {
		s.readers[l.rank()].rewind(seq)
		ss.alerted.add(s)
	}
}
