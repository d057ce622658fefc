package queue

import (
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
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

// Lanes is a set of a queue's lanes.
type Lanes uint32

// TransientLanes are the lanes that are kept in memory.
const TransientLanes Lanes = 0xAAAAAAAA

// A Place is where a record lies in its queue.
type Place struct {
	rank uint8
	seq  uint64
}

// Lane returns the set that holds only the place's lane.
func (p Place) Lane() Lanes { return 1 << p.rank }

// Number returns the record's number in its lane.
func (p Place) Number() uint64 { return p.seq }

// Append appends the place's encoding to b.
func (p Place) Append(b []byte) []byte { return binenc.AppendUint(append(b, p.rank), p.seq) }

// ReadPlace reads what Append wrote.
func ReadPlace(in *binenc.Reader) Place { return Place{uint8(in.Max(laneRanks - 1)), in.Uint()} }

// NextPlace returns where Append would put a message with this header.
func (tx *Tx) NextPlace(q *Queue, h *message.Header) Place {
	l := q.lane(h.Priority, h.Transient)
	return Place{uint8(l.rank()), l.end}
}

// Passed reports whether the cursor lies after p.
func (c *Cursor) Passed(p Place) bool { return c.at[p.rank] > p.seq }

// Pass moves the cursor to just after p.
func (c *Cursor) Pass(p Place) { c.at[p.rank] = p.seq + 1 }

// Reached reports whether the cursor is at or after other in every lane.
func (c *Cursor) Reached(other *Cursor) bool {
	for rank, at := range other.at {
		if c.at[rank] < at {
			return false
		}
	}
	return true
}

// Distance returns how many numbers lie between the cursor and a later one.
func (c *Cursor) Distance(to *Cursor) (n int) {
	for rank, at := range c.at {
		n += int(max(to.at[rank], at) - at)
	}
	return n
}

// AppendAll is Append with the transient lanes too, for a cursor that is not stored.
func (c *Cursor) AppendAll(b []byte) []byte {
	for _, at := range c.at {
		b = binenc.AppendUint(b, at)
	}
	return b
}

// ReadAllOfCursor reads what AppendAll wrote.
func ReadAllOfCursor(in *binenc.Reader) (c Cursor) {
	for rank := range c.at {
		c.at[rank] = in.Uint()
	}
	return c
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
	return m.ref.seg.lane.unit().now.sub(max(sl.born, sl.due))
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
			return Logged{r}, r.ok() && !r.slot().expired(tx.unit.now)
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
	for stop, visits := u.loadLimit(), 0; u.loads <= stop && visits < visitsPerScan; {
		s := q.nextSegment(&span)
		if s == nil {
			return true
		}
		at := &span.At.at[s.lane.rank()]
	segment:
		for end := min(s.end(), span.end(s.lane)); *at < end; *at++ {
			visits++
			r := ref{s, *at}
			if sl := r.slot(); sl.done || sl.expired(u.now) {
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
	for _, l := range q.lanes {
		if l.priority == h.Priority && l.transient == h.Transient {
			return l.held
		}
	}
	return Load{}
}

// OnRoom calls wake once, after the next commit that frees space. wake must not block.
func (tx *Tx) OnRoom(wake func()) { tx.unit.waiters = append(tx.unit.waiters, wake) }

// SetPolicy gives q the policy that the host would now answer with, without asking for that of every queue.
func (tx *Tx) SetPolicy(q *Queue, p Policy) { q.setPolicy(p) }
