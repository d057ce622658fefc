package amqp

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/node/internal/gateway/amqp/codec"
	"github.com/postroad-mq/postroad/node/internal/gateway/memory"
	"github.com/postroad-mq/postroad/node/internal/session"
)

const (
	// maxAsked is how many messages are asked of a consumer at a time, however much credit the client gives.
	maxAsked = 2048
	// maxUnsettled is how many deliveries a link may have unsettled. Past it, no more are sent.
	maxUnsettled = session.MaxPrefetch - 2*maxAsked
)

// A sender is a link on which the client receives. It turns the link's credit into that of a consumer, whose leases
// last as long as the link.
type sender struct {
	*endpoint
	consumer   session.Consumer
	leased     bool   // its messages stay in a queue until they are acknowledged
	presettled bool   // the client wants them at most once
	maxBytes   uint64 // of a message that the client takes; 0 is no limit

	ctx      context.Context // ends when it must send no more
	cancel   context.CancelFunc
	running  chan struct{} // closed once it sends no more
	credited wake.Signal
	scratch  []byte // its goroutine's own

	// The rest is guarded by the session's mu.
	count, credit uint32 // the link's delivery-count and link-credit
	asked         int    // of the consumer, and not yet received from it
	inHand        int    // received from it, and not yet sent
	interrupt     func() // ends a wait for the consumer

	draining bool
	probing  bool // the consumer owes the answer to a probe
	outdated bool // that answer says nothing about the present credit

	deliveries    map[uint64]*delivery // unsettled, by tag
	returned      []*delivery          // without leases, to be sent again
	copies        *memory.Account      // for those that may be
	released      map[string]struct{}  // ids of messages that the client has released
	enlisted      int                  // deliveries in open transactions
	acknowledged  bool                 // there are acknowledgements that may not be on disk
	stopped, done bool                 // the link has ended; the consumer is closed too
}

func newSender(e *endpoint, consumer session.Consumer, theirs *codec.Attach) *sender {
	c := e.session.conn
	ctx, cancel := context.WithCancel(c.Ctx)
	return &sender{
		endpoint: e, consumer: consumer, leased: consumer.LeaseTime() > 0,
		presettled: theirs.SenderSettleMode == codec.SendSettled, maxBytes: theirs.MaxMessageSize,
		ctx: ctx, cancel: cancel, credited: wake.New(), interrupt: func() {},
		deliveries: map[uint64]*delivery{}, copies: c.Node.Memory.Open(nil), released: map[string]struct{}{},
	}
}

func (l *sender) start() error {
	c := l.session.conn
	l.running = make(chan struct{})
	c.Go(func() error {
		defer close(l.running)
		err := l.run()
		switch {
		case l.ctx.Err() != nil:
			return nil
		case errors.Is(err, fault.Closed): // by a reload or an operator; the connection goes on
			err = withCondition("amqp:link:detach-forced", err)
		}
		l.consumer.Close()
		return l.sendDetach(true, err)
	})
	return c.Flush()
}

// flow takes the client's credit.
func (l *sender) flow(flow *codec.Flow) error {
	s := l.session
	s.mu.Lock()
	l.credit = remaining(flow.DeliveryCount, flow.LinkCredit, l.count)
	l.draining, l.outdated = flow.Drain && l.credit > 0, true
	l.askLocked()
	answer := flow.Echo || flow.Drain && !l.draining
	s.mu.Unlock()
	l.credited.Notify()
	if !answer {
		return nil
	}
	return s.send(func(out *bufio.Writer) error {
		return s.writeFlow(out, func(ours *codec.Flow) bool { return l.describeLocked(ours, flow.Drain) })
	})
}

// describeLocked fills in the link's part of a flow, and reports whether that may be sent.
func (l *sender) describeLocked(flow *codec.Flow, drain bool) bool {
	flow.HasHandle, flow.Handle, flow.DeliveryCount, flow.LinkCredit, flow.Drain = true, l.handle, l.count, l.credit, drain
	return !l.detached.Load()
}

// askLocked brings the consumer's credit into line with the link's. The consumer may still deliver more than that,
// because credit that is taken back can have been used already.
func (l *sender) askLocked() {
	want := max(0, min(int(min(l.credit, maxAsked))-l.inHand-len(l.returned), maxUnsettled-len(l.deliveries)))
	if want != l.asked {
		l.consumer.Grant(want - l.asked)
		l.outdated = l.outdated || want > l.asked
		l.asked = want
	}
	if l.draining && !l.probing {
		l.probing, l.outdated = true, false
		l.consumer.Probe()
	}
	if len(l.returned) > 0 && l.credit > 0 {
		l.interrupt()
	}
}

func (l *sender) run() error {
	for {
		batch, drained, err := l.next()
		if err != nil {
			return err
		}
		for _, d := range batch {
			if err := l.deliver(d); err != nil {
				return err
			}
		}
		err = l.session.send(func(out *bufio.Writer) error {
			return l.session.writeFlow(out, func(flow *codec.Flow) bool { return l.endBatchLocked(drained) && l.describeLocked(flow, true) })
		})
		if err != nil {
			return err
		}
		if l.presettled {
			l.acknowledge(batch)
		}
	}
}

// next waits for what is to be sent. drained is the answer to a probe.
func (l *sender) next() (batch []*delivery, drained bool, err error) {
	s := l.session
	waiting, interrupt := context.WithCancel(l.ctx)
	defer interrupt()
	s.mu.Lock()
	if n := int(min(uint64(len(l.returned)), uint64(l.credit))); n > 0 {
		defer s.mu.Unlock()
		slices.SortFunc(l.returned, func(a, b *delivery) int { return cmp.Compare(a.tag, b.tag) })
		batch, l.returned, l.inHand = slices.Clone(l.returned[:n]), l.returned[n:], n
		return batch, false, nil
	}
	l.interrupt = interrupt
	s.mu.Unlock()

	received, err := l.consumer.Next(waiting)
	if errors.Is(err, context.Canceled) {
		return nil, false, l.ctx.Err()
	} else if err != nil {
		return nil, false, err
	}
	s.conn.NoteMissed(&received)
	batch = make([]*delivery, len(received.Deliveries))
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, d := range received.Deliveries {
		batch[i] = &delivery{sender: l, tag: d.Tag, entry: d.Entry}
		l.deliveries[d.Tag] = batch[i]
	}
	l.asked, l.inHand = max(0, l.asked-len(batch)), len(batch)
	return batch, received.Drained, nil
}

// endBatchLocked reports whether a drain is complete. It has then used up the credit, and the client must be told.
func (l *sender) endBatchLocked(drained bool) (complete bool) {
	l.inHand = 0
	if drained {
		l.probing = false
	}
	// The consumer has nothing more if it answers a probe with credit to spare.
	exhausted := drained && !l.outdated && len(l.returned) == 0 && (l.asked > 0 || len(l.deliveries) >= maxUnsettled)
	complete = l.draining && (exhausted || l.credit == 0)
	if complete {
		l.count, l.credit, l.draining = l.count+l.credit, 0, false
	}
	l.askLocked()
	return complete
}

// stop returns the unsettled messages to their queue. Those in an open transaction stay until that ends.
//
// A client fetches far ahead of its application, so they count no attempt. But after a crash the oldest does, since the
// application was most likely at work on it, and a message that kills its consumer must end as a dead letter.
func (l *sender) stop(crashed bool) {
	l.cancel()
	if l.running != nil {
		<-l.running
	}
	s := l.session
	s.mu.Lock()
	l.stopped, l.credit, l.draining, l.returned = true, 0, false, nil
	l.copies.Close()
	l.askLocked()
	for id, d := range s.unsettled {
		if d.sender == l {
			delete(s.unsettled, id)
		}
	}
	var oldest *delivery
	for _, d := range l.deliveries {
		if d.sent && (oldest == nil || d.tag < oldest.tag) {
			oldest = d
		}
	}
	blame, sync := crashed && oldest != nil && oldest.transaction == nil, !crashed && l.acknowledged
	s.mu.Unlock()
	if blame {
		oldest.settle(message.Nack, "its consumer went away", nil)
	}
	if sync { // so that what the client has accepted is on disk before it hears that the link has ended
		synced := make(chan error, 1)
		l.consumer.Settle(nil, message.Ack, "", func(err error) { synced <- err })
		if err := <-synced; err != nil {
			s.conn.Warn("an AMQP client's acknowledgements may not be stored", err)
		}
	}
	l.closeIfUnused()
}

// closeIfUnused closes the consumer once the link has ended and no transaction needs it.
func (l *sender) closeIfUnused() {
	l.session.mu.Lock()
	unused := l.stopped && l.enlisted == 0 && !l.done
	l.done = l.done || unused
	l.session.mu.Unlock()
	if unused {
		l.consumer.Close()
	}
}
