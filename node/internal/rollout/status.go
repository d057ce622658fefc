package rollout

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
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
	if err := o.checkManager(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(min(max(args.WaitSeconds, 0), maxAwait.Seconds())*float64(time.Second)))
	defer cancel()
	for _, node := range args.Nodes {
		for o.isPending(node) && wake.Sleep(ctx, awaitPause) {
		}
	}
	rows, err := o.status(ctx, admin.None{})
	slices.Sort(args.Nodes)
	return slices.DeleteFunc(rows, func(r revision.Report) bool {
		_, awaited := slices.BinarySearch(args.Nodes, r.Node)
		return !awaited || r.State == revision.Current
	}), err
}

// isPending is false for a node that the newest revision lacks, which a later push may have removed.
func (o *operations) isPending(node string) bool {
	if newest := o.archive.newest.Load(); newest != nil {
		if _, isMember := newest.Member(node); !isMember {
			return false
		}
	}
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
