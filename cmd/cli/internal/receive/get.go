// Package receive holds the commands that take messages: get, sub and request.
package receive

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/message"
)

// GetCommand returns `postroad get`.
func GetCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get QUEUE",
		Short: "Take messages from a queue",
		Long: "Print a message's body and a newline, then acknowledge it. A file is written into --out, and its\n" +
			"path is printed. The exit code is 4 if there were fewer messages than asked for.",
		Example: "  postroad get orders --wait 30s\n  postroad get reports --all --out in/\n" +
			"  postroad get jobs --all --wait 1h --reconnect forever --exec ./work.sh",
		Args: command.ArgCount(1, 1),
	}
	o := takeOptions{count: 1}
	finish := takeFlags(cmd, &o)
	peek := cmd.Flags().Bool("peek", false, "look only, and leave the messages in the queue")
	nack := cmd.Flags().Bool("nack", false, "return the messages for a retry")
	reject := cmd.Flags().Bool("reject", false, "send the messages to the dead-letter queue")
	cmd.MarkFlagsMutuallyExclusive("peek", "nack", "reject")
	cmd.MarkFlagsMutuallyExclusive("exec", "nack", "reject")
	only, conn := command.SelectorFlags(cmd), command.ConnectionFlags(cmd)
	cmd.ValidArgsFunction = conn.Complete
	at := command.AtFlags(cmd, conn)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := finish(); err != nil {
			return err
		}
		if at.Given() {
			if !*peek || slices.ContainsFunc([]string{"out", "path", "exec", "where"}, cmd.Flags().Changed) {
				return exit.Usagef("--at only shows messages; add --peek, and leave out --out, --path, --exec and --where")
			}
			return at.Run(cmd.Context(), func(ctx context.Context, call admin.Caller) error {
				return peekAt(ctx, tty, call, admin.Selection{Queue: args[0], Selector: *only}, o)
			})
		}
		switch {
		case *nack:
			o.outcome = message.Nack
		case *reject:
			o.outcome = message.Reject
		case !*peek:
			o.resumeAs = args[0]
		}
		o.leaveFile = (*peek || *nack || *reject) && o.exec == "" && !cmd.Flags().Changed("out") && !cmd.Flags().Changed("path")
		c, err := conn.Dial(cmd.Context())
		if err != nil {
			return err
		}
		defer c.Close()
		r, err := c.OpenReceiver(cmd.Context(), args[0], client.ReceiveOptions{
			Prefetch: o.prefetch(), Limit: o.count, Peek: *peek, Where: o.where,
			ID: only.ID, Key: only.Key, Name: only.Name, CorrelationID: only.CorrelationID,
		})
		if err != nil {
			return err
		}
		defer r.Close()
		return newTaker(tty, c, o, nil).run(cmd.Context(), r)
	}
	return cmd
}
