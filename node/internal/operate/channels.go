package operate

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/custodian"
	"github.com/postroad-mq/postroad/node/internal/linkstate"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

// channelOps pauses, resumes and releases channels.
type channelOps struct {
	router   *router.Router
	rerouter *router.Rerouter
	links    *linkstate.State
	pauses   *Pauses
	units    *units.Set
	channels *channel.Manager
}

func (o *channelOps) checkNeighbour(peer string) error {
	if v := o.router.View(); v.Channel(o.router.Self, peer) == nil {
		return fault.New(fault.NotFound, "%s has no channel to %q%s",
			o.router.Self, peer, names.Suggest(peer, v.Neighbours(o.router.Self))).
			WithRemedy("`postroad channel ls` lists its channels")
	}
	return nil
}

// pause never cuts the node off for good from another node that asks for it.
func (o *channelOps) pause(ctx context.Context, p admin.Pause) (admin.Paused, error) {
	if err := o.checkNeighbour(p.Peer); err != nil {
		return admin.Paused{}, err
	}
	if p.ForSeconds < 0 || p.ForSeconds > maxTimedPause.Seconds() {
		return admin.Paused{}, fault.New(fault.Invalid, "a pause that ends by itself lasts at most a day").WithRemedy("name a shorter time, or none")
	}
	delay, length := time.Duration(0), time.Duration(p.ForSeconds*float64(time.Second))
	if home, remote := o.links.NextHop(admin.WhoFrom(ctx).Node); remote && home == p.Peer {
		delay, length = cutOffDelay, cmp.Or(length, defaultCutOff)
	}
	return admin.Paused{ForSeconds: length.Seconds()}, o.pauses.pause(ctx, p.Peer, delay, length)
}

func (o *channelOps) resume(ctx context.Context, p admin.Peer) (admin.None, error) {
	if err := o.checkNeighbour(p.Peer); err != nil {
		return admin.None{}, err
	}
	return admin.None{}, o.pauses.resume(ctx, p.Peer)
}

func (o *channelOps) release(ctx context.Context, p admin.Peer) (admin.Count, error) {
	// A peer that has left the file can still have messages bound to it, and any node can have copies kept for it.
	hasCopies := len(nonEmpty(o.units, func(n queue.Name) bool {
		return n.Kind == queue.Custody && strings.HasSuffix(n.Queue, "@"+p.Peer)
	})) > 0
	if len(o.units.Flows(p.Peer)) == 0 && !hasCopies {
		return admin.Count{}, o.checkNeighbour(p.Peer)
	}
	if refusal := o.checkAway(p.Peer); refusal != nil {
		// Even so, it cannot answer for a queue that is closed to this node.
		recalled, err := custodian.Recall(ctx, o.units, o.router, func(to plan.Address) bool {
			return to.Node == p.Peer && custodian.Stranded(o.router.View(), to)
		})
		if recalled == 0 && err == nil {
			err = refusal
		}
		return admin.Count{Messages: recalled}, err
	}
	waiting := o.rerouter.Release(ctx, p.Peer)
	recalled, err := custodian.Recall(ctx, o.units, o.router, func(to plan.Address) bool { return to.Node == p.Peer })
	return admin.Count{Messages: waiting + recalled}, err
}

// checkAway refuses a node that can answer for its messages itself.
func (o *channelOps) checkAway(node string) error {
	if _, up := o.links.Way(node); up && o.router.View().Channel(o.router.Self, node) == nil {
		return fault.New(fault.Conflict, "%s can be reached, so it can answer for its messages itself", node).
			WithRemedy("release them only if it will never return")
	}
	if o.channels.State(node) == channel.Up {
		return fault.New(fault.Conflict, "%s is connected, so it can answer for its messages itself", node).
			WithRemedy("to release them all the same, pause its channel first")
	}
	return nil
}
