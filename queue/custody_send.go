package queue

import (
	"github.com/postroad-mq/postroad/internal/custody"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
)

// This file is what a send queue does for custody. A message's number is its Position in the flow that first sends it:
// the epoch names its stream. So numbers need no counter, and are as safe from restores and snapshots as marks are.

// A CustodyPolicy says how a send queue treats messages for a destination that has custody.
type CustodyPolicy struct {
	On        bool // this node's own persistent messages are numbered
	Copies    bool // numbered messages have a copy at their origin once the next node takes them
	Supported bool // the destination is known to drop repeats
}

// ReportsQueue has the answers and notices that have come for this node's streams. Only the default unit's is used.
var ReportsQueue = Name{Kind: Reports}

// uncounted, as the For of a stored probe or report, leaves it out of its queue's count. The earlier release counted
// those that it relayed, and its totals must still add up.
const uncounted = "-"

// forControl returns the queue and the entry with which a probe or a report is stored.
func (q *Queue) forControl(e message.Entry) (*Queue, *message.Entry) {
	if u := q.unit; q.name.Kind == Local {
		q = u.tx.Queue(ReportsQueue)
		u.noteCustodyWork()
	}
	e.For = uncounted
	return q, &e
}

// takesIntoCustody reports whether a message enters custody as it is appended to q.
func (q *Queue) takesIntoCustody(h *message.Header) bool {
	return q.policy.Custody.On && h.Custody.Role == message.NoCustody && h.Origin == q.unit.opts.Node && !h.Transient
}

// numbered returns an unnumbered message as it is sent, in the memory of the stamper.
func (f *Flow) numbered(r ref, stamper *message.Stamper) (message.Entry, message.Header) {
	var h message.Header
	r.header(&h)
	e, at := r.entry(), f.position(r.seq)
	stamper.Restamp(&e, &h, message.Stamp{Role: message.CustodyNumbered, Stream: at.Epoch, Number: int64(at.Seq)})
	return e, h
}

// outgoing returns a message as it is sent. Its record is valid until the unit stamps another.
func (f *Flow) outgoing(r ref) Outgoing {
	out := Outgoing{f.position(r.seq), r.entry(), r.slot().spooled}
	if r.slot().custody == message.CustodyUnnumbered {
		out.Entry, _ = f.numbered(r, &f.Unit().stamper)
	}
	return out
}

// handOver is called for a message that the next node has taken, before it leaves the lane.
func (f *Flow) handOver(r ref) {
	if r.slot().custody == message.NoCustody || !f.lane.queue.policy.Custody.Copies {
		f.unprotected += int64(r.slot().messages)
	}
	switch {
	case r.slot().custody != message.CustodyUnnumbered:
	case f.lane.queue.policy.Custody.Copies:
		f.keepCopy(r, &f.Unit().stamper)
	case r.seq/custody.BlockNumbers != f.delivered.Seq/custody.BlockNumbers:
		f.extendStream(r.seq) // so that the destination is told now and then what it may forget
	}
}

func (f *Flow) keepCopy(r ref, stamper *message.Stamper) (message.Entry, message.Header) {
	e, h := f.numbered(r, stamper)
	tx := &f.Unit().tx
	tx.Append(tx.Queue(copiesName(f.lane.queue.name.Queue, h.Custody.Stream)), &e, &h)
	f.extendStream(r.seq)
	return e, h
}

func (f *Flow) extendStream(seq uint64) {
	u, name := f.Unit(), f.lane.queue.name
	streamTable.Set(u.onDisk.notes, streamKey(f.position(seq).Epoch), Stream{name.Queue, name.Cluster, f.lane.priority, int64(seq) + 1})
	u.noteCustodyWork()
}

// MayUnbindCustody reports whether UnbindCustody may succeed for a message of the send queue.
func (tx *ReadTx) MayUnbindCustody(q *Queue) bool {
	for _, l := range q.lanes {
		if q.policy.Custody.Supported && !l.flow.attached && l.head < l.end {
			return true
		}
	}
	return false
}

// UnbindCustody lets a bound message take another route to the same queue, if its destination would drop a repeat.
// It gives an unnumbered message its number, in m, and keeps its copy. So the caller must then move the message, and
// must do so for a lane's unnumbered messages in their order.
func (tx *Tx) UnbindCustody(m *Stored) bool {
	l := m.ref.seg.lane
	if !l.queue.policy.Custody.Supported || l.flow.attached || m.Header.Custody.Role == message.NoCustody {
		return false
	}
	if m.Header.Custody.Role == message.CustodyUnnumbered {
		m.Entry, m.Header = l.flow.keepCopy(m.ref, new(message.Stamper))
	}
	return true
}

// Withdraw tells the origin of a message that an operator is taking it off its way, so that it is not sent again.
// It does nothing for a message that is not in custody.
func (tx *Tx) Withdraw(m *Stored) {
	m.ref.seg.lane.queue.notifyOrigin(m.ref, message.CustodySettled, "")
}

// notifyOrigin tells the origin of a numbered message in a send queue that it goes no further.
func (q *Queue) notifyOrigin(r ref, outcome message.CustodyRole, reason string) {
	if q.name.Kind != Send || r.slot().custody != message.CustodyNumbered {
		return
	}
	var h message.Header
	r.header(&h)
	h.Custody.Role = outcome
	q.unit.tx.sendReport(h.Origin, h.Custody, []byte(reason))
}

// reportPriority is that of all reports, so that they keep their order: a notice must not fall behind an answer that
// misses its message.
const reportPriority = 8

// sendReport addresses a report to sys.events, because relays of the earlier release know that queue at every node.
func (tx *Tx) sendReport(origin string, stamp message.Stamp, body []byte) {
	tx.Report(plan.SysEvents+"@"+origin, &message.Header{Custody: stamp, Priority: reportPriority}, body)
}

func (u *Unit) noteCustodyWork() {
	u.custodyWork = true
	u.opts.CustodyWork.Notify()
}

// TakeCustodyWork reports whether the unit has been opened, or has gained copies or reports, since the last call.
func (u *Unit) TakeCustodyWork() (work bool) {
	u.whileOpen(func() { work, u.custodyWork = u.custodyWork, false })
	return work
}
