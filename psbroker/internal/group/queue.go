package group

import (
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/selector"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/queue"
)

// A target is the way into a group's queue. From a log in another unit, that is a bridge: a send queue for the node's
// channel to itself.
type target struct {
	queue  *queue.Queue
	bridge queue.Name
	where  *selector.Expression
}

// in returns the queue of the locked unit that leads to the group.
func (t target) in(tx *queue.ReadTx) *queue.Queue {
	if tx.Unit() != t.queue.Unit() {
		return tx.Queue(t.bridge)
	}
	return t.queue
}

func (t target) Queue(tx *queue.ReadTx, _ topiclog.ID) *queue.Queue { return t.in(tx) }

// Take is how every publication gets to the group, live or as history. It passes over what the selector does not want.
func (t target) Take(tx *queue.Tx, c *topiclog.Copy, window int64) *queue.Queue {
	if !t.where.Matches(&c.Header) {
		return nil
	}
	q, step := t.in(tx.ReadTx), queue.StepDelivery
	if q != t.queue {
		step = queue.StepTransit
	}
	if topiclog.WindowFull(tx.ReadTx, q, &c.Header, window) || tx.Admit(q, queue.LoadOf(&c.Header, len(c.Entry.Record)), step) != nil {
		return q
	}
	tx.Append(q, &c.Entry, &c.Header)
	return nil
}

// Policy returns the settings of a group's queue. It may be called with a unit locked.
func (gs *Groups) Policy(name string) queue.Policy {
	if g := gs.get(name); g != nil {
		return g.policy()
	}
	return defaultPolicy(gs.parts.Trees.Load(), name)
}

// Place returns the queue of the locked unit that takes a dead letter back to a group.
func (gs *Groups) Place(tx *queue.ReadTx, name string) (*queue.Queue, error) {
	g, err := gs.find(name)
	if err != nil {
		return nil, err
	}
	return g.target.in(tx), nil
}

// Unit returns the unit that has a group's queue and its dead letters.
func (gs *Groups) Unit(name string) (*queue.Unit, error) {
	g, err := gs.find(name)
	if err != nil {
		return nil, err
	}
	return g.queue.Unit(), nil
}

// Intake returns where the flow of one of a group's bridges is stored.
func (gs *Groups) Intake(name string, id queue.FlowID) (*queue.Intake, error) {
	unit, err := gs.Unit(name)
	if err != nil {
		return nil, err
	}
	return unit.Intake(gs.parts.Trees.Load().Self, id, bridgeSink{gs, name}), nil
}

// A bridgeSink is the queue.Sink at the end of a bridge. It finds its group anew, since that may be removed and made again.
type bridgeSink struct {
	groups *Groups
	name   string
}

func (s bridgeSink) Choose(tx *queue.Tx, m *queue.Incoming) (*queue.Queue, queue.Step, error) {
	g, err := s.groups.find(s.name)
	switch {
	case err != nil:
		return nil, 0, err
	case g.queue.Unit() != tx.Unit():
		return nil, 0, fault.New(fault.Full, "consumer group %s has moved to unit %s", s.name, g.queue.Unit().Name()).
			WithRemedy("restart the node")
	case topiclog.WindowFull(tx.ReadTx, g.queue, &m.Header, topiclog.WindowBytes):
		return nil, 0, fault.New(fault.Full, "%s is behind", g.reader.Title).WithRemedy("%s", g.reader.Remedy)
	}
	return g.queue, queue.StepDelivery, nil
}

func (bridgeSink) Store(tx *queue.Tx, q *queue.Queue, m *queue.Incoming) {
	tx.Append(q, &message.Entry{Record: m.Record, Age: m.Age, Hops: m.Hops}, &m.Header)
}
