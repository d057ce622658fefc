package router

import (
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/route"
	"github.com/postroad-mq/postroad/psbroker"
	"github.com/postroad-mq/postroad/queue"
)

// Intake implements channel.Host.
func (r *Router) Intake(peer string, id queue.FlowID) (*queue.Intake, error) {
	if psbroker.IsAddress(id.To) {
		return r.Broker.Intake(peer, id)
	}
	v, unit := r.View(), plan.DefaultUnit
	if to, err := v.Destination(id.To); err == nil {
		unit = to.Unit
	} else if v.Unit(id.Unit) != nil {
		unit = id.Unit
	}
	u, err := r.Units.Get(unit)
	if err != nil {
		return nil, err
	}
	return u.Intake(peer, id, &sink{router: r, peer: peer, address: id.To}), nil
}

// A sink places the messages of one incoming flow.
type sink struct {
	router        *Router
	peer, address string

	// What the last message's checks found, which holds for the next one with the same view and origin.
	view   *View
	origin string
	to     plan.Destination
}

func (s *sink) Choose(tx *queue.Tx, m *queue.Incoming) (*queue.Queue, queue.Step, error) {
	r, h := s.router, &m.Header
	if v := r.View(); v != s.view || h.Origin != s.origin {
		if err := s.resolve(tx, v, h.Origin); err != nil {
			return nil, 0, err
		}
	}
	if s.peer != r.Self {
		if err := s.view.CheckArrival(m); err != nil {
			return nil, 0, err
		}
	}
	q := r.Place(tx, &s.to, h)
	if q.Name().Kind == queue.Send {
		return q, queue.StepTransit, nil
	}
	return q, queue.StepDelivery, nil
}

// CheckArrival applies the limits that hold for every message from a neighbour.
func (v *View) CheckArrival(m *queue.Incoming) error {
	h := &m.Header
	if m.Hops >= route.MaxHops {
		return fault.New(fault.Invalid, "it has crossed %d channels without arriving", route.MaxHops).
			WithRemedy("check that all nodes run the same network file")
	}
	if err := v.CheckSize(h); err != nil {
		return err
	}
	return h.Check()
}

// CheckSize refuses a byte message that is larger than this node allows.
func (v *View) CheckSize(h *message.Header) error {
	if h.Kind == message.Bytes && h.Size > v.Self.MaxMessageSize {
		return fault.New(fault.TooLarge, "the message is too large: it has %d bytes and %s takes at most %s",
			h.Size, v.Self.Name, names.FormatSize(v.Self.MaxMessageSize)).
			WithRemedy("send it as a file, or raise max_message_size")
	}
	return nil
}

func (s *sink) resolve(tx *queue.Tx, v *View, origin string) error {
	r := s.router
	s.view = nil
	to, err := v.Destination(s.address)
	switch {
	case fault.CodeOf(err) == fault.NotFound:
		return r.unknown.wait(v, "destination "+s.address)
	case err != nil:
		return err
	case to.Unit != tx.Unit().Name():
		r.Channels.Reconnect(s.peer) // the flow opened before its destination was known, and its marks belong elsewhere
		return fault.New(fault.Full, "%s is opening the flow again in unit %s", r.Self, to.Unit)
	}
	if s.peer != r.Self && !v.trust.Allows(origin, s.peer) {
		if v.removed[origin] { // waiting would hold up every other origin in the flow
			return fault.New(fault.Denied, "node %s was removed from the network file of %s", origin, r.Self).
				WithRemedy("to deliver its messages, use `postroad queue move`")
		}
		if v.Node(origin) == nil {
			return r.unknown.wait(v, "origin "+origin)
		}
		return fault.New(fault.Denied, "a message from %q cannot have come through %s", origin, s.peer).
			WithRemedy("check that both nodes run the same network file")
	}
	if to.Address.Node == r.Self {
		if err := v.Accepts(&to, origin); err != nil {
			return err
		}
	}
	// A neighbour with another file may name what is a cluster here. Members on other nodes check for themselves.
	if to.Cluster != nil && s.peer != r.Self {
		for _, m := range to.Cluster.Members {
			if m.Queue.Node != r.Self {
				continue
			}
			if err := v.Accepts(&plan.Destination{Address: m.Queue, Queue: v.Queue(m.Queue)}, origin); err != nil {
				return err
			}
		}
	}
	s.view, s.origin, s.to = v, origin, to
	return nil
}

func (s *sink) Store(tx *queue.Tx, q *queue.Queue, m *queue.Incoming) {
	e := message.Entry{Record: m.Record, Age: m.Age, Hops: m.Hops}
	if s.peer != s.router.Self {
		e.Hops++
	}
	tx.Append(q, &e, &m.Header)
}

// unknown remembers since when neighbours have been offering messages with a name that this node's file lacks.
type unknown struct {
	mu   sync.Mutex
	seen map[string]struct{ first, last time.Time }
}

const (
	maxUnknown    = 4096
	forgetUnknown = time.Hour
)

// wait makes the flow wait for a reload, and refuses its messages once unknown_destination_wait has passed.
func (u *unknown) wait(v *View, what string) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	now, limit := time.Now(), v.UnknownDestinationWait
	if u.seen == nil || len(u.seen) >= maxUnknown {
		u.seen = map[string]struct{ first, last time.Time }{}
	}
	times := u.seen[what]
	if now.Sub(times.last) > max(limit, forgetUnknown) {
		times.first = now
	}
	times.last = now
	u.seen[what] = times
	if now.Sub(times.first) >= limit {
		return fault.New(fault.NotFound, "unknown %s: the network file of %s did not have it within %s",
			what, v.Self.Name, limit)
	}
	return fault.New(fault.Full, "unknown %s: the network file of %s does not have it; "+
		"reload %[2]s with the current file, or after %s these messages are dead-lettered", what, v.Self.Name, limit)
}
