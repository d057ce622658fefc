package queue

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
)

// KeepMarks is how long a mark is remembered after its last use.
const KeepMarks = 90 * 24 * time.Hour

// Incoming is a message that a neighbour offers.
type Incoming struct {
	Position
	message.Entry
	Header message.Header // decoded from the record, and so known to be well formed

	reserved *Reservation
}

// A Sink decides where the messages of an incoming flow go. Its methods run with the unit locked.
type Sink interface {
	// Choose returns the queue for m, and the step at which it is refused for lack of room.
	// An error with the code fault.Full makes the flow wait, and any other refuses m for good.
	Choose(tx *Tx, m *Incoming) (*Queue, Step, error)
	// Store appends m to the chosen queue, which has room.
	Store(tx *Tx, q *Queue, m *Incoming)
}

// An Intake stores one incoming flow, each message once. One goroutine uses it at a time.
//
// An error with the code fault.Full, fault.Damaged, fault.Closed or fault.Internal means "not now".
// Any other refuses the message for good.
type Intake struct {
	unit      *Unit
	sink      Sink
	markKey   string // which an epoch completes
	transient bool
	waiting   atomic.Bool // for room
}

// Intake returns the intake for a flow from peer.
func (u *Unit) Intake(peer string, id FlowID, sink Sink) *Intake {
	return &Intake{
		unit: u, sink: sink, transient: id.Transient,
		markKey: fmt.Sprintf("%s/%s/%s/%s/%d/", peer, id.Unit, id.To, id.Cluster, id.Priority),
	}
}

// Unit returns the unit whose spool must have a message's body before it is accepted.
func (in *Intake) Unit() *Unit { return in.unit }

func (in *Intake) mark(tx *Tx, epoch uint64) Mark {
	mark, _ := markTable.Get(tx.Notes(in.transient), key(in.markKey, epoch))
	mark.Epoch = epoch
	return mark
}

func (in *Intake) setMark(tx *Tx, m Mark) {
	markTable.SetFor(tx.Notes(in.transient), key(in.markKey, m.Epoch), m, KeepMarks)
}

// Marks answers with the mark of each epoch, once those are on disk. done must not block.
func (in *Intake) Marks(epochs []uint64, done func([]Mark, error)) {
	marks := make([]Mark, len(epochs))
	err := in.unit.Update(func(tx *Tx) error {
		for i, epoch := range epochs {
			marks[i] = in.mark(tx, epoch)
			if marks[i].Seq != 0 {
				in.setMark(tx, marks[i]) // asking is a use
			}
		}
		return nil
	}, func(err error) { done(marks, err) })
	if err != nil {
		done(nil, err)
	}
}

// Reserve holds room for m until it is accepted or cancelled. Its body still needs missing bytes of disk. Reserve
// every message from the first whose body is missing on, in order, so that no later one takes an earlier one's room.
// It reports false for a message that is already stored, which Accept will pass over and whose body is not needed.
func (in *Intake) Reserve(m *Incoming, missing int64) (needed bool, err error) {
	err = in.unit.Update(func(tx *Tx) error {
		needed = m.Seq > in.mark(tx, m.Epoch).Seq
		if !needed || m.reserved != nil {
			return nil
		}
		q, step, err := in.sink.Choose(tx, m)
		if err != nil {
			return err
		}
		needed = !(&custodyArrivals{tx: tx}).isRepeat(q, &m.Header)
		if !needed || m.Header.Custody.Role.IsControl() && q.name.Kind == Local {
			return nil
		}
		load := LoadOf(&m.Header, len(m.Record))
		load.Disk += missing
		m.reserved, err = tx.Reserve(q, load, step)
		return err
	}, nil)
	return needed, err
}

// Check returns the error that would refuse m for good, if there is one. It does not store m.
func (in *Intake) Check(m *Incoming) error {
	err := in.unit.Update(func(tx *Tx) error {
		q, step, err := in.sink.Choose(tx, m)
		if err != nil {
			return err
		}
		if refusal := q.checkRoom(LoadOf(&m.Header, len(m.Record)), step); refusal != nil {
			return refusal
		}
		return nil
	}, nil)
	if Temporary(err) {
		return nil
	}
	return err
}

// Cancel gives back the room that was reserved for m, if any.
func (in *Intake) Cancel(m *Incoming) {
	m.reserved.Cancel()
	m.reserved = nil
}

// Accept stores messages in order, together with their mark, and passes over those at or below it. It returns how
// many it took, and if that is not all, why it stopped. If it took any, done runs once they are synced, and must not
// block. Records are copied. Accept waits while the committer is behind.
func (in *Intake) Accept(messages []Incoming, done func(error)) (taken int, err error) {
	for taken < len(messages) && err == nil {
		var stopped error
		var n int
		err = in.unit.Update(func(tx *Tx) error {
			n, stopped = in.accept(tx, messages[taken:])
			return nil
		}, nil)
		if err == nil {
			taken, err = taken+n, stopped
		}
	}
	if taken > 0 {
		in.unit.afterSync(done)
	}
	return taken, err
}

// accept takes messages of one epoch until the batch is full.
func (in *Intake) accept(tx *Tx, messages []Incoming) (taken int, err error) {
	mark := in.mark(tx, messages[0].Epoch)
	before, custody := mark.Seq, custodyArrivals{tx: tx}
	defer custody.flush()
	for ; taken < len(messages) && messages[taken].Epoch == mark.Epoch && !tx.Full(); taken++ {
		m := &messages[taken]
		if m.Seq > mark.Seq {
			err = in.store(tx, m, &custody)
			if err != nil {
				break
			}
			mark.Seq, mark.ID = m.Seq, m.Header.ID
		}
		tx.Release(m.reserved)
		m.reserved = nil
	}
	if mark.Seq != before {
		in.setMark(tx, mark)
	}
	return taken, err
}

// store appends a message that is new to the flow, if there is room for it.
func (in *Intake) store(tx *Tx, m *Incoming, custody *custodyArrivals) error {
	q, step, err := in.sink.Choose(tx, m)
	if err != nil || custody.absorb(q, m) {
		return err
	}
	if m.reserved == nil {
		if err := tx.Admit(q, LoadOf(&m.Header, len(m.Record)), step); err != nil {
			return err
		}
	}
	in.sink.Store(tx, q, m)
	custody.stored(q, &m.Header)
	return nil
}

// OnRoom calls wake once, when the unit may have more room than it has now. wake must not block. It can miss room
// that has just been made, and other reasons to wait end without notice, so try again every second too.
func (in *Intake) OnRoom(wake func()) {
	if in.waiting.Swap(true) {
		return
	}
	in.unit.whileOpen(func() {
		in.unit.quota.onRoom(func() {
			in.waiting.Store(false)
			wake()
		})
	})
}

// Temporary reports whether an error of an Intake means "not now".
func Temporary(err error) bool {
	if err == nil {
		return false
	}
	code := fault.CodeOf(err)
	return code == fault.Full || code == fault.Damaged || code == fault.Closed || code == fault.Internal
}
