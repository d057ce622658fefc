package queue

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
)

// sendAhead is how far past the last sent number the stored limit is set. After a crash, up to so many messages that
// were never sent stay bound to the peer.
const sendAhead = 16384

// FlowID names a flow between two neighbours.
type FlowID struct {
	Unit      string // at the sender
	To        string // the final destination
	Cluster   string
	Priority  uint8
	Transient bool
}

// A Position is a message's place in its flow: the epoch in which it was appended, and its number in the lane.
// A lane draws a random epoch for its first message after each start of the unit.
// Numbers rise through the epochs, and may have gaps.
type Position struct{ Epoch, Seq uint64 }

// A Mark is the last message of one epoch of a flow that the receiver has stored. Seq is 0 if there is none.
type Mark struct {
	Position
	ID string
}

// Outgoing is a message that a flow has read.
type Outgoing struct {
	Position
	message.Entry
	Spooled bool
}

// A Flow is one lane of a send queue, as a channel reads it.
//
// A session asks the peer for the marks of Epochs, passes them to Resume, and then reads. It ends with Detach,
// after which whatever was read and not acknowledged will be read again.
type Flow struct {
	lane *lane

	// The rest is guarded by the unit's lock.
	epochStarts []Position // oldest first
	epochIsOurs bool       // the last epoch belongs to this start of the unit
	delivered   Position   // the last message that the peer acknowledged
	unprotected int64      // the messages that the peer took with no copy in custody

	attached  bool
	sentEnd   uint64 // no number from here on can have reached the peer
	sendLimit uint64 // the bound on sentEnd that is stored on disk; reading stops there
	nextLimit uint64 // the same, in the batch that is being synced
	nearLimit bool   // reading waits, or soon will, for a higher sendLimit
	yielded   bool   // reading has stopped to let others have the lock
	removedIn uint64 // the last batch that took a message out, perhaps for another queue
	unread    int64  // bytes of records after lane.next; an estimate
	blocked   string
}

// ID returns the flow's name.
func (f *Flow) ID() FlowID {
	l := f.lane
	return FlowID{l.unit().opts.Name, l.queue.name.Queue, l.queue.name.Cluster, l.priority, l.transient}
}

// Via returns the neighbour that the flow goes to.
func (f *Flow) Via() string { return f.lane.queue.name.Via }

// Unit returns the unit that holds the flow's messages and their bodies.
func (f *Flow) Unit() *Unit { return f.lane.unit() }

// Flows returns the flows that hold messages.
func (u *Unit) Flows() (flows []*Flow) {
	u.whileOpen(func() {
		for _, l := range u.catalog.lanes {
			if l.flow != nil && l.head < l.end {
				flows = append(flows, l.flow)
			}
		}
	})
	return flows
}

// whileOpen runs change unless the unit has stopped, in which case the flow appears empty.
func (f *Flow) whileOpen(change func()) { f.Unit().whileOpen(change) }

// Held returns the number of messages that the peer has not acknowledged. It is 0 only if there is no record at all.
func (f *Flow) Held() (messages int64) {
	f.whileOpen(func() { messages = max(f.lane.held.Messages, min(f.lane.held.Disk, 1)) })
	return messages
}

// ReadWhile offers the next messages to take, and moves on past each that it takes. take runs with the unit locked,
// and must neither change nor keep the records.
func (f *Flow) ReadWhile(take func(Outgoing) bool) {
	f.whileOpen(func() {
		l, u := f.lane, f.Unit()
		if !f.attached || l.queue.paused {
			return
		}
		// If the peer's mark passed a message that a crash then brought back, that would be taken for delivered.
		if f.removedIn >= u.committer.synced {
			f.yield()
			return
		}
		defer f.raiseLimit()
		for end, b := min(l.visible, f.sendLimit), u.startRead(); l.next < end; {
			if b.spent() {
				f.yield()
				return
			}
			s := l.segmentFrom(l.next)
			if s == nil {
				l.next = l.visible
				return
			}
			l.next = max(l.next, s.first)
			// Expiring the last record of a segment moves l.next too, so it cannot be the counter.
			for seq := l.next; seq < min(s.end(), end); seq, l.next = seq+1, max(l.next, seq+1) {
				r := ref{s, seq}
				if r.slot().done {
					continue
				}
				if r.slot().expired(u.clock.now) { // left to its timer, it could first be removed by a later Ack, uncounted
					if u.committer.full() {
						f.yield()
						return
					}
					l.queue.expire(r)
					continue
				}
				if !take(f.outgoing(r)) {
					return
				}
				f.sentEnd, f.unread = max(f.sentEnd, r.seq+1), f.unread-int64(len(r.record()))
			}
		}
	})
}

// yield has Host.Sendable called after the next commit.
func (f *Flow) yield() {
	f.yielded = true
	f.lane.touch()
	f.Unit().committer.commitNow()
}

// Unread returns about how many bytes of records are yet to be read. It is 0 only if there are none, or the queue is
// paused. ReadWhile may offer nothing all the same; Host.Sendable then says when to try again.
func (f *Flow) Unread() (bytes int64) {
	f.whileOpen(func() {
		if l := f.lane; l.next < l.visible && !l.queue.paused {
			bytes = max(f.unread, 1)
		} else if l.next == l.end {
			f.unread = 0
		}
	})
	return bytes
}

func (f *Flow) position(seq uint64) Position {
	i := len(f.epochStarts) - 1
	for f.epochStarts[i].Seq > seq {
		i--
	}
	return Position{f.epochStarts[i].Epoch, seq}
}

// raiseLimit has a new limit stored before reading comes to the old one.
func (f *Flow) raiseLimit() {
	if l := f.lane; l.next+sendAhead/2 > f.sendLimit {
		f.nearLimit = true
		l.touch()
		l.unit().committer.commitNow()
	}
}

// Ack removes every message that was read, up to and including seq. The peer has synced them.
func (f *Flow) Ack(seq uint64) { f.finish(0, seq+1, true) }

// finish removes the numbers from up to end. A crash may undo that, and the marks then remove them again.
func (f *Flow) finish(from, end uint64, read bool) {
	l, u := f.lane, f.Unit()
	for more := true; more; {
		more = false
		u.UpdateIfOpen(func(tx *Tx) { // a stopped unit keeps them for the marks too
			if read {
				end = min(end, l.next)
			}
			for b := u.startRead(); max(from, l.head) < end; {
				more = tx.Full() || b.spent()
				if more {
					break
				}
				s := l.segmentFrom(from)
				if s == nil {
					break
				}
				for from = max(from, s.first); from < min(s.end(), end); from++ {
					if r := (ref{s, from}); !r.slot().done {
						f.handOver(r)
						f.delivered = f.position(from)
						l.queue.counts.Out += int64(r.slot().messages)
						l.finish(r)
					}
				}
			}
		})
	}
}

// Abandon dead-letters a message that cannot go to the peer, and tells its origin. done runs once that is synced, and
// only then may the peer move its mark past the message. For a message that is gone already, it only waits for that.
func (f *Flow) Abandon(seq uint64, reason string, done func(error)) {
	if err := f.mendBody(seq); err != nil {
		done(err)
		return
	}
	l, u := f.lane, f.Unit()
	err := u.Update(func(tx *Tx) error {
		u.trimCache()
		r := l.at(seq)
		if !r.ok() {
			return nil
		}
		var h message.Header
		r.header(&h)
		if h.Origin != u.opts.Node && h.Custody.Role == message.CustodyNumbered { // its copy becomes the dead letter
			l.queue.notifyOrigin(r, message.CustodyRefused, reason)
			l.finish(r)
			u.event(event.DeadLetter, l.queue.name.Queue, "message %s becomes a dead letter at its origin %s: %s", h.ID, h.Origin, reason)
			return nil
		}
		l.queue.deadLetter(r, reason)
		if h.Origin != u.opts.Node && h.Type != event.MessageType && !h.Custody.Role.IsControl() {
			body, _ := json.Marshal(event.Event{ // plain fields
				Kind: event.DeadLetter, Node: u.opts.Node, Queue: l.queue.name.Queue, Time: u.opts.Wall().UTC(),
				Text: fmt.Sprintf("message %s lies in %s@%s: %s", h.ID, u.opts.DeadQueue, u.opts.Node, reason),
			})
			tx.Report(plan.SysEvents+"@"+h.Origin, event.Header(event.DeadLetter), body)
		}
		return nil
	}, done)
	if err != nil {
		done(err)
	}
}

// Holds reports whether the message is still to be sent: it has not expired, or been purged or cancelled.
func (f *Flow) Holds(seq uint64) (held bool) {
	open := f.Unit().whileOpen(func() { held = f.lane.at(seq).ok() })
	return held || !open // a unit that has stopped cannot say that it is gone
}

// SetBlocked records why the peer takes nothing of this flow now, or with "" that it does.
func (f *Flow) SetBlocked(reason string) { f.whileOpen(func() { f.blocked = reason }) }

// Detach ends reading. What was never read is then free to take another route.
func (f *Flow) Detach() {
	f.whileOpen(func() {
		f.attached, f.blocked = false, ""
		f.lane.touch()
	})
}

// Unprotected returns how many persistent messages of a send queue the peer has taken with no copy in custody, since
// they were last written off.
func (tx *ReadTx) Unprotected(q *Queue) (messages int64) {
	for _, l := range q.lanes {
		if l.flow != nil && !l.transient {
			messages += l.flow.unprotected
		}
	}
	return messages
}

// WriteOffUnprotected starts that count again.
func (tx *Tx) WriteOffUnprotected(q *Queue) {
	for _, l := range q.lanes {
		if l.flow != nil {
			l.flow.unprotected = 0
			l.touch()
		}
	}
}

// Unbind lets every message of a send queue take another route, even if the peer may have it.
func (tx *Tx) Unbind(q *Queue) {
	for _, l := range q.lanes {
		if f := l.flow; f != nil && !f.attached {
			f.sentEnd = l.head
			l.touch()
		}
	}
}

// ForgetDelivered keeps a send queue from reporting a reset when its peer has no marks for it.
func (tx *Tx) ForgetDelivered(q *Queue) {
	for _, l := range q.lanes {
		if l.flow != nil {
			l.flow.delivered = Position{}
			l.touch()
		}
	}
}

// HasUnbound reports whether a send queue may hold messages that cannot have reached the peer.
func (tx *ReadTx) HasUnbound(q *Queue) bool {
	return slices.ContainsFunc(q.lanes, func(l *lane) bool { return l.flow != nil && max(l.flow.sentEnd, l.head) < l.end })
}

func (f *Flow) appended(seq uint64, bytes int) {
	if !f.epochIsOurs {
		f.epochStarts, f.epochIsOurs = append(f.epochStarts, Position{newEpoch(), seq}), true
	}
	f.unread += int64(bytes)
}

func (f *Flow) seal() {
	for len(f.epochStarts) > 1 && f.epochStarts[1].Seq <= f.lane.head {
		f.epochStarts = f.epochStarts[1:]
	}
	f.nextLimit = f.sentEnd
	if f.attached {
		f.nextLimit = max(f.sentEnd, f.lane.next) + sendAhead
	}
	f.sendLimit = min(f.sendLimit, f.nextLimit)
}

func (f *Flow) publish(grew bool) {
	raised := f.nearLimit && f.nextLimit > f.sendLimit
	f.sendLimit, f.nearLimit = f.nextLimit, f.nearLimit && !raised
	if grew || raised || f.yielded {
		f.yielded = false
		f.Unit().opts.Host.Sendable(f)
	}
}

func (f *Flow) appendState(b []byte) []byte {
	b = binenc.AppendUint(b, f.nextLimit)
	b = binenc.AppendUint(b, uint64(len(f.epochStarts)))
	for _, p := range append(slices.Clip(f.epochStarts), f.delivered) {
		b = binenc.AppendUint(binenc.AppendUint(b, p.Epoch), p.Seq)
	}
	return binenc.AppendInt(b, f.unprotected)
}

func (f *Flow) readState(in *binenc.Reader) {
	f.sentEnd = min(in.Uint(), f.lane.end)
	for range in.Count() {
		f.epochStarts = append(f.epochStarts, Position{in.Uint(), in.Uint()})
	}
	f.delivered = Position{in.Uint(), in.Uint()}
	f.unread = f.lane.records
	f.unprotected = int64(f.lane.head) - 1 // format 1 has no such count, and no custody
	if in.Len() > 0 {
		f.unprotected = in.Int()
	}
}
