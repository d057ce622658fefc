package amqp

import (
	"bytes"
	"cmp"
	"strconv"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/gateway/amqp/codec"
	"github.com/postroad-mq/postroad/node/internal/session"
)

// maxTransactions leaves room for each session to declare its next before it has discharged its last.
const maxTransactions = 2 * maxSessions

// A transaction is kept in memory. While it is open, it is the reader's own.
type transaction struct {
	coordinator *receiver
	puts        []session.Put
	outcomes    []plannedOutcome
	bytes       int
	refusal     error // of one of its parts, so that it can only roll back
}

// A plannedOutcome is what a commit does with a delivery.
type plannedOutcome struct {
	delivery *delivery
	outcome  message.Outcome
	reason   string
	final    bool // false for the acceptance of a group's member that is not its last
}

var errNoTransaction = withCondition(conditionNoTransaction,
	fault.New(fault.NotFound, "the transaction is not open").WithRemedy("declare it first"))

// coordinate runs a declare or a discharge.
func (c *connection) coordinate(coordinator *receiver, a answer, request codec.Value) {
	kind, list := request.Described()
	fields := list.Fields(codec.List)
	switch kind {
	case codec.IsDeclare:
		id, err := c.declare(coordinator, fields.Next())
		a.state = codec.State{Outcome: codec.IsDeclared, Transaction: id}
		c.answers.expect(a)(err)
	case codec.IsDischarge:
		id, rollBack := string(fields.Binary()), fields.Bool()
		a.state = codec.State{Outcome: codec.IsAccepted}
		c.discharge(a, id, rollBack)
	default:
		c.answers.expect(a)(outOfPlace("a message to the coordinator that is no declare or discharge"))
	}
}

func (c *connection) declare(coordinator *receiver, globalID codec.Value) (id string, err error) {
	if !globalID.IsNull() {
		return "", withCondition(conditionNotImplemented,
			fault.New(fault.Invalid, "the node has no distributed (XA) transactions").WithRemedy("use a local one"))
	} else if len(c.transactions) == maxTransactions {
		return "", fault.New(fault.Full, "one connection may have %d transactions open", maxTransactions).
			WithRemedy("commit or roll back some")
	}
	c.lastTransaction++
	id = strconv.FormatUint(c.lastTransaction, 10)
	c.transactions[id] = &transaction{coordinator: coordinator}
	return id, nil
}

// grow makes room for one more part of a transaction.
func (c *connection) grow(t *transaction, size int) error {
	if err := c.GrowTransaction(size); err != nil {
		return err
	}
	t.bytes += size
	return nil
}

// putInTransaction keeps a put for the commit. A client does not wait for the answer, so a refusal fails that too.
func (c *connection) putInTransaction(id string, put *session.Put, refusal error) error {
	t := c.transactions[id]
	if t == nil {
		return errNoTransaction
	}
	if refusal == nil && t.refusal == nil {
		refusal = c.grow(t, put.TransactionBytes())
	}
	t.refusal = cmp.Or(t.refusal, refusal)
	if t.refusal == nil {
		put.Body = bytes.Clone(put.Body)
		t.puts = append(t.puts, *put)
	}
	return nil
}

// settleInTransaction keeps a delivery's outcome for the commit.
func (c *connection) settleInTransaction(t *transaction, planned plannedOutcome) {
	if t.refusal == nil {
		t.refusal = c.grow(t, session.OperationBytes)
	}
	if planned.delivery.enlist(t) || planned.final {
		t.outcomes = append(t.outcomes, planned)
	}
}

func (c *connection) discharge(a answer, id string, rollBack bool) {
	t := c.transactions[id]
	if t == nil {
		c.answers.expect(a)(errNoTransaction)
		return
	}
	delete(c.transactions, id)
	defer c.EndTransaction(t.bytes)
	if rollBack {
		t.finish(false)
		c.answers.expect(a)(nil)
		return
	}
	a.before = func(refusal error) { t.finish(refusal == nil) }
	done := c.answers.expect(a)
	if t.refusal != nil {
		done(c.rolledBack(t.refusal))
		return
	}
	commit := session.Transaction{Puts: t.puts}
	for _, planned := range t.outcomes {
		if d := planned.delivery; planned.inCommit() {
			commit.Acks = append(commit.Acks, session.Lease{Consumer: d.sender.consumer, Tag: d.tag})
		}
	}
	t.puts = nil
	c.Session.Commit(c.Ctx, session.Number{}, &commit, func(err error) {
		if code := fault.CodeOf(err); err != nil && (code == fault.Internal || code == fault.Damaged) {
			c.End(err) // It may have committed, and a rejection would say that it has not.
		}
		done(c.rolledBack(err))
	})
}

// rolledBack returns the refusal of a commit, or nil for nil. Qpid JMS takes the standard's condition for that to mean
// that the commit is in doubt, and any other to mean that it was rolled back.
func (c *connection) rolledBack(refusal error) error {
	if refusal == nil || c.product == "QpidJMS" {
		return refusal
	}
	return withCondition(conditionRollback, refusal)
}

// inCommit reports whether the outcome is stored together with the transaction's puts. Any other follows the commit.
func (p *plannedOutcome) inCommit() bool {
	return p.final && p.outcome == message.Ack && p.delivery.sender.leased
}

// finish deals with the transaction's deliveries once it has committed or not. After a rollback they come again at
// once, with an attempt counted.
func (t *transaction) finish(committed bool) {
	for _, planned := range t.outcomes {
		d := planned.delivery
		switch {
		case !committed:
			d.settle(message.Retry, "its transaction was rolled back", nil)
		case planned.inCommit():
			d.forget()
		case planned.final:
			d.settle(planned.outcome, planned.reason, nil)
		}
	}
	t.letGo()
}

// letGo lets the consumers of the transaction's deliveries close.
func (t *transaction) letGo() {
	for _, planned := range t.outcomes {
		planned.delivery.leave(t)
	}
}

// rollBackAll ends the transactions that a coordinator has declared. If the node is stopping, that costs no attempt.
func (c *connection) rollBackAll(coordinator *receiver) {
	for id, t := range c.transactions {
		if t.coordinator != coordinator {
			continue
		}
		delete(c.transactions, id)
		c.EndTransaction(t.bytes)
		if c.nodeStops() {
			t.letGo()
		} else {
			t.finish(false)
		}
	}
}
