package session

import (
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

// A consumer is any kind of Consumer, as its session keeps it.
type consumer struct {
	Consumer
	session   *Session
	permitted func() error
	leases    *queue.Consumer // nil if its deliveries have no leases
}

func (c *consumer) Close() {
	c.Consumer.Close()
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	delete(c.session.consumers, c)
}

func (c *consumer) leased() *queue.Consumer { return c.leases }

func leasesOf(c Consumer) *queue.Consumer {
	if own, ok := c.(interface{ leased() *queue.Consumer }); ok {
		return own.leased()
	}
	return nil
}

// Consume opens a consumer with no credit. For a Reading with patterns it is a Subscription.
func (s *Session) Consume(r Reading) (Consumer, error) {
	if len(r.Patterns) > 0 || r.Group != "" || r.Patterns != nil && r.Queue == "" {
		return s.subscribe(r)
	}
	c, err := s.consumeQueue(r)
	if err != nil {
		return nil, err
	}
	return c, s.keep(c)
}

// keep adds c to the session, or closes it.
func (s *Session) keep(c *consumer) (err error) {
	s.mu.Lock()
	switch {
	case s.closed:
		err = errSessionClosed
	case len(s.consumers) >= MaxConsumers:
		err = fault.New(fault.Full, "one connection may have %d consumers", MaxConsumers).
			WithRemedy("close some, or open another")
	default:
		s.consumers[c] = struct{}{}
	}
	s.mu.Unlock()
	if err != nil {
		c.Close()
	}
	return err
}

func (s *Session) consumeQueue(r Reading) (*consumer, error) {
	router := s.service.router
	v := router.View()
	if _, err := s.lookUp(v); err != nil {
		return nil, err
	}
	from, err := v.Destination(r.Queue)
	if err != nil {
		return nil, err
	}
	c := &consumer{session: s, permitted: func() error { return s.mayUseQueue(router.View(), plan.Get, from.Address, "") }}
	switch err := c.permitted(); {
	case err != nil:
		return nil, err
	case from.Cluster != nil:
		return nil, fault.New(fault.Invalid, "%s is a cluster, which holds no messages itself", from.Address).
			WithRemedy("get from a member such as %s, at that member's node", from.Cluster.Members[0].Queue)
	case from.Address.Node != router.Self:
		return nil, fault.New(fault.Invalid, "the messages of %s are delivered at node %s, and this is %s; "+
			"connect to %[2]s to get them", from.Address, from.Address.Node, router.Self)
	}
	u, err := s.service.units.Get(from.Unit)
	if err != nil {
		return nil, err
	}
	q, err := u.Queue(queue.Name{Queue: from.Address.Queue})
	if err != nil {
		return nil, err
	}
	if r.Peek {
		c.Consumer = newPeek(q, r.Selector)
		return c, nil
	}
	c.leases, err = q.Consume(r.Selector)
	c.Consumer = c.leases
	return c, err
}
