package topiclog

import (
	"cmp"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/queue"
)

// A window is how much each lane of a group's or a neighbour's queue may hold. The rest of the backlog stays in the log.
const (
	WindowMessages = 65536
	WindowBytes    = 32 << 20 // or a quarter of the log, if that is less

	// The connected neighbours that are behind in a log divide sharedWindowBytes, but each gets minWindowBytes.
	sharedWindowBytes = 64 << 20
	minWindowBytes    = 64 << 10
	// readAheadStep is how full the unit may be for a neighbour to get more than that. It leaves room for puts.
	readAheadStep = queue.StepPut - 10
)

// A Copy is a publication on its way from a log to a target.
type Copy struct {
	Log    ID
	Entry  message.Entry
	Header message.Header
}

// A Target takes the publications of a durable reader. Its methods run with the log's unit locked.
type Target interface {
	// Take stores a publication, or else returns the queue that has no room for it. window is in bytes.
	Take(tx *queue.Tx, c *Copy, window int64) (full *queue.Queue)
	// Queue returns the queue in which copies from a log still wait for the reader, or nil if it has them by then.
	Queue(tx *queue.ReadTx, log ID) *queue.Queue
}

// WindowFull reports whether the lane that a message would join holds its window.
func WindowFull(tx *queue.ReadTx, q *queue.Queue, h *message.Header, window int64) bool {
	held := tx.HeldInLane(q, h)
	return held.Messages >= WindowMessages || held.Messages > 0 && held.Bytes >= window
}

// NewNeighbourReader returns the reader for what another broker wants. It is held until its channel is up.
func NewNeighbourReader(peer string, trees *tree.Current) *Reader {
	r := &Reader{peer: peer, patterns: map[string]*Join{}, Durable: Durable{
		Name: "broker/" + peer, Title: "the broker at " + peer, Remedy: "bring its channel up or let its subscribers catch up",
		Target: sendTarget{peer, trees},
	}}
	r.Hold(true)
	return r
}

// A sendTarget is the send queues for another broker.
type sendTarget struct {
	peer  string
	trees *tree.Current
}

func (t sendTarget) Queue(tx *queue.ReadTx, log ID) *queue.Queue {
	return t.open(tx, t.trees.Load().SendQueue(log.Match, t.peer))
}

// open keeps the queue of a broker that has left the network file under its last name.
func (t sendTarget) open(tx *queue.ReadTx, name queue.Name) *queue.Queue {
	name.Via = cmp.Or(name.Via, t.peer)
	return tx.Queue(name)
}

func (t sendTarget) Take(tx *queue.Tx, c *Copy, window int64) *queue.Queue {
	e, h := &c.Entry, &c.Header
	q := t.open(tx.ReadTx, t.trees.Load().Route(c.Log.Match, t.peer, e))
	load, held := queue.LoadOf(h, len(e.Record)), tx.HeldInLane(q, h)
	stored := held.Disk + held.Memory // with the headers, which may be most of it
	if WindowFull(tx.ReadTx, q, h, window) || stored >= minWindowBytes && (stored >= window || !tx.Fits(q, load, readAheadStep)) {
		return q
	}
	switch err := tx.Admit(q, load, queue.StepTransit); {
	case err == nil:
		tx.Append(q, e, h)
	case queue.Temporary(err):
		return q
	default:
		tx.DeadLetter(e, h, q.Name().Queue, "refused: "+err.Error())
	}
	return nil
}
