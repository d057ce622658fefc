package router

import (
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

// Arrivals checks and places the messages that neighbours send to queues. It is safe for concurrent use.
type Arrivals struct {
	router    *Router
	units     *units.Set
	reconnect func(peer string)
	unknown   unknownNames
}

// NewArrivals returns the arrivals of a node. reconnect must start a new session with a peer, without waiting.
func NewArrivals(r *Router, set *units.Set, reconnect func(peer string)) *Arrivals {
	return &Arrivals{router: r, units: set, reconnect: reconnect, unknown: unknownNames{offered: map[string]period{}}}
}

// Intake returns where a flow from peer is stored.
func (a *Arrivals) Intake(peer string, id queue.FlowID) (*queue.Intake, error) {
	v, unit := a.router.View(), plan.DefaultUnit
	if to, err := v.Destination(id.To); err == nil {
		unit = to.Unit
	} else if v.Unit(id.Unit) != nil {
		unit = id.Unit
	}
	u, err := a.units.Get(unit)
	if err != nil {
		return nil, err
	}
	return u.Intake(peer, id, &sink{Arrivals: a, peer: peer, address: id.To, fromSelf: peer == a.router.Self}), nil
}

// A sink places the messages of one incoming flow. The unit's lock guards it.
type sink struct {
	*Arrivals
	peer, address string
	fromSelf      bool // the flow moves messages between this node's units

	// What the last message's checks found, which holds for the next one with the same view and origin.
	view   *View
	origin string
	to     plan.Destination
}

func (s *sink) Choose(tx *queue.Tx, m *queue.Incoming) (*queue.Queue, queue.Step, error) {
	h := &m.Header
	if v := s.router.View(); v != s.view || h.Origin != s.origin {
		to, err := s.resolve(tx, v, h.Origin)
		if err != nil {
			return nil, 0, err
		}
		s.view, s.origin, s.to = v, h.Origin, to
	}
	if !s.fromSelf {
		if err := s.view.CheckArrival(m); err != nil {
			return nil, 0, err
		}
	}
	q := s.router.Place(tx, &s.to, h)
	if q.Name().Kind == queue.Send {
		return q, queue.StepTransit, nil
	}
	return q, queue.StepDelivery, nil
}

func (s *sink) Store(tx *queue.Tx, q *queue.Queue, m *queue.Incoming) {
	e := message.Entry{Record: m.Record, Age: m.Age, Hops: m.Hops}
	if !s.fromSelf {
		e.Hops++
	}
	tx.Append(q, &e, &m.Header)
}

// resolve returns the flow's destination, if messages from origin may go there.
func (s *sink) resolve(tx *queue.Tx, v *View, origin string) (plan.Destination, error) {
	to, err := v.Destination(s.address)
	switch {
	case fault.CodeOf(err) == fault.NotFound:
		return to, s.unknown.refusal(v, "destination "+s.address)
	case err != nil:
		return to, err
	case to.Unit != tx.Unit().Name():
		s.reconnect(s.peer) // the flow opened before its destination was known, and its marks belong elsewhere
		return to, fault.New(fault.Full, "%s is opening the flow again in unit %s", v.Self.Name, to.Unit)
	case !s.fromSelf && !v.trust.Allows(origin, s.peer):
		return to, s.refuseOrigin(v, origin)
	case to.Address.Node == v.Self.Name:
		return to, v.Accepts(&to, origin)
	case to.Cluster == nil || s.fromSelf:
		return to, nil
	}
	// A neighbour with another file may name what is a cluster here. Members on other nodes check for themselves.
	for _, m := range to.Cluster.Members {
		if m.Queue.Node != v.Self.Name {
			continue
		}
		if err := v.Accepts(&plan.Destination{Address: m.Queue, Queue: v.Queue(m.Queue)}, origin); err != nil {
			return to, err
		}
	}
	return to, nil
}

func (s *sink) refuseOrigin(v *View, origin string) error {
	switch {
	case v.removed[origin]: // waiting would hold up every other origin in the flow
		return fault.New(fault.Denied, "node %s was removed from the network file of %s", origin, v.Self.Name).
			WithRemedy("to deliver its messages, use `postroad queue move`")
	case v.Node(origin) == nil:
		return s.unknown.refusal(v, "origin "+origin)
	}
	return fault.New(fault.Denied, "a message from %q cannot have come through %s", origin, s.peer).
		WithRemedy("check that both nodes run the same network file")
}

// unknownNames remembers since when neighbours have been offering messages with a name that this node's file lacks.
type unknownNames struct {
	mu      sync.Mutex // guards offered; taken inside a unit's lock
	offered map[string]period
}

type period struct{ first, last time.Time }

const (
	maxUnknown    = 4096
	forgetUnknown = time.Hour
)

// refusal makes the flow wait for a reload, and refuses its messages for good once unknown_destination_wait has passed.
func (u *unknownNames) refusal(v *View, what string) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	now, limit := time.Now(), v.UnknownDestinationWait
	if len(u.offered) >= maxUnknown {
		clear(u.offered)
	}
	offered := u.offered[what]
	if now.Sub(offered.last) > max(limit, forgetUnknown) {
		offered.first = now
	}
	offered.last = now
	u.offered[what] = offered
	if now.Sub(offered.first) >= limit {
		return fault.New(fault.NotFound, "unknown %s: the network file of %s did not have it within %s", what, v.Self.Name, limit)
	}
	return fault.New(fault.Full, "unknown %s: the network file of %s does not have it", what, v.Self.Name).
		WithRemedy("reload %s with the current file, or after %s these messages are dead-lettered", v.Self.Name, limit)
}
