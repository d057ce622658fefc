package queue

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/message"
)

// Kind says what a queue is for. Kinds are stored, so their numbers never change.
type Kind uint8

const (
	Local    Kind = iota
	Send          // messages on their way to a neighbour
	Prepared      // two-phase puts that are not decided
	Topic         // retained publications
	Group         // the publications that a consumer group is working on
)

// Name identifies a queue within its unit.
type Name struct {
	Kind    Kind
	Queue   string // for a send queue, the final destination as queue@node
	Via     string // a send queue's next hop
	Cluster string // set on a send queue whose messages may go to another member of this cluster
}

// Policy is a queue's settings.
type Policy struct {
	MaxMessages, MaxBytes     int64 // 0: no limit
	Retries                   int
	RetryDelay, MaxRetryDelay time.Duration
	Lifetime                  time.Duration // of messages that have none of their own; 0: no end
	AckTimeout                time.Duration
	Ordered                   bool
	DeadLetterExpired         bool
	Sticky                    bool   // with Ordered: each key stays with one consumer
	Address                   string // how dead letters name this queue, and where a redrive sends them
}

// Queue is the lanes under one name.
type Queue struct {
	unit   *Unit
	name   Name
	policy Policy
	paused bool
	lanes  []*lane // by rank

	held, reserved Load
	full           string // why the last message was refused, until there is room
	refusedAt      instant

	plain     []*Consumer
	turn      int
	selecting map[term][]*Consumer
	alerted   map[*Consumer]struct{} // selecting consumers that may find something
	probing   map[*Consumer]struct{}
	keys      map[string]*keyState // of an ordered queue
	keysLost  bool                 // damage may have taken a record that had its key's turn
	owners    *owners              // of a sticky queue
	changed   chan struct{}

	counts, reported Counts
	damaged          int64
	lastDead         string
	fullReportedAt   instant
}

// Counts are the messages that have passed since the unit was opened.
type Counts struct{ In, Out, Expired, Dead int64 }

// Queue returns the queue with this name. One that has never held a message is not stored.
func (tx *ReadTx) Queue(name Name) *Queue {
	u := tx.unit
	q := u.queues[name]
	if q == nil {
		q = &Queue{unit: u, name: name}
		q.paused = pausedTable.Has(tx.Notes(false), q.pauseNote())
		q.setPolicy(u.opts.Host.Policy(name))
		u.queues[name] = q
	}
	return q
}

// Queue is Tx.Queue from outside a Tx.
func (u *Unit) Queue(name Name) (q *Queue, err error) {
	err = u.View(func(tx *ReadTx) { q = tx.Queue(name) })
	return q, err
}

// Queues returns the queues that have been used, in no order.
func (tx *ReadTx) Queues() []*Queue {
	queues := make([]*Queue, 0, len(tx.unit.queues))
	for _, q := range tx.unit.queues {
		queues = append(queues, q)
	}
	return queues
}

// Name returns the queue's name.
func (q *Queue) Name() Name { return q.name }

// Unit returns the queue's unit.
func (q *Queue) Unit() *Unit { return q.unit }

// String names the queue in a sentence.
func (q *Queue) String() string {
	node := q.unit.opts.Node
	switch q.name.Kind {
	case Send:
		return fmt.Sprintf("the send queue for %s at %s", q.name.Queue, node)
	case Prepared:
		return "the prepared messages at " + node
	case Topic:
		return fmt.Sprintf("the log of topics %s at %s", q.name.Queue, node)
	case Group:
		return fmt.Sprintf("consumer group %s at %s", q.name.Queue, node)
	}
	return fmt.Sprintf("queue %s@%s", q.name.Queue, node)
}

func (q *Queue) isDeadLetters() bool {
	return q.name.Kind == Local && q.name.Queue == q.unit.opts.DeadQueue
}

func (q *Queue) setPolicy(p Policy) {
	reorder := p.Ordered != q.policy.Ordered && q.name.Kind != Send
	q.policy, q.full = p, ""
	if reorder {
		q.resetKeys()
		q.dispatch()
	}
}

func (q *Queue) pauseNote() string { return fmt.Sprintf("%d/%s", q.name.Kind, q.name.Queue) }

// loadPaused opens the paused queues that have never held a message, so that they are listed and can be resumed.
func (u *Unit) loadPaused() {
	stored := map[string]bool{}
	for _, q := range u.queues {
		stored[q.pauseNote()] = true
	}
	for _, kind := range []Kind{Local, Send} {
		prefix := (&Queue{name: Name{Kind: kind}}).pauseNote()
		for _, note := range pausedTable.Keys(u.tx.Notes(false), prefix) {
			if !stored[note] {
				u.tx.Queue(Name{Kind: kind, Queue: note[len(prefix):]})
			}
		}
	}
}

// SetPaused stops or restarts deliveries from q, or sending if it is a send queue. It still takes messages.
func (tx *Tx) SetPaused(q *Queue, paused bool) {
	q.paused = paused
	if paused {
		pausedTable.Set(tx.Notes(false), q.pauseNote(), struct{}{})
		return
	}
	pausedTable.Delete(tx.Notes(false), q.pauseNote())
	q.alertAllSelectors()
	q.dispatch()
	for _, l := range q.lanes {
		if l.flow != nil {
			q.unit.opts.Host.Sendable(l.flow)
		}
	}
}

// Append adds a message to q, whether or not there is room: see Admit. h is the decoded header of e's record, which
// is copied. A spooled body must be in the unit's spool, pinned or already referred to.
func (tx *Tx) Append(q *Queue, e *message.Entry, h *message.Header) {
	q.lane(h.Priority, h.Transient).append(e, h)
	q.counts.In += h.Count()
	if h.Receipt != "" && q.name.Kind == Local && !q.isDeadLetters() {
		q.sendReceipt(h, "arrived", "")
	}
}

// DeadLetter puts a message that was meant for address into the unit's dead-letter queue.
func (tx *Tx) DeadLetter(e *message.Entry, h *message.Header, address, reason string) {
	dead := *e
	dead.Dead, dead.For = reason[:min(len(reason), maxReasonBytes)], address
	tx.Append(tx.Queue(Name{Queue: tx.unit.opts.DeadQueue}), &dead, h)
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
	q.lastDead = reason
	q.leave(r, "dead", reason)
}

func (q *Queue) expire(r ref) {
	messages := int64(r.slot().messages)
	q.counts.Expired += messages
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
}

// sendReceipt stores a receipt in the same commit as what it reports, so there is exactly one.
func (q *Queue) sendReceipt(of *message.Header, outcome, reason string) {
	opts := &q.unit.opts
	body, _ := json.Marshal(receipt{of.ID, opts.Node, q.name.Queue, outcome, opts.Wall().UTC(), reason}) // plain fields
	q.unit.tx.Report(of.Receipt, &message.Header{Type: "receipt", CorrelationID: of.ID, Priority: of.Priority}, body)
}

// Report sends a small message of the node's own to queue@node. It is never refused for lack of room.
func (tx *Tx) Report(address string, h *message.Header, body []byte) {
	u := tx.unit
	h.ID, h.Origin, h.PutAt, h.Size = u.ids.Next(), u.opts.Node, u.opts.Wall(), int64(len(body))
	record, _ := message.Encode(h, body) // such a header is far below the limit
	e := &message.Entry{Record: record}
	if to := u.opts.Host.Route(tx, address); to != nil {
		tx.Append(to, e, h)
	} else {
		tx.DeadLetter(e, h, address, "unknown destination "+address)
	}
}

// report raises one event for all that happened to the queue since the last, so that a flood makes few.
func (q *Queue) report() {
	u := q.unit
	if n := q.counts.Expired - q.reported.Expired; n > 0 {
		u.event(event.Expired, q.name.Queue, "%d expired in %s", n, q)
	}
	if n := q.counts.Dead - q.reported.Dead; n > 0 {
		u.event(event.DeadLetter, q.name.Queue, "%d from %s went to %s; the last because: %s", n, q, u.opts.DeadQueue, q.lastDead)
	}
	q.reported = q.counts
	if q.full != "" && (q.fullReportedAt == 0 || u.now.sub(q.fullReportedAt) > 10*time.Minute) {
		q.fullReportedAt = u.now
		u.event(event.QueueFull, q.name.Queue, "%s", q.full)
	}
	// The room may have come from elsewhere, or only one large message was too much.
	if q.full != "" && u.now.sub(q.refusedAt) > 3*time.Second && q.admit(Load{1, 1, 1, 0}, StepPut) == nil {
		q.full = ""
	}
}

// Changed returns a channel that closes when the queue next gains visible messages, or the unit stops.
func (tx *ReadTx) Changed(q *Queue) <-chan struct{} {
	if q.changed == nil {
		q.changed = make(chan struct{})
	}
	return q.changed
}

func (q *Queue) notify() {
	if q.changed != nil {
		close(q.changed)
		q.changed = nil
	}
}

// Sync waits until every earlier change to the unit is on disk.
func (u *Unit) Sync(ctx context.Context) error {
	return u.UpdateWait(ctx, func(*Tx) error { return nil })
}
