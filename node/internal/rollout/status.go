package rollout

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/revision"
	"github.com/postroad-mq/postroad/internal/wake"
)

const (
	maxAwait   = time.Minute
	awaitPause = 50 * time.Millisecond
)

// status returns a row for each node.
func (o *operations) status(context.Context, admin.None) ([]revision.Report, error) {
	if err := o.checkManager(); err != nil {
		return nil, err
	}
	nodes := o.network().NodeNames()
	if newest := o.archive.newest.Load(); newest != nil {
		nodes = nodes[:0]
		for _, m := range newest.Members {
			nodes = append(nodes, m.Name)
		}
	}
	return o.judge(nodes)
}

// await watches one node at a time, so that a long wait does not go through all the reports again and again.
func (o *operations) await(ctx context.Context, args admin.AwaitedNodes) ([]revision.Report, error) {
	if err := o.checkAwaited(args); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(min(args.WaitSeconds, maxAwait.Seconds())*float64(time.Second)))
	defer cancel()
	for _, node := range args.Nodes {
		for o.archive.serial() == args.Revision && o.isPending(node) && wake.Sleep(ctx, awaitPause) {
		}
	}
	rows, err := o.judge(args.Nodes)
	if err := cmp.Or(err, o.checkAwaited(args)); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(rows, func(r revision.Report) bool { return r.State == revision.Current }), nil
}

func (o *operations) checkAwaited(args admin.AwaitedNodes) error {
	if err := o.checkManager(); err != nil {
		return err
	}
	newest := o.archive.newest.Load()
	switch {
	case len(args.Nodes) == 0 || args.Revision == 0 || args.WaitSeconds < 0:
		return fault.New(fault.Invalid, "a wait needs a `revision` and some `nodes`, and `wait_seconds` cannot be negative")
	case newest == nil || newest.Serial < args.Revision:
		return fault.New(fault.NotFound, "there is no revision %d", args.Revision).WithRemedy("see `postroad config history`")
	case newest.Serial > args.Revision:
		return fault.New(fault.Conflict, "revision %d, by %s, has replaced revision %d, which some nodes may never run", newest.Serial, newest.By, args.Revision).
			WithRemedy("see `postroad config history` and `postroad config status`")
	}
	for _, node := range args.Nodes {
		if _, isMember := newest.Member(node); !isMember {
			return fault.New(fault.NotFound, "revision %d has no node %.128q", newest.Serial, node).WithRemedy("give each name in full")
		}
	}
	return nil
}

func (o *operations) isPending(node string) bool {
	rows, err := o.judge([]string{node})
	return err == nil && rows[0].State == revision.Pending
}

// judge compares each node's latest report with the newest revision.
func (o *operations) judge(nodes []string) ([]revision.Report, error) {
	network, newest := o.network(), o.archive.newest.Load()
	reports, err := o.board.latest(nodes)
	rows := make([]revision.Report, len(nodes))
	for i, node := range nodes {
		r, reported := reports[node]
		switch {
		case !reported:
			r = revision.Report{Node: node, State: revision.Pending, Reason: "it has never reported: it is not set up or not connected, or needs an upgrade"}
		case newest != nil && r.Received < newest.Serial:
			r.State, r.Reason = revision.Pending, fmt.Sprintf("it has not confirmed revision %d yet", newest.Serial)
		case newest == nil && r.Digest != network.Digest:
			r.State, r.Reason = revision.Drifted, "its own file differs from that of "+o.self
		}
		rows[i] = r
	}
	return rows, err
}
