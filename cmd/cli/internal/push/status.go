package push

import (
	"context"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/revision"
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
