package queue

import (
	"time"

	"github.com/postroad-mq/postroad/internal/message"
)

// visitsPerScan bounds how long a scan of cached segments holds the lock.
const visitsPerScan = 4096

// A publication is what the readers of a Topic queue choose by. It is kept beside the slot, so that a header is
// decoded once however many readers there are.
type publication struct {
	topic         string
	epoch, number uint64
}

func (q *Queue) publicationOf(h *message.Header) *publication {
	if q.name.Kind != Topic {
		return nil
	}
	return &publication{h.Topic, h.Epoch, h.Number}
}

// Logged is a publication in a Topic queue. It is valid for as long as the unit stays locked, and no other scan begins.
type Logged struct{ ref ref }

// Logged returns a message of a Topic queue as its readers see it.
func (m *Stored) Logged() Logged { return Logged{m.ref} }

// Place returns where the publication lies.
func (m Logged) Place() Place { return Place{uint8(m.ref.seg.lane.rank()), m.ref.seq} }

// Topic returns the publication's topic.
func (m Logged) Topic() string { return m.ref.slot().publication.topic }

// Number returns the epoch and the number that the publication got at its origin.
func (m Logged) Number() (epoch, number uint64) {
	p := m.ref.slot().publication
	return p.epoch, p.number
}

// Size returns the size of the body.
func (m Logged) Size() int64 { return m.ref.slot().size }

// Count returns how many messages the publication stands for.
func (m Logged) Count() int64 { return int64(m.ref.slot().messages) }

// Spooled reports whether the body is in the spool.
func (m Logged) Spooled() bool { return m.ref.slot().spooled }

// Age returns the time since the put or, for a delayed publication, since it was due.
func (m Logged) Age() time.Duration {
	sl := m.ref.slot()
	return m.ref.seg.lane.unit().clock.now.sub(max(sl.born, sl.due))
}

// Entry returns the publication. Its record must not be changed, and stays valid.
func (m Logged) Entry() message.Entry { return m.ref.entry() }

// Header decodes the header into h.
func (m Logged) Header(h *message.Header) { m.ref.header(h) }

// Drop removes a publication from its queue.
func (tx *Tx) Drop(m Logged) { m.ref.seg.lane.finish(m.ref) }

// At returns the publication at p, if q still holds it and it has not expired.
func (tx *ReadTx) At(q *Queue, p Place) (Logged, bool) {
	tx.unit.trimCache()
	for _, l := range q.lanes {
		if l.rank() == int(p.rank) {
			r := l.at(p.seq)
			return Logged{r}, r.ok() && !r.slot().expired(tx.unit.clock.now)
		}
	}
	return Logged{}, false
}

// A Verdict is what a visitor says about a publication.
type Verdict uint8

const (
	Pass     Verdict = iota // move the cursor past it
	SkipLane                // leave the cursor before it, and go on with the other lanes
	Stop                    // leave the cursor before it, and end the scan
)

// A Span is the part of a Topic queue that a scan visits.
type Span struct {
	At, Until *Cursor // a nil Until is the last visible publication
	Skip      Lanes
	Oldest    bool // take the lanes by age alone, not by priority first
}

// Scan visits the unexpired publications of a span, and moves span.At. It stops early rather than hold the lock for
// long, and reports whether it came to the end of every lane that was not skipped.
func (tx *ReadTx) Scan(q *Queue, span Span, visit func(Logged) Verdict) bool {
	u := tx.unit
	for b, visits := u.startRead(), 0; !b.spent() && visits < visitsPerScan; {
		s := q.nextSegment(&span)
		if s == nil {
			return true
		}
		at := &span.At.at[s.lane.rank()]
	segment:
		for end := min(s.end(), span.end(s.lane)); *at < end; *at++ {
			visits++
			r := ref{s, *at}
			if sl := r.slot(); sl.done || sl.expired(u.clock.now) {
				continue
			}
			switch visit(Logged{r}) {
			case SkipLane:
				span.Skip |= 1 << s.lane.rank()
				break segment
			case Stop:
				return false
			}
		}
	}
	return false
}

func (span *Span) end(l *lane) uint64 {
	if span.Until == nil {
		return l.visible
	}
	return min(l.visible, span.Until.at[l.rank()])
}

// nextSegment moves the span's cursor over gaps, and returns the segment to go on with.
func (q *Queue) nextSegment(span *Span) (best *segment) {
	var oldest instant
	for _, l := range q.lanes {
		if best != nil && !span.Oldest && l.priority < best.lane.priority {
			break
		}
		at, end := &span.At.at[l.rank()], span.end(l)
		if *at >= end || span.Skip&(1<<l.rank()) != 0 {
			continue
		}
		s := l.segmentFrom(*at)
		if s == nil || s.first >= end {
			*at = end
			continue
		}
		*at = max(*at, s.first)
		if born := s.slots[*at-s.first].born; best == nil || born < oldest {
			best, oldest = s, born
		}
	}
	return best
}

// SkipRemoved moves span.At up to the oldest record that each lane holds, within the span, and returns how far.
func (tx *ReadTx) SkipRemoved(q *Queue, span Span) (records int64) {
	for _, l := range q.lanes {
		if at, head := &span.At.at[l.rank()], min(l.head, span.end(l)); *at < head && span.Skip&(1<<l.rank()) == 0 {
			records, *at = records+int64(head-*at), head
		}
	}
	return records
}

// Held returns what q holds.
func (tx *ReadTx) Held(q *Queue) Load { return q.held }

// HeldInLane returns what q holds in the lane that a message with this header would join.
func (tx *ReadTx) HeldInLane(q *Queue, h *message.Header) Load {
	if l := q.findLane(h.Priority, h.Transient); l != nil {
		return l.held
	}
	return Load{}
}
