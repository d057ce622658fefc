package operate

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/message"
)

// PreparedCommand returns `postroad prepared`.
func PreparedCommand(tty *terminal.Terminal) *cobra.Command {
	decide := func(use, short, done string, commit bool) *cobra.Command {
		return command.Operation(&cobra.Command{Use: use, Short: short, Args: command.ArgCount(1, -1)},
			func(ctx context.Context, call admin.Caller, ids []string) error {
				for _, id := range ids {
					decision := admin.Decision{ID: id, IDBase64: message.Exact(id), Commit: commit}
					if _, err := admin.DecidePrepared.Call(ctx, call, decision); err != nil {
						return err
					}
					if err := terminal.PrintResult(tty, decision, "%s %s", done, id); err != nil {
						return err
					}
				}
				return nil
			})
	}
	return command.Noun("prepared", "List and decide two-phase puts",
		command.Listing(tty, "List the undecided puts", admin.ListPrepared, "ID TO PRODUCER AGE CHECKS", func(p admin.Prepared) []string {
			return []string{p.IDBase64.Or(p.ID), p.To, p.Producer, terminal.FormatSeconds(p.AgeSeconds), terminal.FormatCount(p.Checks)}
		}),
		decide("commit ID...", "Deliver prepared messages", "committed", true),
		decide("rollback ID...", "Delete prepared messages", "rolled back", false),
	)
}
