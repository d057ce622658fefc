package flow

import (
	"fmt"
	"slices"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/channel/internal/versions"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/transfer"
)

// This file adds deltas and offers to the model. Each step of theirs may fail, which must never cost a message.

func (l *lane) MakeDelta(h *message.Header, bases []message.Hash) versions.Delta {
	variant := pick(l.sim, "none", "missing", "damaged", "good", "good", "good")
	body := fmt.Appendf(nil, "%600s %s", variant, h.Hash)
	d := versions.Delta{Base: bases[0], Hash: blake3.Sum256(body), Size: int64(len(body))}
	switch variant {
	case "none":
		return versions.Delta{}
	case "damaged":
		body[0]++
		fallthrough
	case "good":
		l.sim.bodies[d.Hash] = body
	}
	return d
}

func (l *lane) OpenDelta(d versions.Delta, _ message.Hash) (transfer.Body, error) {
	return l.OpenBody(d.Hash)
}

func (l *lane) Delivered(h *message.Header, savedBytes int64) {
	l.sim.assert(savedBytes >= 0 && savedBytes < max(h.Size, 1), "a delta saved %d of %d bytes", savedBytes, h.Size)
}

func (in *intake) Series(h *message.Header) (versions.Series, bool) {
	return versions.Series{Name: uint64(h.Size % 3)}, in.sim.sendsLess && h.Size != 900
}

func (in *intake) Bases(versions.Series, *message.Header) []message.Hash {
	return pick(in.sim, nil, []message.Hash{{1}}, []message.Hash{{2}, {1}})
}

func (in *intake) Rebuild(h *message.Header, _ versions.Delta) *transfer.Pin {
	if in.sim.rng.IntN(4) == 0 || blake3.Sum256(in.sim.bodies[h.Hash]) != h.Hash {
		return nil
	}
	return in.pin(h.Hash)
}

func (*intake) Keep(versions.Series, *message.Header) {}

// An offer is an OfferSource for a body that messages of the lanes may have too.
type offer struct {
	Source
	lane      *lane
	arrived   int64
	discarded bool
}

func (o *offer) Arrived() int64    { return o.arrived }
func (o *offer) Holds(uint64) bool { return !o.discarded }
func (o *offer) Abandon(_ uint64, _ string, done func(error)) {
	o.Detach()
	done(nil)
}

func (o *offer) Detach() { o.lane.slots[0].done = true }

func (s *simulation) disturbOffers() {
	if len(s.offers) == 0 || s.rng.IntN(4) == 0 {
		l := &lane{sim: s, name: pick(s, s.lanes...).name}
		f := s.newFate(l, message.Header{Spooled: true, Size: pick[int64](s, 900, 5000, 20_000)})
		f.undeliverable, f.excused = true, true
		l.slots = []slot{{fate: f, Position: queue.Position{Seq: 1}}}
		s.offers = append(s.offers, &offer{Source: l, lane: l})
	}
	o := pick(s, s.offers...)
	o.arrived = min(o.arrived+pick[int64](s, 0, 700, 20_000), o.lane.slots[0].header.Size)
	switch s.rng.IntN(10) {
	case 0:
		o.Detach()
	case 1:
		o.discarded = true
	}
	s.sender.Sendable(o)
	s.offers = slices.DeleteFunc(s.offers, func(o *offer) bool { return o.Held() == 0 })
}

type offerIntake struct {
	Intake
	sim *simulation
}

func (u *unit) OfferIntake(name queue.FlowID) (Intake, error) {
	in, err := u.Intake(name)
	return offerIntake{in, u.sim}, err
}

func (in offerIntake) Reserve(m *queue.Incoming, missing int64) (bool, error) {
	needed, err := in.Intake.Reserve(m, missing)
	if err != nil {
		err = fault.New(fault.Denied, "%v", err)
	}
	return needed, err
}

func (in offerIntake) Accept([]queue.Incoming, func(error)) (int, error) {
	in.sim.assert(false, "an offer was stored")
	return 0, nil
}
