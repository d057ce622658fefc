package channel

import (
	"context"
	"os"
	"sync/atomic"

	"github.com/postroad-mq/postroad/channel/internal/flow"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/transfer"
)

// A store is the node as the state machines of one session see it: their flow.Store, and the maker of their sources.
type store struct {
	manager *Manager
	peer    string
	history *peerHistory
	deltas  *sessionDeltas // nil unless both ends have the feature
	offered offeredRoom
}

// A peerHistory is what the stores of a peer's sessions share, for as long as the node runs.
type peerHistory struct {
	savedBytes   atomic.Int64 // by deltas, in both directions
	offeredParts offeredParts
}

// newStore returns the store of a session. ctx ends with its link.
func (m *Manager) newStore(ctx context.Context, peer string, history *peerHistory, x *exchange) *store {
	var deltas *sessionDeltas
	if x.peerHas(featureDelta) {
		deltas = &sessionDeltas{ctx, m, peer, &history.savedBytes}
	}
	return &store{manager: m, peer: peer, history: history, deltas: deltas, offered: offeredRoom{cancels: map[offerKey]func(){}}}
}

func (s *store) source(f *queue.Flow) flow.Source {
	if s.deltas != nil {
		return deltaSource{source{f}, s.deltas}
	}
	return source{f}
}

func (s *store) Intake(name queue.FlowID) (flow.Intake, error) {
	in, err := s.intake(name)
	switch {
	case err != nil:
		return nil, err
	case s.deltas != nil:
		return deltaIntake{in, s.deltas}, nil
	}
	return in, nil
}

func (s *store) OfferIntake(name queue.FlowID) (flow.Intake, error) {
	in, err := s.intake(name)
	if err != nil {
		return nil, err
	}
	return &offerIntake{intake: in}, nil
}

func (s *store) intake(name queue.FlowID) (intake, error) {
	in, err := s.manager.opts.Host.Intake(s.peer, name)
	if err != nil {
		return intake{}, err
	}
	s.manager.spools.Store(in.Unit().Spool(), nil)
	return intake{in, s, name.To}, nil
}

// DropParts covers the units that have taken a flow since the start, and the default unit, which is always open.
func (s *store) DropParts() {
	_, _ = s.intake(queue.FlowID{Unit: plan.DefaultUnit}) // a unit that is out of service keeps its parts
	for key := range s.manager.spools.Range {
		key.(*spool.Spool).DropParts(s.peer, s.history.offeredParts.names()...)
	}
}

// source is a queue.Flow as a flow.Source.
type source struct{ *queue.Flow }

func (s source) OpenBody(hash message.Hash) (transfer.Body, error) {
	return asBody(os.Open(s.Unit().Spool().Path(hash)))
}

// asBody keeps a nil file from becoming a Body that is not nil.
func asBody(file *os.File, err error) (transfer.Body, error) {
	if err != nil {
		return nil, err
	}
	return file, nil
}

// intake is a queue.Intake as a flow.Intake.
type intake struct {
	*queue.Intake
	store *store
	to    string
}

func (in intake) Reserve(m *queue.Incoming, missing int64) (needed bool, err error) {
	if m.Header.Spooled {
		in.store.offered.release(in.offerKey(m)) // or the message would need its room twice
		in.store.history.offeredParts.remove(m.Header.Hash)
	}
	return in.Intake.Reserve(m, missing)
}

// Announce is not called for a body that is resumed, or a link that keeps dropping would have it copied ahead again
// and again.
func (in intake) Announce(h message.Header) {
	if expect := in.store.manager.opts.Expect; expect != nil {
		expect(in.to, transfer.Expected{Header: h, Peer: in.store.peer, Spool: in.Unit().Spool()})
	}
}

func (in intake) Spool() transfer.Spool { return transfer.From(in.store.peer, in.Unit().Spool()) }
