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
	runs []Position // where each epoch starts, oldest first
	// delivered is the last message that the peer acknowledged.
	delivered Position
	running   bool // the last run belongs to this start of the unit

	attached bool
	reach    uint64 // nothing from here on can have reached the peer
	limit    uint64 // sending stops here, because this is the reach that a crash would leave
	storing  uint64 // the limit in the batch that is being synced
	starved  bool   // reading has stopped at the limit
	yielded  bool   // reading has stopped to let others have the lock
	removed  uint64 // the last batch that took a message out, perhaps for another queue
	unread   int64  // bytes of records after lane.next; an estimate
	blocked  string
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
	u.ViewIfOpen(func(*ReadTx) { // a stopped unit has nothing to send
		for _, l := range u.lanes {
			if l.flow != nil && l.head < l.end {
				flows = append(flows, l.flow)
			}
		}
	})
	return flows
}

// locked runs change unless the unit has stopped, in which case the flow appears empty.
func (f *Flow) locked(change func()) { f.Unit().ViewIfOpen(func(*ReadTx) { change() }) }

// Held returns the number of messages that the peer has not acknowledged.
func (f *Flow) Held() (messages int64) {
	f.locked(func() { messages = f.lane.held.Messages })
	return messages
}

// Epochs returns the epochs whose marks Resume needs.
func (f *Flow) Epochs() (epochs []uint64) {
	f.locked(func() {
		for _, run := range f.runs {
			epochs = append(epochs, run.Epoch)
		}
		if e := f.delivered.Epoch; e != 0 && !slices.Contains(epochs, e) {
			epochs = append(epochs, e)
		}
	})
	return epochs
}

// Resume drops what the marks show to be delivered, and starts reading after it. No earlier session with the peer
// may still be storing messages. It can take a while, since a long backlog may have been delivered.
func (f *Flow) Resume(marks []Mark) {
	var delivered [][2]uint64
	f.locked(func() { delivered = f.reconcile(marks) })
	for _, span := range delivered {
		f.finish(span[0], span[1], false)
	}
	f.locked(func() {
		l := f.lane
		f.attached, f.blocked, f.reach = true, "", l.head
		l.next, f.unread = l.head, l.records+l.held.Memory
		f.raiseLimit()
	})
}

// reconcile returns the spans of numbers that the peer has, and raises an event for each mark that cannot be.
func (f *Flow) reconcile(marks []Mark) (delivered [][2]uint64) {
	l, u, peer := f.lane, f.Unit(), f.Via()
	for _, mark := range marks {
		if mark.Epoch == f.delivered.Epoch && mark.Seq < f.delivered.Seq {
			if !l.transient {
				u.event(event.PeerReset, l.queue.name.Queue, "%s no longer knows of messages for %s that it had confirmed: "+
					"it was wiped or restored, and those are not sent again", peer, l.queue.name.Queue)
			}
			f.delivered = Position{}
		}
		i := slices.IndexFunc(f.runs, func(run Position) bool { return run.Epoch == mark.Epoch })
		if i < 0 || mark.Seq < f.runs[i].Seq {
			continue
		}
		end, running := l.end, f.running && i == len(f.runs)-1
		if i+1 < len(f.runs) {
			end = f.runs[i+1].Seq
		}
		var h message.Header
		if r := l.at(mark.Seq); r.ok() && mark.Seq < end {
			r.header(&h)
		}
		switch {
		case running && mark.Seq >= l.visible || h.ID != "" && h.ID != mark.ID:
			u.event(event.PeerReset, l.queue.name.Queue, "%s has messages for %s that this node has not sent: this node was "+
				"resumed from a snapshot, and sends what it holds again, which may repeat some", peer, l.queue.name.Queue)
			f.runs[i].Epoch, f.limit, f.storing = newEpoch(), 0, 0 // nothing goes until the new epoch is stored
			l.touch()
			continue
		case mark.Seq >= end && l.head < end:
			u.event(event.PeerReset, l.queue.name.Queue, "this node was restored from a backup: %s already has its "+
				"older messages for %s, so they are dropped here", peer, l.queue.name.Queue)
		}
		delivered = append(delivered, [2]uint64{f.runs[i].Seq, min(mark.Seq+1, end)})
	}
	return delivered
}

// ReadWhile offers the next messages to take, and moves on past each that it takes. take runs with the unit locked,
// and must not change the records.
func (f *Flow) ReadWhile(take func(Outgoing) bool) {
	f.locked(func() {
		l, u := f.lane, f.Unit()
		if !f.attached || l.queue.paused {
			return
		}
		// If the peer's mark passed a message that a crash then brought back, that would be taken for delivered.
		if f.removed >= u.settled {
			f.yield()
			return
		}
		defer f.raiseLimit()
		for end, stop := min(l.visible, f.limit), u.loadLimit(); l.next < end; {
			if u.loads > stop {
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
				if r.slot().expired(u.now) { // left to its timer, it could first be removed by a later Ack, uncounted
					if u.batchFull() {
						f.yield()
						return
					}
					l.queue.expire(r)
					continue
				}
				if !take(Outgoing{f.position(r.seq), r.entry(), r.slot().spooled}) {
					return
				}
				f.reach, f.unread = max(f.reach, r.seq+1), f.unread-int64(len(r.record()))
			}
		}
	})
}

// yield has Host.Sendable called after the next commit.
func (f *Flow) yield() {
	f.yielded = true
	f.lane.touch()
	f.Unit().signal()
}

// Unread returns about how many bytes of records are yet to be read. It is 0 only if there are none, or the queue is
// paused. ReadWhile may offer nothing all the same; Host.Sendable then says when to try again.
func (f *Flow) Unread() (bytes int64) {
	f.locked(func() {
		if l := f.lane; l.next < l.visible && !l.queue.paused {
			bytes = max(f.unread, 1)
		} else if l.next == l.end {
			f.unread = 0
		}
	})
	return bytes
}

func (f *Flow) position(seq uint64) Position {
	i := len(f.runs) - 1
	for f.runs[i].Seq > seq {
		i--
	}
	return Position{f.runs[i].Epoch, seq}
}

// raiseLimit has a new limit stored before reading comes to the old one.
func (f *Flow) raiseLimit() {
	if l := f.lane; l.next+sendAhead/2 > f.limit {
		f.starved = true
		l.touch()
		l.unit().signal()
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
			for stop := u.loadLimit(); max(from, l.head) < end; {
				more = tx.Full() || u.loads > stop
				if more {
					break
				}
				s := l.segmentFrom(from)
				if s == nil {
					break
				}
				for from = max(from, s.first); from < min(s.end(), end); from++ {
					if r := (ref{s, from}); !r.slot().done {
						f.delivered = f.position(from)
						l.queue.counts.Out += int64(r.slot().messages)
						l.finish(r)
					}
				}
			}
		})
	}
}

// Refuse dead-letters a message that the peer will not take, and tells its origin. done runs once that is synced,
// and only then may the peer move its mark past the message.
func (f *Flow) Refuse(seq uint64, reason string, done func(error)) {
	f.Abandon(seq, fmt.Sprintf("refused by %s: %s", f.Via(), reason), done)
}

// Abandon is Refuse for any reason. For a message that is gone already, it only waits until that is synced.
func (f *Flow) Abandon(seq uint64, reason string, done func(error)) {
	l, u := f.lane, f.Unit()
	err := u.Update(func(tx *Tx) error {
		u.trimCache()
		r := l.at(seq)
		if !r.ok() {
			return nil
		}
		var h message.Header
		r.header(&h)
		l.queue.deadLetter(r, reason)
		if h.Origin != u.opts.Node && h.Type != event.MessageType {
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
	f.locked(func() { held = f.lane.at(seq).ok() })
	return held
}

// SetBlocked records why the peer takes nothing of this flow now, or with "" that it does.
func (f *Flow) SetBlocked(reason string) { f.locked(func() { f.blocked = reason }) }

// Detach ends reading. What was never read is then free to take another route.
func (f *Flow) Detach() {
	f.locked(func() {
		f.attached, f.blocked = false, ""
		f.lane.touch()
	})
}

// Unbind lets every message of a send queue take another route, even if the peer may have it.
func (tx *Tx) Unbind(q *Queue) {
	for _, l := range q.lanes {
		if f := l.flow; f != nil && !f.attached {
			f.reach = l.head
			l.touch()
		}
	}
}

// HasUnbound reports whether a send queue may hold messages that cannot have reached the peer.
func (tx *ReadTx) HasUnbound(q *Queue) bool {
	return slices.ContainsFunc(q.lanes, func(l *lane) bool { return l.flow != nil && max(l.flow.reach, l.head) < l.end })
}

func (f *Flow) appended(seq uint64, bytes int) {
	if !f.running {
		f.runs, f.running = append(f.runs, Position{newEpoch(), seq}), true
	}
	f.unread += int64(bytes)
}

func (f *Flow) seal() {
	for len(f.runs) > 1 && f.runs[1].Seq <= f.lane.head {
		f.runs = f.runs[1:]
	}
	f.storing = f.reach
	if f.attached {
		f.storing = max(f.reach, f.lane.next) + sendAhead
	}
	f.limit = min(f.limit, f.storing)
}

func (f *Flow) publish(grew bool) {
	raised := f.starved && f.storing > f.limit
	f.limit, f.starved = f.storing, f.starved && !raised
	if grew || raised || f.yielded {
		f.yielded = false
		f.Unit().opts.Host.Sendable(f)
	}
}

func (f *Flow) appendState(b []byte) []byte {
	b = binenc.AppendUint(b, f.storing)
	b = binenc.AppendUint(b, uint64(len(f.runs)))
	for _, p := range append(slices.Clip(f.runs), f.delivered) {
		b = binenc.AppendUint(binenc.AppendUint(b, p.Epoch), p.Seq)
	}
	return b
}

func (f *Flow) readState(in *binenc.Reader) {
	f.reach = min(in.Uint(), f.lane.end)
	for range in.Count() {
		f.runs = append(f.runs, Position{in.Uint(), in.Uint()})
	}
	f.delivered = Position{in.Uint(), in.Uint()}
	f.unread = f.lane.records
}
