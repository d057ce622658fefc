// Package operate implements the operations of package admin: what an operator sees of a node, and can do to it.
package operate

import (
	"context"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/session"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

// Operator serves one node.
type Operator struct {
	*router.Router
	Sessions *session.Service
	Identity *pki.Identity // nil on a node that needs no certificate
	Started  time.Time
	// Problems are the node's other parts that can say what needs attention.
	Problems []func() []admin.Problem
}

// Register adds the operations to mux.
func (o *Operator) Register(mux admin.Mux) {
	list(mux, admin.GetStatus, o.Status)
	list(mux, admin.ListQueues, o.queues)
	list(mux, admin.ListChannels, o.Channels.Status)
	list(mux, admin.ListTransfers, o.transfers)
	admin.CancelTransfer.Handle(mux, o.cancel)
	list(mux, admin.ListRoutes, o.Routes)
	list(mux, admin.ListPrepared, o.prepared)
	list(mux, admin.ListEvents, o.events)
	o.registerSurvey(mux)
	admin.ListClusters.Handle(mux, func(ctx context.Context, _ admin.None) ([]admin.Member, error) {
		return o.Members(ctx), nil
	})
	admin.Trace.Handle(mux, o.Trace)
	admin.Find.Handle(mux, o.find)
	admin.PurgeQueue.Handle(mux, o.purge)
	admin.RedriveQueue.Handle(mux, o.redrive)
	admin.MoveQueue.Handle(mux, o.move)
	admin.DecidePrepared.Handle(mux, o.decide)
	admin.ReleaseChannel.Handle(mux, o.release)
	toggle(mux, admin.PauseQueue, admin.ResumeQueue, o.pauseQueue)
	toggle(mux, admin.PauseChannel, admin.ResumeChannel, o.pauseChannel)
}

func list[R any](mux admin.Mux, op admin.Op[admin.None, R], get func() R) {
	op.Handle(mux, func(context.Context, admin.None) (R, error) { return get(), nil })
}

func toggle[A any](mux admin.Mux, on, off admin.Op[A, admin.None], set func(context.Context, A, bool) error) {
	for op, value := range map[admin.Op[A, admin.None]]bool{on: true, off: false} {
		op.Handle(mux, func(ctx context.Context, args A) (admin.None, error) { return admin.None{}, set(ctx, args, value) })
	}
}

// PausedChannels returns the peers whose channels an operator has paused. That outlasts a restart.
func PausedChannels(set *units.Set) (peers []string) {
	if u, err := set.Default(); err == nil {
		u.ViewIfOpen(func(tx *queue.ReadTx) { peers = queue.PausedChannelTable.Keys(tx.Notes(false), "") })
	}
	return peers
}

func (o *Operator) checkNeighbour(peer string) error {
	if v := o.View(); v.Channel(o.Self, peer) == nil {
		return fault.New(fault.NotFound, "%s has no channel to %q%s",
			o.Self, peer, names.Suggest(peer, v.Neighbours(o.Self))).
			WithRemedy("`postroad channel ls` lists its channels")
	}
	return nil
}

func (o *Operator) pauseChannel(ctx context.Context, p admin.Peer, paused bool) error {
	if err := o.checkNeighbour(p.Peer); err != nil {
		return err
	}
	u, err := o.Units.Default()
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
		o.Channels.SetPaused(p.Peer, paused)
	}
	return err
}

func (o *Operator) release(ctx context.Context, p admin.Peer) (admin.Count, error) {
	// A peer that has left the file can still have messages bound to it.
	if len(o.Flows(p.Peer)) == 0 {
		return admin.Count{}, o.checkNeighbour(p.Peer)
	}
	if o.Channels.State(p.Peer) == channel.Up {
		return admin.Count{}, fault.New(fault.Conflict, "%s is connected, so it can answer for its messages itself",
			p.Peer).WithRemedy("to release them all the same, pause its channel first")
	}
	return admin.Count{Messages: o.Release(ctx, p.Peer)}, nil
}
