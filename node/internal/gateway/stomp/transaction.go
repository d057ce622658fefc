package stomp

import (
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/session"
)

// maxTransactions is how many one connection may have open. They are kept in memory.
const maxTransactions = 16

type transaction struct {
	puts  []session.Put
	acks  []ack
	bytes int
}

func (c *connection) begin(f *frame) error {
	id, err := newID(f, "transaction")
	switch {
	case err != nil:
		return err
	case c.transactions[id] != nil:
		return invalid("the transaction %q is open already", id).WithRemedy("commit or abort it first")
	case len(c.transactions) == maxTransactions:
		return fault.New(fault.Full, "one connection may have %d transactions open", maxTransactions).
			WithRemedy("commit or abort some")
	}
	c.transactions[id] = new(transaction)
	c.answer(f)(nil)
	return nil
}

func (c *connection) transaction(f *frame) (*transaction, error) {
	if t := c.transactions[f.get("transaction")]; t != nil {
		return t, nil
	}
	return nil, fault.New(fault.NotFound, "the transaction %.40q is not open", f.get("transaction")).
		WithRemedy("send BEGIN first")
}

// addToTransaction has add put the frame into its transaction. The receipt does not mean that it is stored.
func (c *connection) addToTransaction(f *frame, size int, add func(*transaction)) error {
	t, err := c.transaction(f)
	if err != nil {
		return err
	}
	if err := c.GrowTransaction(size); err != nil {
		return err
	}
	t.bytes += size
	add(t)
	c.answer(f)(nil)
	return nil
}

// finish commits or aborts. After an abort, the messages that the transaction acknowledged are still the client's.
func (c *connection) finish(f *frame) error {
	t, err := c.transaction(f)
	if err != nil {
		return err
	}
	delete(c.transactions, f.get("transaction"))
	defer c.EndTransaction(t.bytes)
	if f.command == "ABORT" {
		c.answer(f)(nil)
		return nil
	}

	commit := session.Transaction{Puts: t.puts}
	taken := make([][]uint64, len(t.acks))
	atomic := func(a ack) bool { return a.outcome == message.Ack && a.of.lease > 0 }
	for i, a := range t.acks {
		var found bool
		taken[i], found = a.take()
		if !found && (a.of == nil || a.outcome == message.Ack) {
			return errNotPending
		}
		for _, tag := range taken[i] {
			if atomic(a) {
				commit.Acks = append(commit.Acks, session.Lease{Consumer: a.of.consumer, Tag: tag})
			}
		}
	}
	// A NACK is no part of the commit, so it has to wait for the outcome.
	outcome := make(chan error, 1)
	c.Session.Commit(c.Ctx, session.Number{}, &commit, func(err error) { outcome <- err })
	if err := <-outcome; err != nil {
		return err
	}
	for i, a := range t.acks {
		if !atomic(a) {
			a.of.consumer.Settle(taken[i], a.outcome, "", nil)
		}
		a.of.consumer.Grant(len(taken[i]))
	}
	c.answer(f)(nil)
	return nil
}
