package operate

import (
	"context"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

// channelOps pauses, resumes and releases channels.
type channelOps struct {
	router   *router.Router
	rerouter *router.Rerouter
	units    *units.Set
	channels *channel.Manager
}

// PausedChannels returns the peers whose channels an operator has paused. That outlasts a restart.
func PausedChannels(set *units.Set) (peers []string) {
	if u, err := set.Default(); err == nil {
		u.ViewIfOpen(func(tx *queue.ReadTx) { peers = queue.PausedChannelTable.Keys(tx.Notes(false), "") })
	}
	return peers
}

func (o *channelOps) checkNeighbour(peer string) error {
	if v := o.router.View(); v.Channel(o.router.Self, peer) == nil {
		return fault.New(fault.NotFound, "%s has no channel to %q%s",
			o.router.Self, peer, names.Suggest(peer, v.Neighbours(o.router.Self))).
			WithRemedy("`postroad channel ls` lists its channels")
	}
	return nil
}

func (o *channelOps) pause(ctx context.Context, p admin.Peer, paused bool) error {
	if err := o.checkNeighbour(p.Peer); err != nil {
		return err
	}
	u, err := o.units.Default()
	if err != nil {
		return err
	}
	err = u.UpdateWait(ctx, func(tx *queue.Tx) error {
		if paused {
			queue.PausedChannelTable.Set(tx.Notes(false), p.Peer, struct{}{})
		} else {
			queue.PausedChannelTable.Delete(tx.Notes(false), p.Peer)
		}
		return nil
	})
	if err == nil {
		o.channels.SetPaused(p.Peer, paused)
	}
	return err
}

func (o *channelOps) release(ctx context.Context, p admin.Peer) (admin.Count, error) {
	// A peer that has left the file can still have messages bound to it.
	if len(o.units.Flows(p.Peer)) == 0 {
		return admin.Count{}, o.checkNeighbour(p.Peer)
	}
	if o.channels.State(p.Peer) == channel.Up {
		return admin.Count{}, fault.New(fault.Conflict, "%s is connected, so it can answer for its messages itself",
			p.Peer).WithRemedy("to release them all the same, pause its channel first")
	}
	return admin.Count{Messages: o.rerouter.Release(ctx, p.Peer)}, nil
}
