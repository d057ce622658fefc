package queue

import (
	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/message"
)

// A journal numbers and chains the unit's audit records, and writes them with the batch in which they were made.
type journal struct {
	notes *notes
	open  audit.Run // the records that are not in the notes yet
	bytes int       // of those
	wrote bool      // the open batch has records
}

func newJournal(n *notes) *journal {
	head, _ := auditHeadTable.Get(n, "") // without one, a new chain begins
	return &journal{notes: n, open: audit.Run{From: head, To: head}}
}

func (j *journal) add(record []byte) {
	j.open.Add(record)
	j.bytes, j.wrote = j.bytes+len(record), true
	if len(j.open.Records) == audit.RunRecords || j.bytes >= audit.RunBytes {
		j.writeRun()
	}
}

func (j *journal) writeRun() {
	AuditJournalTable.Set(j.notes, audit.Key(j.open.From.Next), j.open)
	j.open, j.bytes = audit.Run{From: j.open.To, To: j.open.To}, 0
}

// seal ends a batch, and reports whether that has records.
func (j *journal) seal() bool {
	if !j.wrote {
		return false
	}
	if len(j.open.Records) > 0 {
		j.writeRun()
	}
	auditHeadTable.Set(j.notes, "", j.open.To)
	j.wrote = false
	return true
}

// AuditNotes returns the notes of the audit trail, which lie apart because none of them ever ends by itself.
func (tx *ReadTx) AuditNotes() NoteReader { return tx.unit.journal.notes }

// AuditNotes returns the notes of the audit trail.
func (tx *Tx) AuditNotes() NoteWriter { return tx.unit.journal.notes }

// DiskIsLow reports whether the disk has less room than the node is to leave free.
func (tx *ReadTx) DiskIsLow() bool { return tx.unit.quota.freeDisk < tx.unit.quota.minFree() }

// Audit adds a record, with the time, to the unit's audit trail. It commits with whatever else tx does.
func (tx *Tx) Audit(r audit.Record) {
	r.Time = tx.unit.opts.Wall()
	record := r.Append(make([]byte, 0, 160))
	tx.unit.committer.open.bytes += len(record)
	tx.unit.journal.add(record)
}

// Audits reports whether a message for an address is recorded. Files and groups always are.
func (tx *ReadTx) Audits(h *message.Header, address string) bool {
	return tx.unit.audits(h.Kind, address) && !h.Custody.Role.IsControl()
}

func (u *Unit) audits(kind message.Kind, address string) bool {
	return kind != message.Bytes || u.opts.AuditsBytes != nil && u.opts.AuditsBytes(address)
}

// AuditMessage records an event of a message for an address, if such a message is recorded.
func (tx *Tx) AuditMessage(event audit.Event, h *message.Header, address, user, detail string) {
	if tx.Audits(h, address) {
		r := audit.About(event, h, address)
		r.User, r.Detail = user, detail
		tx.Audit(r)
	}
}

// Address returns the queue's address, as audit records and dead letters name it.
func (m *Stored) Address() string { return m.ref.seg.lane.queue.policy.Address }

// audit records the end of a message in q. The copies in custody are not the message, and have no records.
func (q *Queue) audit(event audit.Event, r ref, user, detail string) {
	address := q.policy.Address
	if q.name.Kind == Custody || !q.unit.audits(r.slot().kind, address) {
		return
	}
	var h message.Header
	r.header(&h)
	switch q.name.Kind {
	case Topic:
		address, detail = "", "in the topic's log"
	case Prepared:
		return // it was never put
	}
	q.unit.tx.AuditMessage(event, &h, address, user, detail)
}

// AckAs is Ack that the audit trail records as another event than a consumption.
func (tx *Tx) AckAs(c *Consumer, tag uint64, event audit.Event, detail string) {
	r := c.leased(tag)
	c.leases.remove(tag)
	c.acknowledge(r, event, detail)
}

// SetUser names the user whose acknowledgements c makes.
func (c *Consumer) SetUser(user string) { c.whileOpen(func() { c.user = user }) }
