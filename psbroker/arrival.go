package psbroker

import (
	"strconv"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/queue"
)

// Intake returns where a flow is stored whose destination is a broker's; see IsAddress.
func (b *Broker) Intake(peer string, id queue.FlowID) (*queue.Intake, error) {
	if name, ok := strings.CutPrefix(id.To, groupAddress); ok && peer == b.self {
		g, err := b.findGroup(name)
		if err != nil {
			return nil, err
		}
		return g.queue.Unit().Intake(peer, id, &groupSink{b, name}), nil
	}
	match, broker, ok := parseShare(id.To)
	if !ok || names.CheckPattern(match, false) != nil {
		return nil, fault.New(fault.Invalid, "%s does not know the destination %q", b.self, id.To).
			WithRemedy("upgrade it")
	}
	if b.network().Unit(id.Unit) == nil {
		return nil, fault.New(fault.NotFound, "%s has no unit %q", b.self, id.Unit).
			WithRemedy("reload it with the current network file")
	}
	s := &sink{broker: b, peer: peer, match: match, to: broker}
	unit, err := b.host.Unit(id.Unit)
	if err == nil && broker == b.self {
		s.log, err = b.log(logID{id.Unit, match})
	}
	if err != nil {
		return nil, err
	}
	return unit.Intake(peer, id, s), nil
}

// A sink takes one flow of publications.
type sink struct {
	broker          *Broker
	peer, match, to string
	log             *Log // nil if they are only passing, to a broker that a reload has moved
	waitingSince    time.Time
}

func (s *sink) Choose(tx *queue.Tx, m *queue.Incoming) (*queue.Queue, queue.Step, error) {
	t, h := s.broker.tree.Load(), &m.Header
	if err := s.check(t, m); err != nil {
		return nil, 0, err
	}
	if s.log == nil {
		return tx.Queue(t.share(s.match, s.to)), queue.StepTransit, nil
	}
	load := queue.LoadOf(h, len(m.Record))
	if h.Spooled {
		load.Disk += h.Size
	}
	return s.log.queue, queue.StepTransit, s.log.makeRoom(tx, h, load, queue.StepTransit)
}

func (s *sink) check(t *tree, m *queue.Incoming) error {
	b, h := s.broker, &m.Header
	if err := b.host.CheckArrival(m); err != nil {
		return err
	}
	if names.CheckTopic(h.Topic, false) != nil || !names.MatchTopic(s.match, h.Topic) || h.Number == 0 {
		return fault.New(fault.Invalid, "it is not a publication on a topic of %s", s.match)
	}
	// While brokers move, publications come by both the old tree and the new.
	if t.toward[h.Origin] != s.peer && (!b.moving() || t.network.Node(h.Origin) == nil) {
		// As for queues, a new branch needs the new file only on its ancestors.
		if t.network.Node(h.Origin) != nil || t.network.Node(b.self).Parent != s.peer {
			return s.wait(t, "a publication from "+strconv.Quote(h.Origin)+" cannot have come through "+s.peer)
		}
	}
	if next := t.toward[s.to]; s.to != b.self && (next == "" || next == s.peer) {
		return s.wait(t, "the way to "+strconv.Quote(s.to)+" does not lead on from "+s.peer)
	}
	s.waitingSince = time.Time{}
	return mayPublish(t.network, t.network.Topic(h.Topic), h.Origin, h.Topic)
}

// wait holds the flow for a reload that would explain it, and refuses once unknown_destination_wait has passed.
func (s *sink) wait(t *tree, what string) error {
	if s.waitingSince.IsZero() {
		s.waitingSince = time.Now()
	}
	code := fault.Full
	if time.Since(s.waitingSince) >= t.network.UnknownDestinationWait {
		code = fault.Denied
	}
	return fault.New(code, "by the network file of %s, %s", s.broker.self, what).
		WithRemedy("reload both with the same file")
}

func (s *sink) Store(tx *queue.Tx, q *queue.Queue, m *queue.Incoming) {
	switch e, keep := s.receive(tx.Notes(m.Header.Transient), m); {
	case !keep:
	case s.log == nil:
		tx.Append(q, &e, &m.Header)
	default:
		s.log.append(tx, &e, &m.Header)
	}
}

// receive returns a publication as it is stored here, and false for one that this broker has had.
func (s *sink) receive(seen queue.NoteWriter, m *queue.Incoming) (e message.Entry, keep bool) {
	e = message.Entry{Record: m.Record, Age: m.Age, Hops: m.Hops + 1, For: s.peer}
	if names.CheckNode(m.For) == nil {
		e.For = m.For // it has passed through others, who have not read it
	}
	self := s.broker.self
	return e, s.to != self || m.Header.Origin != self && isNew(seen, &m.Header)
}

// A broker remembers which of the last four million numbers of an epoch it has seen. It sees only those that it
// wants, so ranges would not stay few; a ring of bitmaps takes the same small write whatever the gaps.
const (
	seenBits = queue.SeenBits
	seenRing = 4096
)

// isNew reports whether a publication is here for the first time, and remembers it. When in doubt it says yes.
func isNew(remembered queue.NoteWriter, h *message.Header) bool {
	block, bit := h.Number/seenBits, h.Number%seenBits
	name := append(make([]byte, 0, 64), h.Origin...)
	name = strconv.AppendUint(append(name, '/'), h.Epoch, 36)
	note := string(strconv.AppendUint(append(name, '/'), block%seenRing, 36))

	stored, _ := queue.SeenTable.Get(remembered, note)
	seen, putAt := stored.Block == block && stored.Bitmap[bit/8]&(1<<(bit%8)) != 0, h.PutAt.UnixMilli()
	switch {
	case seen && putAt <= stored.Newest:
		return false
	case stored.Block > block:
		return true
	case seen || stored.Block < block: // a number that is used again comes from an origin resumed from a memory snapshot
		stored = queue.Seen{Block: block, Newest: putAt}
	}
	stored.Bitmap[bit/8] |= 1 << (bit % 8)
	stored.Newest = max(stored.Newest, putAt)
	keep := queue.KeepMarks
	if h.Transient {
		keep = time.Hour
	}
	queue.SeenTable.SetFor(remembered, note, stored, keep)
	return true
}
