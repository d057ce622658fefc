package operate

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
)

// ConsumerCommand returns `postroad consumer`.
func ConsumerCommand(tty *terminal.Terminal) *cobra.Command {
	rm := command.Operation(&cobra.Command{Use: "rm GROUP", Short: "Remove a consumer group and its backlog", Args: command.ArgCount(1, 1)},
		func(ctx context.Context, call admin.Caller, args []string) error {
			name := admin.ConsumerName{Name: args[0]}
			if _, err := admin.RemoveConsumer.Call(ctx, call, name); err != nil {
				return err
			}
			return terminal.PrintResult(tty, name, "removed %s", name.Name)
		})
	return command.Noun("consumer", "List and manage consumer groups",
		command.Listing(tty, "List the node's consumer groups", admin.ListConsumers, "NAME PATTERNS MEMBERS LAG LEASED RETRIES", consumerCells),
		rm,
		rewindCommand(tty),
		selectionCommand(tty, "redrive GROUP", "Send a consumer group's dead letters to it again", "redrove", 1, 1,
			func(ctx context.Context, call admin.Caller, s admin.Selection, _ []string) (admin.Count, error) {
				s.Queue = admin.GroupAddress + s.Queue
				return admin.RedriveQueue.Call(ctx, call, s)
			}),
	)
}

func consumerCells(c admin.Consumer) []string {
	lag := terminal.FormatCount(c.Lag)
	if c.History {
		lag += "+"
	}
	return []string{
		c.Name, strings.Join(c.Patterns, ","), terminal.FormatCount(c.Members), lag, terminal.FormatCount(c.Leased), terminal.FormatCount(c.Retries),
	}
}

func rewindCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rewind GROUP --to TIME",
		Short: "Have a consumer group start again from a time",
		Long: "Have a consumer group start again with what was published from TIME on, as far as the brokers in reach " +
			"retain it. What it has not had from before TIME is skipped.",
		Example: "  postroad consumer rewind billing --to 2h\n  postroad consumer rewind billing --to '2026-12-25 08:30'",
	}
	to := cmd.Flags().String("to", "", "the `TIME`: RFC 3339, a local date and time, 2026-12-25#08:30:00:000, or 2h for that long ago")
	var at time.Time
	cmd.Args = func(cmd *cobra.Command, args []string) (err error) {
		if err := command.ArgCount(1, 1)(cmd, args); err != nil {
			return err
		}
		if *to == "" {
			return exit.Usagef("--to is missing; give a time, as in --to 2h")
		}
		at, err = command.ParseTime(*to, time.Now())
		if err != nil {
			return exit.Usagef("--to: %v", err)
		}
		if at.After(time.Now()) {
			return exit.Usagef("--to: %s lies in the future; use --to 0 to skip the whole backlog", at.Format(time.RFC3339))
		}
		return nil
	}
	return command.Operation(cmd, func(ctx context.Context, call admin.Caller, args []string) error {
		rewind := admin.Rewind{Name: args[0], AgoSeconds: max(time.Since(at), 0).Seconds()}
		if _, err := admin.RewindConsumer.Call(ctx, call, rewind); err != nil {
			return err
		}
		return terminal.PrintResult(tty, rewind, "rewound %s to %s", rewind.Name, at.Local().Format(time.RFC3339))
	})
}
