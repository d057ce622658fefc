package psbroker

import (
	"slices"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

// queues returns the queues that bring the group its share from other units, and then its own.
func (g *group) queues() (queues []*queue.Queue) {
	for _, p := range g.reader.places() {
		if unit := p.log.unit; unit != g.queue.Unit() {
			if q, err := unit.Queue(g.bridge()); err == nil && !slices.Contains(queues, q) {
				queues = append(queues, q)
			}
		}
	}
	return append(queues, g.queue)
}

// bridge names the send queue that takes the group's share from another unit, over the node's channel to itself.
func (g *group) bridge() queue.Name {
	return queue.Name{Kind: queue.Send, Queue: groupAddress + g.name, Via: g.broker.self}
}

func (g *group) take(tx *queue.Tx, l *Log, e *message.Entry, h *message.Header, _ bool) (*queue.Queue, outcome) {
	q, step := g.queue, queue.StepDelivery
	if tx.Unit() != q.Unit() {
		q, step = tx.Queue(g.bridge()), queue.StepTransit
	}
	if !offer(tx, q, l.window(), e, h, step) {
		return q, noRoom
	}
	return q, taken
}

// A groupSink takes a bridge's flow.
type groupSink struct {
	broker *Broker
	name   string
}

func (s *groupSink) Choose(tx *queue.Tx, m *queue.Incoming) (*queue.Queue, queue.Step, error) {
	g, err := s.broker.findGroup(s.name)
	if err != nil {
		return nil, 0, err
	}
	if g.queue.Unit() != tx.Unit() {
		return nil, 0, fault.New(fault.Full, "consumer group %s has moved to unit %s", s.name, g.queue.Unit().Name()).
			WithRemedy("restart the node")
	}
	if held := tx.HeldInLane(g.queue, &m.Header); held.Messages >= windowMessages || held.Bytes >= windowBytes {
		return nil, 0, fault.New(fault.Full, "%s is behind", g.reader.title).WithRemedy("%s", g.reader.remedy)
	}
	return g.queue, queue.StepDelivery, nil
}

func (s *groupSink) Store(tx *queue.Tx, q *queue.Queue, m *queue.Incoming) {
	tx.Append(q, &message.Entry{Record: m.Record, Age: m.Age, Hops: m.Hops}, &m.Header)
}
