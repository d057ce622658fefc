package session

import (
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/selector"
	"github.com/postroad-mq/postroad/queue"
)

// A consumer is any kind of Consumer, as its session keeps it.
type consumer struct {
	reader
	session   *Session
	permitted func() error
	leases    *queue.Consumer // nil if its deliveries have no leases
}

func (c *consumer) Close() {
	c.reader.Close()
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	delete(c.session.consumers, c)
}

func (c *consumer) Extend() {
	if c.leases != nil {
		c.leases.Extend()
	}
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
	where, err := selector.Parse(r.Where)
	if err != nil {
		return nil, err
	}
	if len(r.Patterns) > 0 || r.Group != "" || r.Patterns != nil && r.Queue == "" {
		return s.subscribe(r, where)
	}
	c, err := s.consumeQueue(r, where)
	if err != nil {
		return nil, err
	}
	return c, s.keep(c, r.KeepLeases)
}

// keep adds c to the session, or closes it.
func (s *Session) keep(c *consumer, keepLeases bool) (err error) {
	if c.leases != nil {
		c.leases.SetUser(s.user)
		if keepLeases {
			c.leases.KeepLeases()
		}
	}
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

func (s *Session) consumeQueue(r Reading, where *selector.Expression) (*consumer, error) {
	from, q, err := s.source(r.Queue)
	if err != nil {
		return nil, err
	}
	c := &consumer{session: s, permitted: func() error { return s.mayUseQueue(s.service.router.View(), plan.Get, from.Address, "") }}
	indexed := where.Narrow(r.Selector)
	indexed.Private = from.token
	wanted := queue.Condition{Text: where.String()}
	switch {
	case from.Address.Queue == plan.SysReplies:
		wanted.Accepts = func(h *message.Header) bool { return h.Private == from.token && where.Matches(h) }
	case from.Address.Queue == plan.DeadQueue(from.Unit) && s.CheckAdmin() != nil: // a private reply stays so as a dead letter
		wanted.Text = "#not private " + wanted.Text
		wanted.Accepts = func(h *message.Header) bool { return h.Private == "" && where.Matches(h) }
	case where != nil:
		wanted.Accepts = where.Matches
	}
	if r.Peek {
		c.reader = newPeek(q, indexed, wanted.Accepts, r.Retrying)
		return c, nil
	}
	c.leases, err = q.ConsumeWhere(indexed, wanted)
	c.reader = c.leases
	return c, err
}

// source returns the queue of this node that the session may get from under a name.
func (s *Session) source(name string) (from resolved, _ *queue.Queue, err error) {
	v := s.service.router.View()
	if _, err := s.lookUp(v); err != nil {
		return from, nil, err
	}
	from, err = s.resolve(v, name)
	if err != nil {
		return from, nil, err
	}
	switch err := s.mayUseQueue(v, plan.Get, from.Address, ""); {
	case err != nil:
		return from, nil, err
	case from.token != "" && !from.owned:
		return from, nil, fault.New(fault.Denied, "%s is a private queue, which only its owner can read", &from).
			WithRemedy("read it on the connection that made it, or under its secret name")
	case from.Cluster != nil:
		return from, nil, fault.New(fault.Invalid, "%s is a cluster, which holds no messages itself", from.Address).
			WithRemedy("get from a member such as %s, at that member's node", from.Cluster.Members[0].Queue)
	case from.Address.Node != v.Self.Name:
		return from, nil, fault.New(fault.Invalid, "the messages of %s are delivered at node %s, and this is %s",
			from.Address, from.Address.Node, v.Self.Name).WithRemedy("connect to %s to get them", from.Address.Node)
	}
	u, err := s.service.units.Get(from.Unit)
	if err != nil {
		return from, nil, err
	}
	q, err := u.Queue(queue.Name{Queue: from.Address.Queue})
	return from, q, err
}
