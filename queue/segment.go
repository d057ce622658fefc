package queue

import (
	"cmp"
	"container/list"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/store"
)

// A segment closes at any of these sizes, and at the end of its commit.
const (
	maxSegmentBytes   = 256 << 10
	maxSegmentRecords = 512
)

// A segment is a run of a lane's records that one commit wrote as one value. The records never change; what has
// become of them is its state, which is stored beside it.
type segment struct {
	lane  *lane
	first uint64
	key   string // set when it closes
	data  []byte
	slots []slot
	terms []term

	live         int     // slots that are not done
	held         Load    // what those take
	timer        instant // its entry in the timer index
	visitedAt    instant // when its timer last fired
	hasState     bool    // a state is stored
	stateChanged bool    // it must be written again

	batch   uint64 // the last one to change it; it stays in the cache until that is synced
	element *list.Element
}

// A segment fills in a draft, and is copied out at its exact size when it closes.
type segmentDraft struct {
	data  []byte
	slots []slot
}

var drafts = sync.Pool{New: func() any { return new(segmentDraft) }}

func (s *segment) end() uint64 { return s.first + uint64(len(s.slots)) }

// addSlot describes the record that ends at end in the data.
func (s *segment) addSlot(end int, e *message.Entry, h *message.Header, born instant) ref {
	sl := slot{
		end: uint32(end), record: uint32(end - len(e.Record)), messages: int32(h.Count()), size: h.Size,
		spooled: h.Spooled, receipt: h.Receipt != "", born: born, key: h.Key, publication: s.lane.queue.publicationOf(h),
	}
	sl.custody, sl.kind = h.Custody.Role, h.Kind
	if sl.custody.IsControl() && e.For != uncounted {
		sl.messages = 1
	}
	if n := len(s.slots); n > 0 {
		sl.start = s.slots[n-1].end
	}
	switch q := s.lane.queue; {
	case q.name.Kind == Prepared:
		sl.due = born.add(q.policy.RetryDelay)
	case q.name.Kind == Custody: // a copy does not expire: the message does, wherever it is, and the origin is told
	case !q.isDeadLetters():
		if ttl := cmp.Or(h.TTL, q.policy.Lifetime); ttl > 0 {
			sl.expires = max(born.add(ttl), 1) // an age can reach back past the clock's zero
		}
		if h.Delay > 0 && q.name.Kind != Send { // a delayed message travels at once, and waits where it is consumed
			sl.due = born.add(h.Delay + time.Millisecond) // instants are rounded down, and early is wrong
		}
	}
	s.slots = append(s.slots, sl)
	s.terms = appendTerms(s.terms, h)
	r := ref{s, s.end() - 1}
	s.live++
	s.held = s.held.Plus(r.load())
	return r
}

// close writes a segment that has all its records.
func (s *segment) close() {
	l := s.lane
	s.key = s.makeKey()
	l.area().Set(s.key, s.data)
	s.compactTerms()
	for _, t := range s.terms {
		l.area().Set(key(termPrefix, uint64(t), l.id, s.end()-1), nil)
	}
	l.unit().cache.add(s)
}

func (s *segment) compactTerms() {
	slices.Sort(s.terms)
	s.terms = slices.Compact(s.terms)
}

// touch adds the segment to the open batch.
func (s *segment) touch() {
	if u := s.lane.unit(); s.batch != u.committer.number {
		s.batch = u.committer.number
		u.committer.open.segments = append(u.committer.open.segments, s)
		u.committer.open.cost += store.MaxWriteCost + 2*store.KeyCost
	}
}

// seal brings the stored state and timer up to date.
func (s *segment) seal() {
	if s.live == 0 {
		return
	}
	s.setTimer(s.nextTimer())
	if s.stateChanged {
		s.lane.area().Set(key(statePrefix, s.lane.id, s.end()-1), s.appendState(nil))
		s.hasState, s.stateChanged = true, false
	}
}

// remove deletes a segment whose records are all done.
func (s *segment) remove() {
	l, a := s.lane, s.lane.area()
	a.Delete(s.key)
	if !l.transient {
		l.unit().disk.Freed(len(s.data))
	}
	if s.hasState {
		a.Delete(key(statePrefix, l.id, s.end()-1))
	}
	s.setTimer(0)
	for _, t := range s.terms {
		a.Delete(key(termPrefix, uint64(t), l.id, s.end()-1))
	}
	l.unit().cache.remove(s)
}

func appendLoad(b []byte, l Load) []byte {
	return binenc.AppendInt(binenc.AppendInt(binenc.AppendInt(binenc.AppendInt(b, l.Messages), l.Bytes), l.Disk), l.Memory)
}

func readLoad(in *binenc.Reader) Load { return Load{in.Int(), in.Int(), in.Int(), in.Int()} }

// appendState encodes the totals, the timer, a bitmap of the done records, and those that have been retried.
func (s *segment) appendState(b []byte) []byte {
	b = binenc.AppendInt(binenc.AppendInt(appendLoad(b, s.held), int64(s.timer)), int64(s.visitedAt))
	bitmap := len(b)
	b = append(b, make([]byte, (len(s.slots)+7)/8)...)
	for i := range s.slots {
		if sl := &s.slots[i]; sl.done {
			b[bitmap+i/8] |= 1 << (i % 8)
		} else if sl.retried {
			b = binenc.AppendInt(binenc.AppendUint(binenc.AppendUint(b, uint64(i)), uint64(sl.attempts)), int64(sl.due))
		}
	}
	return b
}

func (s *segment) applyState(state []byte) error {
	in := binenc.NewReader(state)
	s.held, s.timer, s.visitedAt, s.hasState = readLoad(&in), instant(in.Int()), instant(in.Int()), true
	for i, bits := range in.Take((len(s.slots) + 7) / 8) {
		for j := i * 8; j < min(i*8+8, len(s.slots)); j++ {
			if bits&(1<<(j%8)) != 0 {
				s.slots[j].done = true
				s.live--
			}
		}
	}
	for in.Len() > 0 {
		sl := &s.slots[in.Max(int64(len(s.slots)-1))]
		sl.retried, sl.attempts, sl.due = true, int32(in.Uint()), instant(in.Int())
	}
	return in.Err()
}

// decode makes the slots of a segment that was read from its table.
func (s *segment) decode(records int) error {
	s.slots = make([]slot, 0, records)
	var h message.Header
	for in := binenc.NewReader(s.data); in.Len() > 0; {
		e, born := readEnvelope(&in)
		if err := e.Record.Decode(&h); err != nil {
			return err
		}
		s.addSlot(len(s.data)-in.Len(), &e, &h, born)
	}
	if len(s.slots) != records {
		return binenc.ErrMalformed
	}
	s.compactTerms()
	return nil
}
