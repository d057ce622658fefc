package queue

import (
	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/message"
)

// A Cursor is a place in each lane of a queue. The zero Cursor is the start.
type Cursor struct{ at [laneRanks]uint64 }

// Append appends the cursor's place in the persistent lanes. Transient ones start afresh with the unit.
func (c *Cursor) Append(b []byte) []byte {
	for rank := 0; rank < laneRanks; rank += 2 {
		b = binenc.AppendUint(b, c.at[rank])
	}
	return b
}

// ReadCursor reads what Append wrote.
func ReadCursor(in *binenc.Reader) (c Cursor) {
	for rank := 0; rank < laneRanks; rank += 2 {
		c.at[rank] = in.Uint()
	}
	return c
}

// End returns the cursor after everything that has been appended to q.
func (tx *ReadTx) End(q *Queue) (c Cursor) {
	for _, l := range q.lanes {
		c.at[l.rank()] = l.end
	}
	return c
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
	l := q.current().lane(h.Priority, h.Transient)
	return Place{uint8(l.rank()), l.end}
}

// Passed reports whether the cursor lies after p.
func (c *Cursor) Passed(p Place) bool { return c.at[p.rank] > p.seq }

// Pass moves the cursor to just after p.
func (c *Cursor) Pass(p Place) { c.at[p.rank] = p.seq + 1 }

// MoveTo moves the cursor to just before p.
func (c *Cursor) MoveTo(p Place) { c.at[p.rank] = p.seq }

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

// Lower moves the cursor back to other in each lane in which that is earlier.
func (c *Cursor) Lower(other *Cursor) {
	for rank, at := range other.at {
		c.at[rank] = min(c.at[rank], at)
	}
}
