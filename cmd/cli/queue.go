package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
)

const (
	queueHeading = "NAME KIND MESSAGES BYTES OLDEST CONSUMERS LEADS-TO BLOCKED"
	previewRunes = 40
)

func queueCells(q admin.Queue) []string {
	leads, blocked := q.To, q.Blocked
	if q.Via != "" {
		leads = q.Via
	}
	if q.Paused {
		blocked = cmp.Or(blocked, "paused")
	}
	return []string{
		q.Name, q.Kind, formatCount(q.Messages), names.FormatSize(q.Bytes), formatSeconds(q.OldestAgeSeconds),
		formatCount(q.Consumers), leads, blocked,
	}
}

func (a *app) queueCommand() *cobra.Command {
	pause := operation(&cobra.Command{Use: "pause QUEUE", Short: "Stop delivering from a queue; puts go on", Args: argCount(1, 1)},
		func(ctx context.Context, call admin.Caller, args []string) error {
			name := admin.QueueName{Queue: args[0]}
			if _, err := admin.PauseQueue.Call(ctx, call, name); err != nil {
				return err
			}
			return printResult(a, name, "paused %s", args[0])
		})
	return noun("queue", "List and manage queues",
		listing(a, "List the node's queues", admin.ListQueues, queueHeading, queueCells),
		pause,
		a.resumeQueueCommand(),
		a.selectionCommand("purge QUEUE", "Delete a queue's messages, or the selected ones", "purged", 1, 1,
			func(ctx context.Context, call admin.Caller, s admin.Selection, _ []string) (admin.Count, error) {
				return admin.PurgeQueue.Call(ctx, call, s)
			}),
		a.selectionCommand("redrive [QUEUE]", "Send dead letters (default: of sys.dead) to their queues again", "redrove", 0, 1,
			func(ctx context.Context, call admin.Caller, s admin.Selection, _ []string) (admin.Count, error) {
				return admin.RedriveQueue.Call(ctx, call, s)
			}),
		a.selectionCommand("move QUEUE TO", "Move a queue's messages, or the selected ones, to another", "moved", 2, 2,
			func(ctx context.Context, call admin.Caller, s admin.Selection, args []string) (admin.Count, error) {
				return admin.MoveQueue.Call(ctx, call, admin.Move{Selection: s, To: args[1]})
			}),
	)
}

func (a *app) resumeQueueCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "resume QUEUE", Short: "Deliver from a paused queue again"}
	all := cmd.Flags().Bool("all", false, "resume every queue, as after a restore")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if *all {
			return argCount(0, 0)(cmd, args)
		}
		return argCount(1, 1)(cmd, args)
	}
	return operation(cmd, func(ctx context.Context, call admin.Caller, args []string) error {
		var name admin.QueueName
		if !*all {
			if name.Queue = args[0]; name.Queue == "" {
				return usagef("the queue's name is empty; name one, or use --all")
			}
		}
		if _, err := admin.ResumeQueue.Call(ctx, call, name); err != nil {
			return err
		}
		return printResult(a, name, "resumed %s", cmp.Or(name.Queue, "every queue"))
	})
}

// selectionCommand returns a verb that acts on a queue's selected messages and prints their number.
func (a *app) selectionCommand(use, short, done string, least, most int,
	run func(context.Context, admin.Caller, admin.Selection, []string) (admin.Count, error),
) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: argCount(least, most)}
	only := selectorFlags(cmd)
	return operation(cmd, func(ctx context.Context, call admin.Caller, args []string) error {
		selection := admin.Selection{Queue: plan.SysDead, Selector: *only}
		if len(args) > 0 {
			selection.Queue = args[0]
		}
		count, err := run(ctx, call, selection, args)
		if err != nil {
			return err
		}
		return printResult(a, count, "%s %s", done, plural(count.Messages, "message"))
	})
}

func (a *app) findCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "find [QUEUE]",
		Short:   "Show stored messages without taking them",
		Long:    "Show the node's stored messages that match, in QUEUE or in every queue. The exit code is 4 if none does.",
		Example: "  postroad find --key order-17\n  postroad find sys.dead",
	}
	only := selectorFlags(cmd)
	limit := cmd.Flags().IntP("count", "n", 100, "show at most `N` messages, up to 1000")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 && *only == (message.Selector{}) {
			return fmt.Errorf("find needs --id, --key or a queue")
		}
		return argCount(0, 1)(cmd, args)
	}
	return operation(cmd, func(ctx context.Context, call admin.Caller, args []string) error {
		search := admin.Search{Selection: admin.Selection{Selector: *only}, Limit: *limit}
		if len(args) > 0 {
			search.Queue = args[0]
		}
		found, err := admin.Find.Call(ctx, call, search)
		if err != nil {
			return err
		} else if len(found) == 0 {
			return exitf(exitFewer, "no such message is stored on this node; it may have been consumed or sent on")
		} else if !a.json {
			return printTable(a, found, "ID WHERE ORIGIN PUT SIZE KEY CONTENT", foundCells)
		}
		for _, m := range found {
			err = cmp.Or(err, printJSON(a.stdout, m))
		}
		return err
	})
}

func foundCells(m message.View) []string {
	var content string
	switch {
	case m.File != nil:
		content = "file " + m.File.Name
	case m.Body != nil:
		if content = fmt.Sprintf("%.*s", previewRunes, *m.Body); content != *m.Body {
			content += "…"
		}
	case m.Group != nil:
		content = "group of " + formatCount(m.Group.Count)
	}
	if m.Dead != nil {
		content += fmt.Sprintf(" (for %s: %s)", m.Dead.Queue, m.Dead.Reason)
	}
	return []string{
		m.ID, cmp.Or(m.Queue, m.Topic), m.Origin, m.PutAt.Local().Format(time.RFC3339), names.FormatSize(m.Size), m.Key, content,
	}
}

func (a *app) preparedCommand() *cobra.Command {
	decide := func(use, short, done string, commit bool) *cobra.Command {
		return operation(&cobra.Command{Use: use, Short: short, Args: argCount(1, -1)},
			func(ctx context.Context, call admin.Caller, ids []string) error {
				for _, id := range ids {
					decision := admin.Decision{ID: id, Commit: commit}
					if _, err := admin.DecidePrepared.Call(ctx, call, decision); err != nil {
						return err
					}
					if err := printResult(a, decision, "%s %s", done, id); err != nil {
						return err
					}
				}
				return nil
			})
	}
	return noun("prepared", "List and decide two-phase puts",
		listing(a, "List the undecided puts", admin.ListPrepared, "ID TO PRODUCER AGE CHECKS", func(p admin.Prepared) []string {
			return []string{p.ID, p.To, p.Producer, formatSeconds(p.AgeSeconds), formatCount(p.Checks)}
		}),
		decide("commit ID...", "Deliver prepared messages", "committed", true),
		decide("rollback ID...", "Delete prepared messages", "rolled back", false),
	)
}
