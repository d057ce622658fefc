// Package operate implements the operations of package admin: what an operator sees of a node, and can do to it.
package operate

import (
	"context"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/node/internal/cluster"
	"github.com/postroad-mq/postroad/node/internal/events"
	"github.com/postroad-mq/postroad/node/internal/linkstate"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/session"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/psbroker"
)

// Parts are the parts of a node that operations look at and act on.
type Parts struct {
	Router   *router.Router
	Rerouter *router.Rerouter
	Links    *linkstate.State
	Clusters *cluster.Balancer
	Units    *units.Set
	Channels *channel.Manager
	Pauses   *Pauses
	Broker   *psbroker.Broker
	Calls    *call.Exchange
	Sessions *session.Service
	Events   *events.Recorder
	Identity *pki.Identity // nil on a node that needs no certificate
	// Problems returns what the node's other parts say needs attention.
	Problems func() []admin.Problem
	Replicas func() []admin.Replica
}

// Register adds the operations to mux, and answers other nodes' surveys and traces.
func Register(mux admin.Mux, p Parts) {
	health := &health{links: p.Links,
		router: p.Router, units: p.Units, channels: p.Channels, sessions: p.Sessions, identity: p.Identity,
		unsent: p.Broker.Unsent(), started: time.Now(), otherProblems: p.Problems, replicas: p.Replicas,
	}
	handleStatus(mux, p.Calls, health)
	list(mux, admin.ListQueues, health.queues)
	admin.ListEvents.Handle(mux, func(_ context.Context, s admin.EventSearch) ([]event.Event, error) { return searchEvents(p.Units, s) })
	admin.GetSurvey.Handle(mux, newSurveyor(p.Links, p.Calls, health.status).survey)

	queues := &queueOps{router: p.Router, units: p.Units, broker: p.Broker, events: p.Events}
	admin.Find.Handle(mux, queues.find)
	admin.PurgeQueue.Handle(mux, queues.purge)
	admin.RedriveQueue.Handle(mux, queues.redrive)
	admin.MoveQueue.Handle(mux, queues.move)
	admin.PauseQueue.Handle(mux, func(ctx context.Context, name admin.QueueName) (admin.None, error) {
		return admin.None{}, queues.pause(ctx, name, true)
	})
	admin.ResumeQueue.Handle(mux, func(ctx context.Context, name admin.QueueName) (admin.None, error) {
		return admin.None{}, queues.pause(ctx, name, false)
	})
	admin.Peek.Handle(mux, (&peeker{router: p.Router, units: p.Units}).peek)

	browser := browser{lookUp: queues.lookUp}
	admin.Browse.Handle(mux, browser.page)
	admin.ReadMessage.Handle(mux, browser.read)
	admin.CountDead.Handle(mux, browser.countDead)
	registerPages(mux)

	prepared := &preparedOps{units: p.Units, sessions: p.Sessions}
	admin.ListPrepared.Handle(mux, prepared.list)
	admin.DecidePrepared.Handle(mux, prepared.decide)

	transfers := &transferOps{
		router: p.Router, units: p.Units, channels: p.Channels, unsent: p.Broker.Unsent(), events: p.Events,
		rates: &rateMeter{moving: p.Channels.Transfers}, queues: health.queues,
	}
	admin.ListTransfers.Handle(mux, transfers.list)
	admin.CancelTransfer.Handle(mux, transfers.cancel)

	channels := &channelOps{router: p.Router, rerouter: p.Rerouter, links: p.Links, pauses: p.Pauses, units: p.Units, channels: p.Channels}
	list(mux, admin.ListChannels, health.listChannels)
	admin.PauseChannel.Handle(mux, channels.pause)
	admin.ResumeChannel.Handle(mux, channels.resume)
	admin.ReleaseChannel.Handle(mux, channels.release)

	list(mux, admin.ListRoutes, func() []admin.Route { return listRoutes(p.Links.Routes()) })
	admin.Trace.Handle(mux, newTracer(p.Links, p.Calls, health.listChannels).trace)
	admin.ListClusters.Handle(mux, func(ctx context.Context, _ admin.None) ([]admin.Member, error) {
		return p.Clusters.Members(ctx), nil
	})
}

func list[R any](mux admin.Mux, op admin.Op[admin.None, R], get func() R) {
	op.Handle(mux, func(context.Context, admin.None) (R, error) { return get(), nil })
}
