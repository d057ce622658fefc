// Package arrival takes the publications that come from other brokers: it checks them, drops repeats, and appends
// them to a log or passes them on.
package arrival

import (
	"strconv"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/psbroker/internal/stores"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/queue"
)

// A Gate admits the publications of one flow from a neighbour. It is used with the flow's unit locked.
type Gate struct {
	trees        *tree.Current
	limits       func(*queue.Incoming) error
	peer         string
	match, to    string // the flow's address
	waitingSince time.Time
}

// NewGate returns the gate for a flow from peer to #match@to. limits are those that hold for every message.
func NewGate(trees *tree.Current, limits func(*queue.Incoming) error, peer, match, to string) *Gate {
	return &Gate{trees: trees, limits: limits, peer: peer, match: match, to: to}
}

// Check refuses a publication, or with fault.Full makes it wait.
func (g *Gate) Check(m *queue.Incoming) error {
	t, h := g.trees.Load(), &m.Header
	if err := g.limits(m); err != nil {
		return err
	}
	if names.CheckTopic(h.Topic, false) != nil || !names.MatchTopic(g.match, h.Topic) || h.Number == 0 {
		return fault.New(fault.Invalid, "it is not a publication on a topic of %s", g.match)
	}
	// While brokers move, publications come by both the old tree and the new.
	if known := t.Network.Node(h.Origin) != nil; t.Toward(h.Origin) != g.peer && (!g.trees.Moving() || !known) {
		// As for queues, a new branch needs the new file only on its ancestors.
		if known || t.Network.Node(t.Self).Parent != g.peer {
			return g.wait(t, "a publication from "+strconv.Quote(h.Origin)+" cannot have come through "+g.peer)
		}
	}
	if next := t.Toward(g.to); g.to != t.Self && (next == "" || next == g.peer) {
		return g.wait(t, "the way to "+strconv.Quote(g.to)+" does not lead on from "+g.peer)
	}
	g.waitingSince = time.Time{}
	return t.CheckPublisher(h.Origin, h.Topic)
}

// wait holds the flow for a reload that would explain it, and refuses once unknown_destination_wait has passed.
func (g *Gate) wait(t *tree.Tree, what string) error {
	if g.waitingSince.IsZero() {
		g.waitingSince = time.Now()
	}
	code := fault.Full
	if time.Since(g.waitingSince) >= t.Network.UnknownDestinationWait {
		code = fault.Denied
	}
	return fault.New(code, "by the network file of %s, %s", t.Self, what).WithRemedy("reload both with the same file")
}

// Receive returns a publication as it is stored here, and false for one that this broker has had.
func (g *Gate) Receive(seen queue.NoteWriter, m *queue.Incoming) (e message.Entry, keep bool) {
	e = message.Entry{Record: m.Record, Age: m.Age, Hops: m.Hops + 1, For: g.cameFrom(m)}
	self := g.trees.Load().Self
	return e, g.to != self || m.Header.Origin != self && Remember(seen, &m.Header)
}

func (g *Gate) cameFrom(m *queue.Incoming) string {
	if names.CheckNode(m.For) == nil {
		return m.For // it has passed through others, who have not read it
	}
	return g.peer
}

// NewIntake returns where a flow for #MATCH@BROKER is stored.
func NewIntake(units stores.Units, logs *topiclog.Set, gate *Gate, id queue.FlowID) (*queue.Intake, error) {
	t := gate.trees.Load()
	if t.Network.Unit(id.Unit) == nil {
		return nil, fault.New(fault.NotFound, "%s has no unit %q", t.Self, id.Unit).
			WithRemedy("reload it with the current network file")
	}
	unit, err := units.Get(id.Unit)
	if err != nil {
		return nil, err
	}
	if gate.to != t.Self {
		return unit.Intake(gate.peer, id, transitSink{gate}), nil
	}
	log, err := logs.Open(topiclog.ID{Unit: id.Unit, Match: gate.match})
	if err != nil {
		return nil, err
	}
	return unit.Intake(gate.peer, id, logSink{gate, log}), nil
}

// A logSink is the queue.Sink for this broker's log.
type logSink struct {
	gate *Gate
	log  *topiclog.Log
}

func (s logSink) Choose(tx *queue.Tx, m *queue.Incoming) (*queue.Queue, queue.Step, error) {
	if err := s.gate.Check(m); err != nil {
		return nil, 0, err
	}
	load := queue.LoadOf(&m.Header, len(m.Record))
	if m.Header.Spooled {
		load.Disk += m.Header.Size
	}
	q, err := s.log.MakeRoom(tx, &m.Header, load, queue.StepTransit)
	return q, queue.StepTransit, err
}

func (s logSink) Store(tx *queue.Tx, _ *queue.Queue, m *queue.Incoming) {
	if e, keep := s.gate.Receive(tx.Notes(m.Header.Transient), m); keep {
		s.log.Append(tx, &e, &m.Header)
	}
}

// Onward returns the send queues that will get the publication.
func (s logSink) Onward(tx *queue.ReadTx, m *queue.Incoming) []queue.Name {
	return s.log.Onward(tx, m.Header.Topic, s.gate.cameFrom(m))
}

// A transitSink is the queue.Sink for publications that are only passing, to a broker that a reload has moved.
type transitSink struct{ gate *Gate }

func (s transitSink) next() queue.Name { return s.gate.trees.Load().SendQueue(s.gate.match, s.gate.to) }

func (s transitSink) Choose(tx *queue.Tx, m *queue.Incoming) (*queue.Queue, queue.Step, error) {
	if err := s.gate.Check(m); err != nil {
		return nil, 0, err
	}
	return tx.Queue(s.next()), queue.StepTransit, nil
}

func (s transitSink) Store(tx *queue.Tx, q *queue.Queue, m *queue.Incoming) {
	if e, keep := s.gate.Receive(tx.Notes(m.Header.Transient), m); keep {
		tx.Append(q, &e, &m.Header)
	}
}

// Onward returns the send queue that will get the publication.
func (s transitSink) Onward(*queue.ReadTx, *queue.Incoming) []queue.Name {
	return []queue.Name{s.next()}
}
