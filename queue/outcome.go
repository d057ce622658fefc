package queue

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/message"
)

// DeadLetter puts a message that was meant for address into the unit's dead-letter queue.
func (tx *Tx) DeadLetter(e *message.Entry, h *message.Header, address, reason string) {
	if h.Custody.Role.IsControl() { // the origin asks again
		return
	}
	dead, header := *e, *h
	message.Restamp(&dead, &header, message.Stamp{}) // its number is settled, and a redrive under it would be dropped
	dead.Dead, dead.For = reason[:min(len(reason), maxReasonBytes)], address
	tx.AuditMessage(audit.Dead, h, address, "", dead.Dead)
	tx.Append(tx.Queue(Name{Queue: tx.unit.opts.DeadQueue}), &dead, &header)
}

const maxReasonBytes = 1024

// deadLetter moves a record to the dead-letter queue.
func (q *Queue) deadLetter(r ref, reason string) {
	var h message.Header
	r.header(&h)
	e, address := r.entry(), q.policy.Address
	if q.name.Kind == Prepared {
		address = e.For
	}
	q.unit.tx.DeadLetter(&e, &h, address, reason)
	q.counts.Dead += h.Count()
	q.lastDeadReason = reason
	q.leave(r, "dead", reason)
}

func (q *Queue) expire(r ref) {
	messages := int64(r.slot().messages)
	q.counts.Expired += messages
	q.audit(audit.Expired, r, "", "")
	if q.policy.DeadLetterExpired {
		var h message.Header
		r.header(&h)
		q.unit.tx.DeadLetter(new(r.entry()), &h, q.policy.Address, fmt.Sprintf("expired: its lifetime of %s ended", h.TTL))
	}
	q.leave(r, "expired", "")
}

// leave finishes a record, and tells its producer why if it asked.
func (q *Queue) leave(r ref, outcome, reason string) {
	if r.slot().receipt && !q.isDeadLetters() && q.name.Kind != Topic {
		var h message.Header
		r.header(&h)
		q.sendReceipt(&h, outcome, reason)
	}
	q.notifyOrigin(r, message.CustodySettled, "")
	r.seg.lane.finish(r)
}

// A receipt is the body of the message that tells a producer what became of its own.
type receipt struct {
	ID     string    `json:"id"`
	Node   string    `json:"node"`
	Queue  string    `json:"queue"`
	Event  string    `json:"event"`
	Time   time.Time `json:"time"`
	Reason string    `json:"reason,omitempty"`
	*receiptFile
}

// A receiptFile is what a receipt adds for a file.
type receiptFile struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
	Hash string `json:"blake3"`
}

// sendReceipt stores a receipt in the same commit as what it reports, so there is exactly one.
func (q *Queue) sendReceipt(of *message.Header, outcome, reason string) {
	opts := &q.unit.opts
	r := receipt{ID: of.ID, Node: opts.Node, Queue: q.name.Queue, Event: outcome, Time: opts.Wall().UTC(), Reason: reason}
	if of.Kind == message.File {
		r.receiptFile = &receiptFile{of.Path, of.Size, of.Hash.String()}
	}
	body, _ := json.Marshal(r) // plain fields
	q.unit.tx.Report(of.Receipt, &message.Header{Type: "receipt", CorrelationID: of.ID, Priority: of.Priority}, body)
}

// Report sends a small message of the node's own to queue@node. It is never refused for lack of room.
func (tx *Tx) Report(address string, h *message.Header, body []byte) {
	e := tx.ownRecord(h, body)
	if to := tx.unit.opts.Host.Route(tx, address); to != nil {
		tx.Append(to, e, h)
	} else {
		tx.DeadLetter(e, h, address, "unknown destination "+address)
	}
}

// ownRecord fills in the header of a small message of the node's own, and encodes it.
func (tx *Tx) ownRecord(h *message.Header, body []byte) *message.Entry {
	u := tx.unit
	h.ID, h.Origin, h.PutAt, h.Size = u.ids.Next(), u.opts.Node, u.opts.Wall(), int64(len(body))
	record, _ := message.Encode(h, body) // such a header is far below the limit
	return &message.Entry{Record: record}
}
