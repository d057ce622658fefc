package router

import (
	"context"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

// brokerHost is the router as a psbroker.Host.
type brokerHost struct{ *Router }

func (b brokerHost) Unit(name string) (*queue.Unit, error) { return b.Router.Units.Get(name) }
func (b brokerHost) Units() []*queue.Unit                  { return b.Router.Units.All() }
func (b brokerHost) CheckArrival(m *queue.Incoming) error  { return b.View().CheckArrival(m) }
func (b brokerHost) State(peer string) channel.State       { return b.Channels.State(peer) }
func (b brokerHost) Wake(peer string)                      { b.Channels.Wake(peer) }

func (b brokerHost) Call(ctx context.Context, peer, name string, request []byte) ([]byte, error) {
	return b.Channels.Call(ctx, peer, name, request)
}

// Forward holds a queue of this node to its accept_from, as the next node does for any other.
func (b brokerHost) Forward(tx *queue.Tx, to *plan.Destination, e message.Entry, h message.Header) error {
	if to.Address.Node == b.Self {
		if err := b.View().Accepts(to, h.Origin); err != nil {
			return err
		}
	}
	return b.Router.Forward(tx, to, e, h)
}
