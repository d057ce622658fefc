package queue

import (
	"fmt"
	"time"

	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/fault"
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
	Custody       // the copies of one stream; Via is its id
	Reports       // the answers and notices for this node's streams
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
	Custody                   CustodyPolicy
}

// Queue is the lanes under one name. All but its unit and its name are guarded by the unit's lock.
type Queue struct {
	unit    *Unit
	name    Name
	policy  Policy
	paused  bool
	removed bool
	lanes   []*lane // by rank
	changed chan struct{}

	held, reserved Load
	refusal        *fault.Error // why the last message found no room, until there is some
	refusedAt      instant

	plain      []*Consumer // those without a selector, who take turns
	nextPlain  int
	selections selections
	probing    set[*Consumer]
	turns      turns   // of an ordered queue
	owners     *owners // of a sticky queue
	progress   progress

	tally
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
	case Custody:
		return fmt.Sprintf("the copies in custody for %s at %s", q.name.Queue, node)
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

func (q *Queue) consumers() int { return len(q.plain) + len(q.selections.all) - len(q.selections.idle) }

// SetPolicy gives q the policy that the host would now answer with, without asking for that of every queue.
func (tx *Tx) SetPolicy(q *Queue, p Policy) { q.setPolicy(p) }

func (q *Queue) setPolicy(p Policy) {
	reorder := p.Ordered != q.policy.Ordered && q.name.Kind != Send
	q.policy, q.refusal = p, nil
	if reorder {
		q.resetTurns()
		q.dispatch()
	}
}

// SetPaused stops or restarts deliveries from q, or sending if it is a send queue. It still takes messages.
func (tx *Tx) SetPaused(q *Queue, paused bool) {
	q = q.current()
	q.paused = paused
	if paused {
		pausedTable.Set(tx.Notes(false), pausedKey(q.name), struct{}{})
		return
	}
	pausedTable.Delete(tx.Notes(false), pausedKey(q.name))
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
	q = q.current()
	if h.Custody.Role.IsControl() {
		q, e = q.forControl(*e)
	} else if q.takesIntoCustody(h) {
		e, h = new(*e), new(*h)
		tx.unit.stamper.Restamp(e, h, message.Stamp{Role: message.CustodyUnnumbered})
	}
	q.lane(h.Priority, h.Transient).append(e, h)
	q.counts.In += h.Count()
	if q.name.Kind == Group || q.name.Kind == Local && !q.isDeadLetters() {
		tx.AuditMessage(audit.Arrived, h, q.policy.Address, "", "")
	}
	if h.Receipt != "" && q.name.Kind == Local && !q.isDeadLetters() {
		q.sendReceipt(h, "arrived", "")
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
