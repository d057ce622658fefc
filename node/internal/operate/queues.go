package operate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/events"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/session"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/psbroker"
	"github.com/postroad-mq/postroad/queue"
)

// queueOps finds, pauses, purges, redrives and moves what queues hold.
type queueOps struct {
	router *router.Router
	units  *units.Set
	broker *psbroker.Broker
	events *events.Recorder
}

// lookUp returns the stored queues that an operator means by a name: a local queue, or the send queues for a
// destination or a cluster. It also finds those that have left the network file.
func (o *queueOps) lookUp(name string) ([]*queue.Queue, error) {
	bare := strings.TrimSuffix(name, "@"+o.router.Self)
	to, err := o.router.View().Destination(name)
	if err == nil && o.isOthersRecord(to.Address) && len(nonEmpty(o.units, func(n queue.Name) bool { return n.Queue == to.Address.String() })) == 0 {
		return nil, errElsewhere(to.Address, o.router.Self)
	}
	if err == nil && to.Queue != nil {
		// So that a queue can be paused before its first message.
		u, err := o.units.Get(to.Unit)
		if err == nil {
			err = u.Update(func(tx *queue.Tx) error { o.router.Place(tx, &to, nil); return nil }, nil)
		}
		if err != nil {
			return nil, err
		}
	}
	o.broker.Unsent().Fill(name)
	var found []*queue.Queue
	o.units.EachQueue(func(_ *queue.ReadTx, q *queue.Queue) {
		switch n := q.Name(); {
		case n.Kind == queue.Local && (n.Queue == bare || err == nil && to.Address == plan.Address{Queue: n.Queue, Node: o.router.Self}),
			n.Kind == queue.Send && (n.Queue == name || err == nil && slices.Contains([]string{n.Queue, n.Cluster}, to.Address.String())):
			found = append(found, q)
		}
	})
	if len(found) == 0 && err != nil {
		return nil, err
	}
	return found, nil
}

// isOthersRecord reports whether an address is another node's dead letters or events. Whoever names those means what
// lies there, and not what waits here on its way to them.
func (o *queueOps) isOthersRecord(a plan.Address) bool {
	return a.Node != o.router.Self && (isDeadQueue(a.Queue) || a.Queue == plan.SysEvents)
}

func errElsewhere(a plan.Address, self string) error {
	return fault.New(fault.Invalid, "%s lies at node %s, and this is %s", a, a.Node, self).
		WithRemedy("name it as %s, at %s or with --at %[2]s", a.Queue, a.Node)
}

// withCopies is lookUp that also returns the copies in custody for those destinations.
func (o *queueOps) withCopies(name string) ([]*queue.Queue, error) {
	queues, err := o.lookUp(name)
	copies := nonEmpty(o.units, func(n queue.Name) bool {
		return n.Kind == queue.Custody && slices.ContainsFunc(queues, func(q *queue.Queue) bool { return q.Name().Queue == n.Queue })
	})
	return append(queues, copies...), err
}

func (o *queueOps) pause(ctx context.Context, name admin.QueueName, paused bool) (err error) {
	var queues []*queue.Queue
	if name.Queue == "" && !paused {
		o.units.EachQueue(func(_ *queue.ReadTx, q *queue.Queue) { queues = append(queues, q) })
	} else if to, _ := o.router.View().Destination(name.Queue); to.Cluster != nil {
		return fault.New(fault.Invalid, "%s is a cluster, which holds no messages itself", to.Address).
			WithRemedy("name a member such as %s", to.Cluster.Members[0].Queue)
	} else if queues, err = o.lookUp(name.Queue); err != nil {
		return err
	}
	return SetPaused(ctx, queues, paused)
}

// SetPaused pauses or resumes queues, durably.
func SetPaused(ctx context.Context, queues []*queue.Queue, paused bool) error {
	for _, q := range queues {
		err := q.Unit().UpdateWait(ctx, func(tx *queue.Tx) error {
			if tx.Stats(q).Paused != paused {
				tx.SetPaused(q, paused)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// discard removes the matching messages of the queues.
func discard(ctx context.Context, queues []*queue.Queue, s admin.Selection) (count admin.Count, err error) {
	only, err := newFilter(s, queues...)
	if err != nil {
		return count, err
	}
	for _, q := range queues {
		n, err := only.sweep(ctx, q, func(tx *queue.Tx, m *queue.Stored) (bool, error) {
			if !m.Confirmed {
				tx.AuditMessage(audit.Purged, &m.Header, m.Address(), admin.WhoFrom(ctx).User, "")
			}
			tx.Withdraw(m)
			return true, nil
		})
		count.Messages += n
		if err != nil {
			return count, stopped(count, err)
		}
	}
	return count, nil
}

func stopped(count admin.Count, err error) error {
	return fault.New(fault.CodeOf(err), "stopped after %d messages: %v", count.Messages, err)
}

func (o *queueOps) purge(ctx context.Context, s admin.Selection) (admin.Count, error) {
	queues, err := o.withCopies(s.Queue)
	if err != nil {
		return admin.Count{}, err
	}
	count, err := discard(ctx, queues, s)
	// A neighbouring broker's send queue holds only the start of its backlog.
	for more := count; err == nil && more.Messages > 0 && o.broker.Unsent().Fill(s.Queue); count.Messages += more.Messages {
		more, err = discard(ctx, queues, s)
	}
	if count.Messages > 0 {
		who := admin.WhoFrom(ctx)
		o.events.Record(event.Event{Kind: event.Purged, Queue: s.Queue, User: who.User,
			Text: fmt.Sprintf("%s purged %d from %s", who.Name(), count.Messages, s.Queue)})
	}
	return count, err
}

// redrive sends dead letters to where they were going. Given another queue, it takes that queue's dead letters.
func (o *queueOps) redrive(ctx context.Context, s admin.Selection) (count admin.Count, err error) {
	unit, only, err := o.deadLettersOf(cmp.Or(s.Queue, plan.SysDead))
	if err != nil {
		return count, err
	}
	u, err := o.units.Get(unit)
	if err != nil {
		return count, err
	}
	dead, err := u.Queue(queue.Name{Queue: plan.DeadQueue(unit)})
	if err != nil {
		return count, err
	}
	selected, err := newFilter(s, dead)
	if err != nil {
		return count, err
	}
	// A dead letter that cannot go stays, and the others go on.
	var stayed int64
	var firstErr error
	count.Messages, err = selected.sweep(ctx, dead, func(tx *queue.Tx, m *queue.Stored) (bool, error) {
		if only != "" && m.For != only {
			return false, nil
		}
		err := o.sendAgain(tx, m, admin.WhoFrom(ctx).User)
		if err != nil {
			stayed, firstErr = stayed+m.Header.Count(), cmp.Or(firstErr, err)
		}
		return err == nil, nil
	})
	if err == nil && stayed > 0 {
		err = fault.New(fault.CodeOf(firstErr), "%d went back and %d stay in %s: %v",
			count.Messages, stayed, dead.Name().Queue, firstErr)
	}
	return count, err
}

// deadLettersOf returns the unit that has the dead letters of name and, unless that is all of them, their destination.
func (o *queueOps) deadLettersOf(name string) (unit, only string, err error) {
	if psbroker.IsAddress(name) {
		unit, err = o.broker.UnitOf(name)
		return unit, name, err
	}
	from, err := o.router.View().Destination(name)
	if isDeadQueue(from.Address.Queue) && from.Address.Node != o.router.Self {
		return "", "", errElsewhere(from.Address, o.router.Self)
	}
	if from.Address != (plan.Address{Queue: plan.DeadQueue(from.Unit), Node: o.router.Self}) {
		only = from.Address.String()
	}
	return from.Unit, only, err
}

func (o *queueOps) placeAgain(tx *queue.Tx, m *queue.Stored) (*queue.Queue, error) {
	if psbroker.IsAddress(m.For) {
		return o.broker.Place(tx, m.For)
	}
	to, err := o.router.View().Destination(m.For)
	if err != nil {
		return nil, err
	}
	return o.router.Place(tx, &to, &m.Header), nil
}

func (o *queueOps) sendAgain(tx *queue.Tx, m *queue.Stored, user string) error {
	if _, prepared := session.TopicOf(m.For); prepared {
		err := o.broker.Commit(tx, new(revived(m)), &m.Header)
		if err == nil {
			tx.AuditMessage(audit.Redriven, &m.Header, "", user, "")
		}
		return err
	}
	q, err := o.placeAgain(tx, m)
	if err != nil {
		return err
	}
	if err := tx.Admit(q, queue.LoadOf(&m.Header, len(m.Record)), queue.StepDelivery); err != nil {
		return err
	}
	tx.AuditMessage(audit.Redriven, &m.Header, m.For, user, "")
	tx.Append(q, new(revived(m)), &m.Header)
	return nil
}

// revived returns a dead letter as a new message: it is due at once, and its lifetime and attempts start again.
func revived(m *queue.Stored) message.Entry {
	return message.Entry{Record: m.Record, Age: m.Header.Delay}
}

func (o *queueOps) move(ctx context.Context, move admin.Move) (admin.Count, error) {
	to, err := o.router.View().Destination(move.To)
	if err != nil {
		return admin.Count{}, err
	}
	queues, err := o.withCopies(move.Queue)
	if err != nil {
		return admin.Count{}, err
	}
	only, err := newFilter(move.Selection, queues...)
	if err != nil {
		return admin.Count{}, err
	}
	var count admin.Count
	var bound, copies int64
	var peer, node string
	for _, q := range queues {
		if o.leadsTo(q, &to) {
			continue // a name can stand for both what a reload has left behind and what took its place
		}
		n, err := only.sweep(ctx, q, func(tx *queue.Tx, m *queue.Stored) (bool, error) {
			if m.Confirmed || m.Header.Custody.Role.IsControl() {
				return false, nil
			}
			if q.Name().Kind == queue.Custody {
				from, _ := plan.ParseAddress(q.Name().Queue) // custody is only ever on for an address
				copies, node = copies+m.Header.Count(), from.Node
				return false, nil
			}
			if m.Bound {
				bound, peer = bound+m.Header.Count(), q.Name().Via
				return false, nil
			}
			e := message.Entry{Record: m.Record, Age: m.Age}
			if m.Dead != "" {
				e = revived(m)
			}
			err := o.router.Forward(tx, &to, e, m.Header, func() { auditMove(tx, m, to.Address.String(), admin.WhoFrom(ctx).User) })
			if err == nil {
				tx.Withdraw(m)
			}
			return err == nil, err
		})
		count.Messages += n
		if err != nil {
			return count, stopped(count, err)
		}
	}
	if bound > 0 {
		return count, fault.New(fault.Conflict, "%d moved and %d stay, because %s may have them already; to move them at the risk "+
			"of duplicates, run `postroad channel release %[3]s` first", count.Messages, bound, peer)
	}
	if copies > 0 {
		return count, fault.New(fault.Conflict, "%d moved and %d stay in custody, because they have left and may still arrive", count.Messages, copies).
			WithRemedy("move them at the relay that holds them, or run `postroad channel release %s` and move the dead letters", node)
	}
	return count, nil
}

// auditMove records a move if either destination has records of the message.
func auditMove(tx *queue.Tx, m *queue.Stored, to, user string) {
	from := cmp.Or(m.For, m.Address())
	if tx.Audits(&m.Header, from) || tx.Audits(&m.Header, to) {
		r := audit.About(audit.Moved, &m.Header, to)
		r.User, r.Detail = user, from
		tx.Audit(r)
	}
}

// leadsTo reports whether the messages of q are at a destination already, or on their way to it.
func (o *queueOps) leadsTo(q *queue.Queue, to *plan.Destination) bool {
	name := q.Name()
	if name.Kind == queue.Local {
		return q.Unit().Name() == to.Unit && to.Address == plan.Address{Queue: name.Queue, Node: o.router.Self}
	}
	return name.Queue == to.Address.String()
}
