package queue

import (
	"slices"

	"github.com/postroad-mq/postroad/internal/binenc"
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
	gapsEnd uint64 // segments below this may have been finished out of turn
	held    Load
	records int64  // the part of held.Disk that is in the store
	batch   uint64 // the last one to change it

	filling     *segment
	draft       *segmentDraft // the memory that it fills
	unpublished []*segment    // closed, and not visible yet
	cached      cachedSegments
	damage      []damage // found and not yet repaired

	loadedEnd     uint64 // the end of the segment that was last read from the store
	loadedInOrder int    // bytes read one after another since the store last read ahead

	reader // of the plain consumers, or of the flow
	leases leaseTable
	flow   *Flow // of a send queue's lane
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

func (q *Queue) findLane(priority uint8, transient bool) *lane {
	for _, l := range q.lanes {
		if l.priority == priority && l.transient == transient {
			return l
		}
	}
	return nil
}

// lane is findLane that makes the lane if need be.
func (q *Queue) lane(priority uint8, transient bool) *lane {
	if l := q.findLane(priority, transient); l != nil {
		return l
	}
	u := q.unit
	u.catalog.lastLane++
	if !transient {
		u.committer.open.totals = true
	}
	return q.addLane(u.catalog.lastLane, priority, transient, 1, 1)
}

func (q *Queue) addLane(id uint64, priority uint8, transient bool, head, end uint64) *lane {
	l := &lane{
		queue: q, id: id, priority: priority, transient: transient,
		head: head, end: end, sealed: end, visible: end, reader: reader{next: head},
	}
	if q.name.Kind == Send {
		l.flow = &Flow{lane: l}
	}
	q.unit.catalog.lanes[id] = l
	q.lanes = append(q.lanes, l)
	slices.SortFunc(q.lanes, func(a, b *lane) int { return a.rank() - b.rank() })
	return l
}

// touch adds the lane to the open batch.
func (l *lane) touch() {
	if u := l.unit(); l.batch != u.committer.number {
		l.batch = u.committer.number
		u.committer.open.lanes = append(u.committer.open.lanes, l)
		u.committer.open.cost += 4 * store.KeyCost
		u.committer.commitSoon()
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
	s, born, terms := l.filling, u.clock.now.add(-e.Age), len(l.filling.terms)
	s.data = appendEnvelope(s.data, e, born)
	r := s.addSlot(len(s.data), e, h, born)
	if l.flow != nil {
		l.flow.appended(r.seq, len(e.Record))
	}
	l.end++
	l.count(r, 1, h)
	u.committer.open.cost += (len(s.terms) - terms) * store.KeyCost
	u.committer.appended(len(e.Record))
}

func (l *lane) closeSegment() {
	s := l.filling
	l.draft.data, l.draft.slots = s.data, s.slots
	s.data = slices.Clone(append(s.data, 0, 0, 0, 0))[:len(s.data)] // with room for the store's checksum
	s.slots = slices.Clone(s.slots)
	drafts.Put(l.draft)
	s.close()
	l.filling, l.draft = nil, nil
	l.unpublished = append(l.unpublished, s)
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
		l.unit().quota.wrote(records)
	}
	l.account(load, sign*records)
}

func (l *lane) account(load Load, records int64) {
	u := l.unit()
	l.held = l.held.Plus(load)
	l.queue.hold(load)
	l.records += records
	u.quota.add(records, load.Memory)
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
	s.held, s.stateChanged = s.held.Plus(r.load().negated()), true
	s.touch()
	l.leases.remove(r.seq)
	l.unit().committer.open.freed, l.queue.refusal = true, nil
	if s.live == 0 {
		s.remove()
		if s.first > l.head {
			l.gapsEnd = max(l.gapsEnd, s.end())
		} else {
			l.moveHead(s.end())
			l.moveHeadOverGap()
		}
	}
	l.queue.passTurn(r)
}

// moveHeadOverGap moves the head past the segments that were finished out of turn, or lost.
func (l *lane) moveHeadOverGap() {
	if l.head >= l.gapsEnd {
		return
	}
	to := l.visible
	if s := l.segmentFrom(l.head); s != nil {
		to = s.first
	}
	if to > l.head && l.unit().readError() == nil {
		l.repair() // whatever damage the head is about to pass
		l.moveHead(to)
	}
}

func (l *lane) moveHead(to uint64) {
	l.head, l.next = to, max(l.next, to)
	l.touch()
	if l.head == l.end && (l.held != Load{} || l.records != 0) {
		l.writeOffTotals()
	}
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
	if l.transient || l.queue.removed {
		return
	}
	name := l.queue.name
	b := append(make([]byte, 0, 128), byte(name.Kind), l.priority)
	b = binenc.AppendBytes(binenc.AppendBytes(binenc.AppendBytes(b, name.Queue), name.Via), name.Cluster)
	b = binenc.AppendUint(binenc.AppendUint(binenc.AppendUint(b, l.head), l.end), l.gapsEnd)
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
	for ; n < len(l.unpublished) && l.unpublished[n].first < l.visible; n++ {
		l.queue.selections.arrived(l.unpublished[n].terms)
	}
	l.unpublished = slices.Delete(l.unpublished, 0, n)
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
	l := q.addLane(keyNumber(laneKey, 0), priority, false, in.Uint(), in.Uint())
	l.gapsEnd, l.held, l.records = in.Uint(), readLoad(&in), in.Int()
	q.hold(l.held)
	u.quota.add(l.records, 0)
	if l.flow != nil {
		l.flow.readState(&in)
	}
	return in.Err()
}
