package operate

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
)

const queueHeading = "NAME KIND MESSAGES BYTES OLDEST CONSUMERS LEADS-TO BLOCKED"

func queueCells(q admin.Queue) []string {
	leads, blocked := q.To, q.Blocked
	if q.Via != "" {
		leads = q.Via
	}
	if q.Paused {
		blocked = cmp.Or(blocked, "paused")
	}
	if q.InCustody > 0 {
		blocked = strings.TrimSpace(fmt.Sprintf("%s (%s in custody, %s unconfirmed)",
			blocked, terminal.FormatCount(q.InCustody), terminal.FormatCount(q.Unconfirmed)))
	}
	return []string{
		q.Name, q.Kind, terminal.FormatCount(q.Messages), names.FormatSize(q.Bytes), terminal.FormatSeconds(q.OldestAgeSeconds),
		terminal.FormatCount(q.Consumers), leads, blocked,
	}
}

// QueueCommand returns `postroad queue`.
func QueueCommand(tty *terminal.Terminal) *cobra.Command {
	pause := command.Operation(&cobra.Command{Use: "pause QUEUE", Short: "Stop delivering from a queue; puts go on", Args: command.ArgCount(1, 1)},
		func(ctx context.Context, call admin.Caller, args []string) error {
			name := admin.QueueName{Queue: args[0]}
			if _, err := admin.PauseQueue.Call(ctx, call, name); err != nil {
				return err
			}
			return terminal.PrintResult(tty, name, "paused %s", args[0])
		})
	return command.Noun("queue", "List and manage queues",
		command.Listing(tty, "List the node's queues", admin.ListQueues, queueHeading, queueCells),
		pause,
		resumeQueueCommand(tty),
		selectionCommand(tty, "purge QUEUE", "Delete a queue's messages, or the selected ones", "purged", 1, 1,
			func(ctx context.Context, call admin.Caller, s admin.Selection, _ []string) (admin.Count, error) {
				return admin.PurgeQueue.Call(ctx, call, s)
			}),
		selectionCommand(tty, "redrive [QUEUE]", "Send dead letters (default: of sys.dead) to their queues again", "redrove", 0, 1,
			func(ctx context.Context, call admin.Caller, s admin.Selection, _ []string) (admin.Count, error) {
				return admin.RedriveQueue.Call(ctx, call, s)
			}),
		selectionCommand(tty, "move QUEUE TO", "Move a queue's messages, or the selected ones, to another", "moved", 2, 2,
			func(ctx context.Context, call admin.Caller, s admin.Selection, args []string) (admin.Count, error) {
				return admin.MoveQueue.Call(ctx, call, admin.Move{Selection: s, To: args[1]})
			}),
	)
}

func resumeQueueCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{Use: "resume QUEUE", Short: "Deliver from a paused queue again"}
	all := cmd.Flags().Bool("all", false, "resume every queue, as after a restore")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if *all {
			return command.ArgCount(0, 0)(cmd, args)
		}
		return command.ArgCount(1, 1)(cmd, args)
	}
	return command.Operation(cmd, func(ctx context.Context, call admin.Caller, args []string) error {
		var name admin.QueueName
		if !*all {
			name.Queue = args[0]
			if name.Queue == "" {
				return exit.Usagef("the queue's name is empty; name one, or use --all")
			}
		}
		if _, err := admin.ResumeQueue.Call(ctx, call, name); err != nil {
			return err
		}
		return terminal.PrintResult(tty, name, "resumed %s", cmp.Or(name.Queue, "every queue"))
	})
}

// selectionCommand returns a verb that acts on a queue's selected messages and prints their number.
func selectionCommand(tty *terminal.Terminal, use, short, done string, least, most int,
	run func(context.Context, admin.Caller, admin.Selection, []string) (admin.Count, error),
) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: command.ArgCount(least, most)}
	only := command.SelectionFlags(cmd)
	return command.Operation(cmd, func(ctx context.Context, call admin.Caller, args []string) error {
		selection := only(plan.SysDead)
		if len(args) > 0 {
			selection.Queue = args[0]
		}
		count, err := run(ctx, call, selection, args)
		if err != nil {
			return err
		}
		return terminal.PrintResult(tty, count, "%s %s", done, terminal.Plural(count.Messages, "message"))
	})
}
