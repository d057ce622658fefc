package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/internal/admin"
)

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
