package node

import (
	"context"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/psbroker"
	"github.com/postroad-mq/postroad/queue"
)

// Units, channels and the broker each need something of the other two, so none can be built from the others. Each asks
// through an interface instead, and this file says which part answers. Nothing is asked until all parts exist.

// unitHost is a queue.Host. Its methods are called with a unit locked.
type unitHost struct{ *instance }

func (h unitHost) Limits(unit string) queue.Limits { return h.router.View().Limits(unit) }
func (h unitHost) Sendable(f *queue.Flow)          { h.channels.Sendable(f) }
func (h unitHost) Event(e event.Event)             { h.events.Record(e) }

func (h unitHost) auditsBytes(address string) bool { return h.router.View().AuditsBytes(address) }

func (h unitHost) Policy(name queue.Name) queue.Policy {
	if psbroker.Owns(name) {
		return h.broker.Policy(name)
	}
	policy := h.router.View().Policy(name)
	policy.Custody = h.destinations.Policy(name)
	return policy
}

func (h unitHost) Route(tx *queue.Tx, address string) *queue.Queue {
	to, err := h.router.View().Destination(address)
	if err != nil {
		return nil
	}
	return h.router.Place(tx, &to, &message.Header{})
}

// channelHost is a channel.Host.
type channelHost struct{ *instance }

func (h channelHost) Flows(peer string) []*queue.Flow { return h.units.Flows(peer) }
func (h channelHost) Event(e event.Event)             { h.events.Record(e) }

func (h channelHost) Intake(peer string, id queue.FlowID) (*queue.Intake, error) {
	if psbroker.IsAddress(id.To) {
		return h.broker.Intake(peer, id)
	}
	return h.arrivals.Intake(peer, id)
}

func (h channelHost) Greeted(peer string, hello channel.Hello) {
	if peer != h.name {
		h.spreader.NewSession(peer)
		h.rollout.NewSession(peer, hello.Process)
		id, reset := h.resets.Greeted(peer, queue.Peer{Store: hello.Store, Starts: hello.Starts, Process: hello.Process})
		if reset {
			h.broker.NoticeReset(peer, id)
		}
	}
}

func (h channelHost) Changed(peer string) {
	h.spreader.Changed()
	h.rollout.ChannelChanged(peer)
	h.broker.Changed(peer)
}

func (h channelHost) Answer(ctx context.Context, peer, name string, request []byte) ([]byte, error) {
	return h.calls.Answer(ctx, peer, name, request)
}

// feedRouter is the router as the broker's `subscriptions` use it.
type feedRouter struct{ *router.Router }

// Forward holds a queue of this node to its accept_from, as the next node does for any other.
func (r feedRouter) Forward(tx *queue.Tx, to *plan.Destination, e message.Entry, header message.Header) error {
	if to.Address.Node == r.Self {
		if err := r.View().Accepts(to, header.Origin); err != nil {
			return err
		}
	}
	return r.Router.Forward(tx, to, e, header, func() {}) // its publication is its put
}

// callChannels is the channels as call.Channels.
type callChannels struct{ *channel.Manager }

// connectTimeout is how long a call waits for an idle channel to come up.
const connectTimeout = 5 * time.Second

func (c callChannels) Connect(ctx context.Context, peer string) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	tick := time.NewTicker(10 * time.Millisecond)
	defer tick.Stop()
	for state := c.State(peer); state == channel.Connecting || state == channel.Idle && c.CanDial(peer); state = c.State(peer) {
		c.Wake(peer) // each time, as a reload ends a dial
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
	}
}
