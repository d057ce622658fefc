package push

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/revision"
	"github.com/postroad-mq/postroad/internal/wake"
)

const (
	// askAgainPause is how long --wait rests after it has lost the managing node, or has got an answer with pending nodes.
	askAgainPause = 100 * time.Millisecond
	// lastAnswerTime is how long past the end of --wait the managing node may take to answer.
	lastAnswerTime = 5 * time.Second
	// maxListedNodes bounds the nodes that --wait names when it gives up.
	maxListedNodes = 20
)

// await waits, for as long as --wait says, until no target is pending. It asks again if the push has ended its connection.
func (p *pusher) await(ctx context.Context, d *draft, serial uint64) error {
	if p.wait == 0 {
		return nil
	}
	p.tty.Notef("Waiting up to %s for %s.", p.wait, terminal.Plural(len(d.targets), "node"))
	deadline := time.Now().Add(p.wait)
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(lastAnswerTime))
	defer cancel()
	for {
		behind, err := ask(ctx, p.conn, admin.AwaitConfig, admin.AwaitedNodes{
			Revision: serial, Nodes: d.targets, WaitSeconds: max(time.Until(deadline).Seconds(), 0),
		})
		pending := slices.ContainsFunc(behind, func(r revision.Report) bool { return r.State == revision.Pending })
		unreachable := errors.Is(err, client.ErrUnreachable)
		if moved := d.newClientAddress(); unreachable && moved != "" {
			return exit.Errorf(exit.Unreachable, "the revision is on its way, and moves the address of %s; go on with `postroad config status -s %s`",
				d.network.ManagedFrom, moved)
		}
		if time.Now().Before(deadline) && (pending || unreachable) && ctx.Err() == nil {
			wake.Sleep(ctx, min(askAgainPause, time.Until(deadline)))
			continue
		}
		switch {
		case unreachable || err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
			return exit.Errorf(exit.Unreachable, "the revision is on its way, but %s has stopped answering; go on with `postroad config status`",
				d.network.ManagedFrom)
		case errors.Is(err, fault.Login):
			return fmt.Errorf("the revision is on its way, but may have changed your own login: %w", err)
		case errors.Is(err, fault.Conflict):
			return exit.Errorf(exit.Fewer, "%v", err)
		case err != nil:
			return err
		}
		return p.reportBehind(behind, len(d.targets))
	}
}

func (p *pusher) reportBehind(behind []revision.Report, targets int) error {
	if len(behind) == 0 {
		p.tty.Notef("Every one of them has applied it.")
		return nil
	}
	for _, r := range behind[:min(len(behind), maxListedNodes)] {
		p.tty.Notef("%s (%s): %s", r.Node, r.State, r.Reason)
	}
	return exit.Errorf(exit.Fewer, "%d of %s have not applied it; see `postroad config status`", len(behind), terminal.Plural(targets, "node"))
}
