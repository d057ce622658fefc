package queue

import (
	"github.com/postroad-mq/postroad/internal/custody"
	"github.com/postroad-mq/postroad/internal/message"
)

// blocksPerProbe bounds the blocks that one probe deletes. Any others go with later probes, or when their time is up.
const blocksPerProbe = 1000

// custodyArrivals is a destination's side of custody, for one turn at the unit. flush must end the turn.
type custodyArrivals struct {
	tx   *Tx
	rows *ledgerRows // of the last stream; messages come in runs
}

// absorb deals with a record for q that needs no room there, and reports whether it was one: a repeat, a probe or a
// report.
func (a *custodyArrivals) absorb(q *Queue, m *Incoming) bool {
	h := &m.Header
	switch role := h.Custody.Role; {
	case q.name.Kind != Local || !role.IsControl():
		return a.isRepeat(q, h)
	case role == message.CustodyProbe:
		probe, err := custody.ReadProbe(m.Record.Body())
		if err == nil { // one that cannot be read has no answer
			a.answer(h, a.ledger(h).Answer(probe))
		}
	default:
		a.tx.Append(q, &m.Entry, h)
	}
	return true
}

func (a *custodyArrivals) isRepeat(q *Queue, h *message.Header) bool {
	return q.name.Kind == Local && h.Custody.Role == message.CustodyNumbered && a.ledger(h).Has(h.Custody.Number)
}

// stored notes that a message has entered q.
func (a *custodyArrivals) stored(q *Queue, h *message.Header) {
	if q.name.Kind != Local || h.Custody.Role != message.CustodyNumbered {
		return
	}
	a.ledger(h).Add(h.Custody.Number)
	if !a.rows.exists { // an empty answer tells the origin that this node knows custody
		a.rows.SetFloor(0)
		a.tx.sendReport(h.Origin, message.Stamp{Role: message.CustodyAnswer, Stream: h.Custody.Stream}, nil)
	}
}

func (a *custodyArrivals) answer(probe *message.Header, answer custody.Answer) {
	if answer.Serial != 0 {
		a.tx.sendReport(probe.Origin, message.Stamp{Role: message.CustodyAnswer, Stream: probe.Custody.Stream}, answer.Append(nil))
	}
}

func (a *custodyArrivals) ledger(h *message.Header) custody.Ledger {
	if a.rows == nil || a.rows.stream != h.Custody.Stream || a.rows.origin != h.Origin {
		a.flush()
		a.rows = &ledgerRows{notes: a.tx.Notes(false), origin: h.Origin, stream: h.Custody.Stream, index: -1}
		a.rows.floor, a.rows.exists = ledgerFloorTable.Get(a.rows.notes, a.rows.key())
	}
	return custody.Ledger{Rows: a.rows}
}

func (a *custodyArrivals) flush() {
	if a.rows != nil {
		a.rows.flush()
	}
}

// ledgerRows is the custody.Rows of one stream. It holds one block back, which a run of messages shares.
type ledgerRows struct {
	notes  NoteWriter
	origin string
	stream uint64
	floor  int64
	exists bool

	index   int64
	block   custody.Block
	changed bool
}

func (r *ledgerRows) key() string                 { return key(r.origin+"/", r.stream) }
func (r *ledgerRows) blockKey(index int64) string { return key(r.key(), uint64(index)) }
func (r *ledgerRows) Floor() int64                { return r.floor }

func (r *ledgerRows) SetFloor(floor int64) {
	r.flush()
	if last := floor/custody.BlockNumbers - 1; last >= r.floor/custody.BlockNumbers {
		// Listing finds only committed blocks. The newest may not be, so those are named.
		for index := max(r.floor/custody.BlockNumbers, last-8); index <= last; index++ {
			ledgerBlockTable.Delete(r.notes, r.blockKey(index))
		}
		for _, key := range ledgerBlockTable.KeysFrom(r.notes, r.key(), "", blocksPerProbe) {
			if key <= r.blockKey(last) {
				ledgerBlockTable.Delete(r.notes, key)
			}
		}
	}
	r.floor, r.exists = floor, true
	ledgerFloorTable.SetFor(r.notes, r.key(), floor, KeepMarks)
}

func (r *ledgerRows) Block(index int64) custody.Block {
	if index != r.index {
		r.flush()
		r.index = index
		r.block, _ = ledgerBlockTable.Get(r.notes, r.blockKey(index))
	}
	return r.block
}

func (r *ledgerRows) SetBlock(index int64, b custody.Block) {
	if index != r.index {
		r.flush()
	}
	r.index, r.block, r.changed = index, b, true
}

func (r *ledgerRows) flush() {
	if r.changed {
		ledgerBlockTable.SetFor(r.notes, r.blockKey(r.index), r.block, KeepMarks)
		r.changed = false
	}
}
