package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/node/internal/expect"
	"github.com/postroad-mq/postroad/node/internal/track"
	"github.com/postroad-mq/postroad/node/internal/trail"
)

// lastShipment is how long a node that stops tries to tell the managing node so.
const lastShipment = 500 * time.Millisecond

// auditing is the parts of a node's audit trail.
type auditing struct {
	parts    trail.Parts
	keeper   *trail.Keeper
	shipper  *trail.Shipper
	expected *expect.Watch

	committed, archived wake.Signal
}

// buildAudit makes the audit trail and its operations. committed is what the units notify.
func (n *instance) buildAudit(committed wake.Signal) *auditing {
	network := func() *plan.Network { return n.router.View().Network }
	a := &auditing{committed: committed, archived: wake.New(), parts: trail.Parts{
		Self: n.name, Network: network, Identity: n.identity, Units: n.units, Archive: trail.NewArchive(n.units), Log: n.log,
	}}
	a.keeper = trail.NewKeeper(a.parts, a.archived)
	a.shipper = trail.NewShipper(a.parts, n.calls, n.openWay)
	a.expected = expect.NewWatch(n.name, network, a.parts.Archive)
	trail.Receive(a.parts, n.calls)
	track.Answer(n.calls, n.router.View, n.ops.Call)

	verify := func(ctx context.Context, _ admin.None) (admin.AuditVerdict, error) { return trail.Verify(ctx, a.parts) }
	list := func(ctx context.Context, s admin.AuditSearch) (admin.AuditPage, error) {
		return trail.List(ctx, a.parts, s)
	}
	admin.VerifyAudit.Handle(n.ops, afterCollecting(a.keeper, verify))
	admin.ListAudit.Handle(n.ops, afterCollecting(a.keeper, list))
	admin.Track.Handle(n.ops, afterCollecting(a.keeper, track.Tracker{View: n.router.View, Archive: a.parts.Archive, Calls: n.calls}.Track))
	admin.ListExpected.Handle(n.ops, afterCollecting(a.keeper, a.expected.List))
	admin.CountLate.Handle(n.ops, a.expected.Late)
	return a
}

// afterCollecting has an operation see all that this node has confirmed so far.
func afterCollecting[A, R any](k *trail.Keeper, run func(context.Context, A) (R, error)) func(context.Context, A) (R, error) {
	return func(ctx context.Context, args A) (R, error) {
		if err := k.Collect(ctx); err != nil { // the records of the other units can still be read
			k.Log.Debug("audit records stay in their unit for now", "cause", err)
		}
		return run(ctx, args)
	}
}

// recordRollout records an event of the rollout, and gives the trail those that change the node's network file.
func (n *instance) recordRollout(e event.Event) {
	if r, ok := trail.RevisionRecord(e); ok {
		n.audit.keeper.Record(r)
	}
	n.events.Record(e)
}

// openWay is a trail.Way.
func (n *instance) openWay(node string) (text string, open bool) {
	next, ok := n.links.NextHop(node)
	if !ok || node == n.name {
		return "", false
	}
	text, up := n.links.Way(node)
	return text, up && n.channels.State(next) == channel.Up
}

// startAudit records the start, and runs the trail until the node stops.
func (n *instance) startAudit(restored bool) {
	a := n.audit
	n.events.Record(a.keeper.Started(n.dir.Starts == 1, restored))
	n.onStop(func() {
		a.keeper.Stopped()
		ctx, cancel := context.WithTimeout(context.Background(), lastShipment)
		defer cancel()
		if err := errors.Join(a.keeper.Collect(ctx), a.shipper.Ship(ctx)); err != nil {
			n.log.Debug("the last audit records go after the next start", "cause", err)
		}
	})
	n.run(func(ctx context.Context) { a.keeper.Run(ctx, a.committed) })
	n.run(func(ctx context.Context) { a.shipper.Run(ctx, a.archived) })
	n.run(trail.Retention{Parts: a.parts, DataDir: n.dir.Path, Event: n.events.Record}.Run)
	n.run(func(ctx context.Context) { a.expected.Run(ctx, n.events.Record) })
}

func (a *auditing) problems() []admin.Problem {
	return slices.Concat(a.shipper.Problems(), a.expected.Problems(context.Background()))
}
