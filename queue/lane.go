package queue

import (
	"slices"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/store"
)

// A lane is the log of one priority and persistence of a queue. Its numbers start at 1 and are never used again.
type lane struct {
	queue     *Queue
	id        uint64
	priority  uint8
	transient bool

	head    uint64 // everything below is done
	end     uint64 // the next number to give out
	sealed  uint64 // end, as of the batch that is being synced
	visible uint64 // end, as of the last synced batch
	holes   uint64 // segments below this may have been finished out of turn
	held    Load
	records int64 // the part of held.Disk that is in the store

	filling *segment
	draft   *segmentDraft // the memory that it fills
	fresh   []*segment    // written by the batch that is being synced
	cached  []*segment    // sorted
	batch   uint64

	loadedTo uint64 // the end of the segment that was last read from the store
	inRow    int    // the bytes of those that followed on, since the store last read ahead

	next    uint64   // its reader has looked at everything below
	revisit []uint64 // sorted numbers below next that may have become deliverable
	leases  leaseTable

	flow *Flow // of a send queue's lane
}

func (l *lane) unit() *Unit { return l.queue.unit }
func (l *lane) area() *area { return l.unit().area(l.transient) }

// rank orders a queue's lanes: the highest priority first.
func (l *lane) rank() int { return laneRank(l.priority, l.transient) }

const laneRanks = 2 * (message.MaxPriority + 1)

func laneRank(priority uint8, transient bool) int {
	rank := 2 * int(message.MaxPriority-priority)
	if transient {
		rank++
	}
	return rank
}

func (q *Queue) lane(priority uint8, transient bool) *lane {
	for _, l := range q.lanes {
		if l.priority == priority && l.transient == transient {
			return l
		}
	}
	u := q.unit
	u.lastLane++
	u.open.totals = u.open.totals || !transient
	return q.addLane(&lane{id: u.lastLane, priority: priority, transient: transient, head: 1, end: 1})
}

func (q *Queue) addLane(l *lane) *lane {
	l.queue, l.next, l.sealed, l.visible = q, l.head, l.end, l.end
	if q.name.Kind == Send {
		l.flow = &Flow{lane: l}
	}
	q.unit.lanes[l.id] = l
	q.lanes = append(q.lanes, l)
	slices.SortFunc(q.lanes, func(a, b *lane) int { return a.rank() - b.rank() })
	return l
}

// touch adds the lane to the open batch.
func (l *lane) touch() {
	if u := l.unit(); l.batch != u.commits {
		l.batch = u.commits
		u.open.lanes = append(u.open.lanes, l)
		u.open.cost += 4 * store.KeyCost
		u.wakeBy(u.now.add(lazyCommit))
	}
}

func (l *lane) append(e *message.Entry, h *message.Header) {
	u := l.unit()
	if s := l.filling; s != nil && (len(s.data)+len(e.Record) > maxSegmentBytes || len(s.slots) == maxSegmentRecords) {
		l.closeSegment()
	}
	if l.filling == nil {
		l.draft = drafts.Get().(*segmentDraft)
		l.filling = &segment{lane: l, first: l.end, data: l.draft.data[:0], slots: l.draft.slots[:0]}
		l.filling.touch()
	}
	s, born, terms := l.filling, u.now.add(-e.Age), len(l.filling.terms)
	s.data = appendEnvelope(s.data, e, born)
	r := s.addSlot(len(s.data), e, h, born)
	if l.flow != nil {
		l.flow.appended(r.seq, len(e.Record))
	}
	l.end++
	l.count(r, 1, h)
	u.open.cost += (len(s.terms) - terms) * store.KeyCost
	u.open.bytes += len(e.Record)
	u.signal()
}

func (l *lane) closeSegment() {
	s := l.filling
	l.draft.data, l.draft.slots = s.data, s.slots
	s.data = slices.Clone(append(s.data, 0, 0, 0, 0))[:len(s.data)] // with room for the store's checksum
	s.slots = slices.Clone(s.slots)
	drafts.Put(l.draft)
	s.close()
	l.filling, l.draft = nil, nil
	l.fresh = append(l.fresh, s)
}

// count adds a record to the totals, or with sign -1 takes it away. h is needed if the record is spooled.
func (l *lane) count(r ref, sign int64, h *message.Header) {
	load := r.load()
	records := load.Disk
	if r.slot().spooled {
		records -= r.slot().size
		l.unit().countBody(h, sign)
	}
	if sign < 0 {
		load = load.negated()
	} else {
		l.unit().space.wrote(records)
	}
	l.account(load, sign*records)
}

func (l *lane) account(load Load, records int64) {
	u := l.unit()
	l.held, l.queue.held = l.held.Plus(load), l.queue.held.Plus(load)
	l.records += records
	u.space.records += records
	if load.Memory != 0 {
		u.opts.Memory.used.Add(load.Memory)
	}
	l.touch()
}

// finish removes a record for good. A segment goes with its last record, wherever it lies in the lane.
func (l *lane) finish(r ref) {
	s, sl := r.seg, r.slot()
	var h message.Header
	if sl.spooled {
		r.header(&h)
	}
	l.count(r, -1, &h)
	sl.done = true
	s.live--
	s.held, s.changed = s.held.Plus(r.load().negated()), true
	s.touch()
	l.leases.remove(r.seq)
	l.unit().open.freed, l.queue.full = true, ""
	if s.live == 0 {
		s.remove()
		l.passed(s.first, s.end())
	}
	l.queue.freeKey(l, r.seq, sl.key)
}

// passed records that the segment with these numbers is gone.
func (l *lane) passed(first, end uint64) {
	if first > l.head {
		l.holes = max(l.holes, end)
		return
	}
	l.moveHead(end)
	if l.head < l.holes {
		l.segmentFrom(l.head) // moves the head over the gap
	}
}

func (l *lane) moveHead(to uint64) {
	l.head, l.next = to, max(l.next, to)
	l.touch()
	if l.head < l.end || l.held == (Load{}) && l.records == 0 {
		return
	}
	// Only damage leaves an empty lane with totals.
	if l.held.Messages > 0 && l.queue.damaged == 0 {
		l.queue.damaged = l.held.Messages
		l.unit().event(event.Damage, l.queue.name.Queue, "%s, priority %d: %d messages numbered below %d are missing "+
			"from the store; check the disk, and have them sent again", l.queue, l.priority, l.held.Messages, l.end)
	}
	l.account(l.held.negated(), -l.records)
}

// seal writes the lane for the batch that is about to be synced.
func (l *lane) seal() {
	if l.filling != nil {
		l.closeSegment()
	}
	l.sealed = l.end
	if l.flow != nil {
		l.flow.seal()
	}
	if l.transient {
		return
	}
	name := l.queue.name
	b := append(make([]byte, 0, 128), byte(name.Kind), l.priority)
	b = binenc.AppendBytes(binenc.AppendBytes(binenc.AppendBytes(b, name.Queue), name.Via), name.Cluster)
	b = binenc.AppendUint(binenc.AppendUint(binenc.AppendUint(b, l.head), l.end), l.holes)
	b = binenc.AppendInt(appendLoad(b, l.held), l.records)
	if l.flow != nil {
		b = l.flow.appendState(b)
	}
	l.area().Set(key(lanePrefix, l.id), b)
}

// publish makes visible what seal wrote.
func (l *lane) publish() {
	grew := l.visible < l.sealed
	l.visible = l.sealed
	// Segments of the next batch may have closed during the sync. They stay for its turn.
	n := 0
	for ; n < len(l.fresh) && l.fresh[n].first < l.visible; n++ {
		l.queue.alertSelectors(l.fresh[n].terms)
	}
	l.fresh = slices.Delete(l.fresh, 0, n)
	if l.flow != nil {
		l.flow.publish(grew)
	}
	if grew {
		l.queue.notify()
	}
}

func (u *Unit) loadLane(laneKey string) error {
	value, err := u.disk.Get(laneKey)
	if err != nil {
		return err
	}
	in := binenc.NewReader(value)
	kind, priority := Kind(in.Byte()), in.Byte()
	q := u.tx.Queue(Name{Kind: kind, Queue: in.Text(), Via: in.Text(), Cluster: in.Text()})
	l := q.addLane(&lane{id: keyNumber(laneKey, 0), priority: priority, head: in.Uint(), end: in.Uint(), holes: in.Uint()})
	l.held, l.records = readLoad(&in), in.Int()
	q.held = q.held.Plus(l.held)
	u.space.records += l.records
	if l.flow != nil {
		l.flow.readState(&in)
	}
	return in.Err()
}
