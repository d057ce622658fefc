package amqp

import (
	"bufio"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/gateway"
	"github.com/postroad-mq/postroad/node/internal/gateway/amqp/codec"
	"github.com/postroad-mq/postroad/node/internal/session"
)

const (
	// receiverCredit is how many messages a client may have unanswered on one link.
	receiverCredit = 1024
	// reserveStep is how much memory is reserved at a time for a message of several frames.
	reserveStep = 4 << 20
)

// A receiver is a link on which the client sends: messages, or on a coordinator the start and end of transactions.
type receiver struct {
	*endpoint
	to          string // for a session; "" if each message names its own
	coordinator bool
	unanswered  atomic.Int32

	// Guarded by the lock for writing.
	answered uint32 // as a delivery count
	credited uint32 // what answered was at the last flow

	// The message that is arriving, which is the reader's own.
	arriving bool
	first    codec.Transfer
	parts    []byte
	reserved int
	refusal  error // its parts are dropped
}

// attachReceiver sets the target of ours, unless it refuses the link. start must follow the attach.
func (s *amqpSession) attachReceiver(e *endpoint, theirs, ours *codec.Attach) (start func() error, refusal error) {
	target, err := codec.ReadTerminus(theirs.Target)
	if err != nil {
		return nil, err
	}
	r := &receiver{endpoint: e, coordinator: target.Kind == codec.IsCoordinator, answered: theirs.InitialDeliveryCount}
	switch {
	case r.coordinator:
		s.transacted = true
		target.Capabilities = []string{"amqp:local-transactions", "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn"}
	case target.Dynamic:
		refusal = s.conn.makeTemporary(e, &target)
		r.to = target.Address
	case target.Address != "":
		r.to = addressOf(target.Address, isTopic(&target))
		refusal = s.conn.Session.CheckPut(r.to)
	default:
		target.Kind = codec.IsTarget
	}
	if refusal != nil {
		return nil, refusal
	}
	s.links[e.handle] = r
	ours.Target, ours.MaxMessageSize, ours.Offered = target.Encode(), uint64(r.maxBytes()), []string{"DELAYED_DELIVERY"}
	return func() error { return s.send(r.writeCredit) }, nil
}

// maxBytes is the size of the largest encoded message.
func (r *receiver) maxBytes() int { return r.session.conn.MaxBody() + message.MaxHeaderBytes }

func (r *receiver) writeCredit(out *bufio.Writer) error {
	r.credited = r.answered
	return r.session.writeFlow(out, func(flow *codec.Flow) bool {
		flow.HasHandle, flow.Handle, flow.DeliveryCount, flow.LinkCredit = true, r.handle, r.answered, receiverCredit
		return !r.detached.Load()
	})
}

// renewCredit notes that n more messages have been answered.
func (r *receiver) renewCredit(out *bufio.Writer, n uint32) error {
	r.unanswered.Add(-int32(n))
	r.answered += n
	if r.answered-r.credited < receiverCredit/4 {
		return nil
	}
	return r.writeCredit(out)
}

func (r *receiver) transfer(t *codec.Transfer, payload []byte) error {
	if !r.arriving {
		if r.unanswered.Add(1) > receiverCredit {
			return outOfPlace("a message for which it had no credit")
		}
		r.arriving, r.first = true, *t
	}
	r.first.Settled = r.first.Settled || t.Settled
	if t.More || r.parts != nil {
		if err := r.collect(payload); err != nil {
			return err
		}
		payload = r.parts
	}
	if t.More && !t.Aborted {
		return nil
	}
	defer r.forgetMessage()
	a := answer{
		session: r.session, from: r, id: r.first.DeliveryID, silent: r.first.Settled,
		state: codec.State{Outcome: codec.IsAccepted, Transaction: r.first.State.Transaction},
	}
	if t.Aborted {
		a.silent = true
		r.session.conn.answers.expect(a)(nil)
		return nil
	}
	r.handleMessage(a, payload)
	return nil
}

// collect keeps one of a message's frames.
func (r *receiver) collect(part []byte) error {
	c, size := r.session.conn, len(r.parts)+len(part)
	if r.refusal == nil && size > r.maxBytes() {
		r.refusal = gateway.TooLarge(c.MaxBody())
	}
	if r.refusal != nil {
		return nil
	}
	if size > r.reserved {
		step := min(reserveStep, r.maxBytes()-r.reserved)
		if err := c.Memory.Reserve(c.Ctx, step); err != nil {
			return err
		}
		r.reserved += step
	}
	r.parts = append(r.parts, part...)
	return nil
}

func (r *receiver) forgetMessage() {
	r.session.conn.Memory.Release(r.reserved)
	r.arriving, r.parts, r.reserved, r.refusal = false, nil, 0, nil
}

func (r *receiver) read(encoded []byte) (codec.Message, error) {
	if r.refusal != nil {
		return codec.Message{}, r.refusal
	} else if r.first.MessageFormat != 0 {
		return codec.Message{}, withCondition(conditionNotImplemented,
			fault.New(fault.Invalid, "the message has the format %#x", r.first.MessageFormat).WithRemedy("send plain AMQP messages"))
	}
	return codec.ReadMessage(encoded)
}

func (r *receiver) handleMessage(a answer, encoded []byte) {
	c := r.session.conn
	m, err := r.read(encoded)
	if r.coordinator && err == nil {
		c.coordinate(r, a, m.BodyValue)
		return
	}
	var put session.Put
	if err == nil {
		put, err = putOf(&m, r.to, c.publisher, time.Now())
	}
	done := c.answers.expect(a)
	switch {
	case a.state.Transaction != "":
		done(c.putInTransaction(a.state.Transaction, &put, err))
	case err != nil:
		done(err)
	default:
		c.Session.Put(c.Ctx, session.Number{}, &put, func(_ string, err error) { done(err) })
	}
}

func (r *receiver) stop(bool) {
	r.forgetMessage()
	if r.coordinator {
		r.session.conn.rollBackAll(r)
	}
}
