package channel

import (
	"os"

	"github.com/postroad-mq/postroad/channel/internal/flow"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/transfer"
)

// source is a queue.Flow as a flow.Source.
type source struct{ *queue.Flow }

func (s source) OpenBody(hash message.Hash) (transfer.Body, error) {
	file, err := os.Open(s.Unit().Spool().Path(hash))
	if err != nil {
		return nil, err
	}
	return file, nil
}

// intake is a queue.Intake as a flow.Intake.
type intake struct {
	*queue.Intake
	manager  *Manager
	peer, to string
}

// Announce is not called for a body that is resumed, or a link that keeps dropping would have it copied ahead again
// and again.
func (in intake) Announce(h message.Header) {
	if expect := in.manager.opts.Expect; expect != nil {
		expect(in.to, transfer.Expected{Header: h, Peer: in.peer, Spool: in.Unit().Spool()})
	}
}

func (in intake) Spool() transfer.Spool { return transfer.From(in.peer, in.Unit().Spool()) }

// store is the node as the flow.Store for one peer.
type store struct {
	manager *Manager
	peer    string
}

func (s store) Intake(name queue.FlowID) (flow.Intake, error) {
	in, err := s.manager.opts.Host.Intake(s.peer, name)
	if err != nil {
		return nil, err
	}
	s.manager.spools.Store(in.Unit().Spool(), nil)
	return intake{in, s.manager, s.peer, name.To}, nil
}

// DropParts covers the units that have taken a flow since the start, and the default unit, which is always open.
func (s store) DropParts() {
	_, _ = s.Intake(queue.FlowID{Unit: plan.DefaultUnit}) // a unit that is out of service keeps its parts
	for key := range s.manager.spools.Range {
		key.(*spool.Spool).DropParts(s.peer)
	}
}
