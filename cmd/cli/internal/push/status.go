package push

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/revision"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/internal/wire"
)

const (
	// askAgainPause is how long --wait rests after it has lost the managing node, or has got an answer with pending nodes.
	askAgainPause = 100 * time.Millisecond
	// lastAnswerTime is how long past the end of --wait the managing node may take to answer.
	lastAnswerTime = 5 * time.Second
	// maxListedNodes bounds the nodes that --wait names when it gives up.
	maxListedNodes = 20
)

func statusCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show which revision each node runs", Args: command.ArgCount(0, 0)}
	return command.Operation(cmd, func(ctx context.Context, call admin.Caller, _ []string) error {
		reports, err := admin.ConfigStatus.Call(ctx, call, admin.None{})
		if err != nil {
			return err
		}
		return terminal.PrintTable(tty, reports, "NODE REVISION STATE RELEASE REASON", func(r revision.Report) []string {
			return []string{r.Node, strconv.FormatUint(r.Revision, 10), string(r.State), r.Release, r.Reason}
		})
	})
}

func historyCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{Use: "history", Short: "Show who pushed what, and when", Args: command.ArgCount(0, 0)}
	return command.Operation(cmd, func(ctx context.Context, call admin.Caller, _ []string) error {
		entries, err := admin.ConfigHistory.Call(ctx, call, admin.None{})
		if err != nil {
			return err
		}
		return terminal.PrintTable(tty, entries, "REVISION TIME BY NODES CHANGES", func(e revision.Entry) []string {
			return []string{
				strconv.FormatUint(e.Serial, 10), e.Time.Local().Format(time.RFC3339), e.By, terminal.FormatCount(e.Nodes), strings.Join(e.Summary, " "),
			}
		})
	})
}

func showCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show [REVISION]",
		Short:   "Print the network file of a revision (default: the latest, or at a site the one it runs)",
		Example: "  postroad config show 7 > network.yaml   # and push that, to go back to it",
		Args:    command.ArgCount(0, 1),
	}
	return command.Operation(cmd, func(ctx context.Context, call admin.Caller, args []string) error {
		var number admin.RevisionNumber
		if len(args) > 0 {
			serial, err := strconv.ParseUint(args[0], 10, 64)
			if err != nil || serial == 0 {
				return exit.Usagef("%q is not a revision; give a number from `postroad config history`", args[0])
			}
			number.Revision = serial
		}
		file, err := admin.ShowConfig.Call(ctx, call, number)
		if err != nil {
			return err
		} else if tty.JSON {
			return terminal.PrintJSON(tty.Stdout, file)
		}
		_, err = io.WriteString(tty.Stdout, file.FileBase64.Or(file.File))
		return err
	})
}

// await waits, for as long as --wait says, until no target is pending.
func (p *pusher) await(ctx context.Context, d *draft) error {
	if p.wait == 0 {
		return nil
	}
	w := &watcher{conn: p.conn, targets: d.targets}
	defer w.close()
	p.tty.Notef("Waiting up to %s for %s.", p.wait, terminal.Plural(len(d.targets), "node"))
	deadline := time.Now().Add(p.wait)
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(lastAnswerTime))
	defer cancel()
	for {
		behind, err := w.behind(ctx, deadline)
		if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return exit.Errorf(exit.Unreachable, "the revision is on its way, but %s has stopped answering; go on with `postroad config status`",
				d.network.ManagedFrom)
		}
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
		if errors.Is(err, fault.Login) {
			return fmt.Errorf("the revision is on its way, but may have changed your own login: %w", err)
		} else if err != nil {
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

// A watcher asks the managing node about the targets of a push. It connects again if the push has ended its connection.
type watcher struct {
	conn     *command.Connection
	targets  []string
	operator *wire.Operator // nil while there is no connection
}

// behind returns the reports of the targets that are not current, once none is pending or some time has passed.
func (w *watcher) behind(ctx context.Context, deadline time.Time) ([]revision.Report, error) {
	if w.operator == nil {
		operator, err := w.conn.DialOperator(ctx)
		if err != nil {
			return nil, err
		}
		w.operator = operator
	}
	reports, err := admin.AwaitConfig.Call(ctx, w.operator.Call, admin.AwaitedNodes{Nodes: w.targets, WaitSeconds: time.Until(deadline).Seconds()})
	if err != nil {
		w.close()
	}
	return reports, err
}

func (w *watcher) close() {
	if w.operator != nil {
		w.operator.Close()
		w.operator = nil
	}
}
