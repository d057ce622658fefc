// Package flow is the protocol that moves flows over one session: a Sender at one end and a Receiver at the other.
//
// Both are state machines. Each belongs to one Loop, which gives it frames, the time and the results of its jobs.
// They start no goroutine and touch neither the network nor the disk themselves, so a test can run them under any
// schedule. The loop's duties are:
//
//  1. Pass each frame to Handle. Control frames keep their order; pieces need not.
//  2. For a Sender, call Sendable when a flow has grown, and Pump after every event.
//  3. For a Receiver, take no pieces while it is Full.
//  4. At the end call Stop, and go on until no job is left. Only then may another session with the peer begin.
package flow

import (
	"time"

	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/transfer"
)

// maxFlows is the most flows that are open in one direction of a session.
const maxFlows = 4096

// A Loop is the goroutine that owns a Sender or a Receiver.
type Loop interface {
	transfer.Loop
	// Post has f run on the loop. Any goroutine may call it, and it does not block.
	Post(f func())
	// After has f run on the loop once d has passed.
	After(d time.Duration, f func())
}

// A Link carries frames; see link.Link. It copies what it is given.
type Link interface {
	Room() int
	ControlRoom() int
	SendPiece(parts ...[]byte)
	SendControl(parts ...[]byte)
}

// A Source is a flow in the sender's store; see queue.Flow. Only Resume, Ack and Abandon may wait for a commit.
// It may also be a DeltaSource or an OfferSource.
type Source interface {
	ID() queue.FlowID
	Held() int64
	Epochs() []uint64
	Resume(marks []queue.Mark)
	ReadWhile(take func(queue.Outgoing) bool)
	Unread() int64
	Ack(seq uint64)
	Abandon(seq uint64, reason string, done func(error))
	Holds(seq uint64) bool
	SetBlocked(reason string)
	Detach()
	OpenBody(hash message.Hash) (transfer.Body, error)
}

// An Intake is a flow in the receiver's store; see queue.Intake. It is called from jobs only, one at a time.
// It may also be a DeltaIntake.
type Intake interface {
	Marks(epochs []uint64, done func([]queue.Mark, error))
	Reserve(m *queue.Incoming, missing int64) (needed bool, err error)
	Check(m *queue.Incoming) error
	Cancel(m *queue.Incoming)
	Accept(messages []queue.Incoming, done func(error)) (taken int, err error)
	OnRoom(wake func())
	Spool() transfer.Spool
	// Announce tells of a body that starts to arrive from nothing. It may run beside the other methods.
	Announce(h message.Header)
	// Relay is called for a spooled message just after Reserve. What it returns is called on the loop if the body turns
	// out to be slow, and starts to offer it to the next nodes.
	Relay(m *queue.Incoming) (start func())
}

// A wire sends frames on a link.
type wire struct {
	link Link
	head []byte
}

func (w *wire) control(f frame.Frame) {
	w.head = f.AppendHead(w.head[:0])
	w.link.SendControl(w.head, f.Data)
}

func (w *wire) piece(f frame.Frame) {
	w.head = f.AppendHead(w.head[:0])
	w.link.SendPiece(w.head, f.Data)
}

// transferRow returns what `transfer ls` knows of a body before any of it has moved.
func transferRow(h *message.Header, destination, direction string) admin.Transfer {
	row := admin.Transfer{ID: h.ID, Name: h.Name, Destination: destination, Direction: direction, Size: h.Size}
	if h.Kind == message.File {
		row.Name = h.Path
	}
	return row
}
