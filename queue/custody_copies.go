package queue

import (
	"sort"
	"strconv"
	"time"

	"github.com/postroad-mq/postroad/internal/custody"
	"github.com/postroad-mq/postroad/internal/message"
)

// Copies are what an origin keeps of one stream: a queue of kind Custody, in the order of the numbers.
// The value is valid only inside the Tx that it came from.
type Copies struct {
	Stream
	id uint64
}

func streamKey(id uint64) string { return strconv.FormatUint(id, 16) }

func copiesName(to string, id uint64) Name { return Name{Kind: Custody, Queue: to, Via: streamKey(id)} }

// Streams returns the ids of the unit's committed streams.
func Streams(tx *ReadTx) (ids []uint64) {
	for _, key := range streamTable.Keys(tx.Notes(false), "") {
		if id, err := strconv.ParseUint(key, 16, 64); err == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

// CopiesOf returns the copies of a stream.
func CopiesOf(tx *ReadTx, id uint64) Copies {
	stream, _ := streamTable.Get(tx.Notes(false), streamKey(id))
	return Copies{stream, id}
}

func (c Copies) queue(tx *ReadTx) *Queue { return tx.Queue(copiesName(c.To, c.id)) }

// Count returns how many copies there are.
func (c Copies) Count(tx *ReadTx) int64 { return c.queue(tx).held.Messages }

// Record returns what was last stored by SetRecord. For a new stream, the floor is its first copy.
func (c Copies) Record(tx *ReadTx) custody.Record {
	record, stored := streamRecordTable.Get(tx.Notes(false), streamKey(c.id))
	if !stored {
		tx.Browse(c.queue(tx), new(Cursor), message.Selector{}, func(m *Stored) bool {
			record.Floor = m.Header.Custody.Number
			return false
		})
	}
	return record
}

// SetRecord stores the protocol's state.
func (c Copies) SetRecord(tx *Tx, r custody.Record) {
	streamRecordTable.Set(tx.Notes(false), streamKey(c.id), r)
}

// Delete forgets a stream that has no copies.
func (c Copies) Delete(tx *Tx) {
	tx.RemoveQueue(c.queue(tx.ReadTx))
	streamTable.Delete(tx.Notes(false), streamKey(c.id))
	streamRecordTable.Delete(tx.Notes(false), streamKey(c.id))
}

// SendProbe appends a probe to the send queue, in the lane of the stream's messages.
func (c Copies) SendProbe(tx *Tx, send *Queue, p custody.Probe) {
	h := &message.Header{Custody: message.Stamp{Role: message.CustodyProbe, Stream: c.id}, Priority: c.Priority}
	tx.Append(send, tx.ownRecord(h, p.Append(nil)), h)
}

// DeadLetter moves a copy that Browse is showing to the dead-letter queue. A redrive sends it under a new number.
func (c Copies) DeadLetter(tx *Tx, m *Stored, reason string) {
	c.queue(tx.ReadTx).deadLetter(m.ref, reason)
}

// WalkCopies visits a stream's copies in order, from a number on, until visit returns false. It takes as many turns at
// the unit as that needs, and does not wait for the commit.
func WalkCopies(u *Unit, id uint64, from int64, visit func(*Tx, Copies, *Stored) bool) error {
	var cursor Cursor
	for first, more := true, true; more; first = false {
		err := u.Update(func(tx *Tx) error {
			copies := CopiesOf(tx.ReadTx, id)
			q := copies.queue(tx.ReadTx)
			if l := q.findLane(copies.Priority, false); l != nil && first {
				cursor.at[l.rank()] = l.seekCopy(from)
			}
			finished := tx.Browse(q, &cursor, message.Selector{}, func(m *Stored) bool {
				if tx.Full() {
					return false
				}
				more = visit(tx, copies, m)
				return more
			})
			more = more && !finished
			return nil
		}, nil)
		if err != nil {
			return err
		}
	}
	return nil
}

// seekCopy returns where the copies with this number or a higher one begin in their lane.
func (l *lane) seekCopy(number int64) uint64 {
	var h message.Header
	reached := func(i int) bool {
		seq := l.head + uint64(i)
		s := l.segmentFrom(seq)
		if s == nil {
			return true
		}
		ref{s, max(seq, s.first)}.header(&h)
		return h.Custody.Number >= number
	}
	// The place is nearly always close to the head, so the search widens from there.
	all, span := int(l.visible-l.head), 1
	for span < all && !reached(span) {
		span *= 2
	}
	return l.head + uint64(sort.Search(min(span, all), reached))
}

// confirmedBelow returns the number below which the copies in q have arrived.
func (q *Queue) confirmedBelow() int64 {
	if q.name.Kind != Custody {
		return 0
	}
	record, _ := streamRecordTable.Get(q.unit.onDisk.notes, q.name.Via)
	return record.Floor
}

// Unconfirmed returns how many of the copies in a queue of kind Custody may not have arrived. While `keep` holds others
// before them, a group counts as one.
func (tx *ReadTx) Unconfirmed(q *Queue) (n int64) {
	for _, l := range q.lanes {
		n += int64(l.end - l.seekCopy(q.confirmedBelow()))
	}
	return min(n, q.held.Messages)
}

// keptShare is the part of the quota above which copies that only `keep` holds give way. One queue is refused at half of
// StepPut, and they must go before that.
const keptShare Step = 30

// KeptCopiesMustGiveWay reports whether the unit is so full that they could come to hold up messages.
func (tx *ReadTx) KeptCopiesMustGiveWay() bool {
	return tx.unit.quota.used() > keptShare.of(tx.unit.quota.size())
}

// Now returns the time on the unit's clock, which never goes back and also counts while the node is stopped.
func (tx *ReadTx) Now() time.Duration { return tx.unit.clock.now.sub(0) }
