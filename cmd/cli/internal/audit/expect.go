package audit

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
)

// ExpectCommand returns `postroad expect`.
func ExpectCommand(tty *terminal.Terminal) *cobra.Command {
	list := &cobra.Command{
		Use:     "ls [QUEUE]",
		Aliases: []string{"list"},
		Short:   "Show whose file has come, and whose is late",
		Long:    "Show a row for each sender under a queue's `expect`. The exit code is 1 if any is late.",
		Example: "  postroad expect ls\n  postroad expect ls sales --state late",
		Args:    command.ArgCount(0, 1),
	}
	state := list.Flags().String("state", "", "show only the senders in this `STATE`: received, waiting or late")
	cmd := command.Noun("expect", "Check that expected files have come")
	cmd.AddCommand(command.Operation(list, func(ctx context.Context, call admin.Caller, args []string) error {
		search := admin.ExpectSearch{RowSearch: admin.RowSearch{State: *state, Limit: admin.MaxAuditRows}}
		if len(args) > 0 {
			search.Queue = args[0]
		}
		all, err := admin.ListExpected.Call(ctx, call, search)
		for page := all; err == nil && len(page.Senders) == search.Limit; {
			search.Offset += search.Limit
			page, err = admin.ListExpected.Call(ctx, call, search)
			all.Senders = append(all.Senders, page.Senders...)
		}
		if err == nil {
			err = terminal.PrintTable(tty, all.Senders, "QUEUE NODE NAME DUE STATE RECEIVED", func(e admin.Expected) []string {
				return []string{e.Queue, e.Node, e.Name, e.Due.Format(time.RFC3339), e.State, localTime(e.Received)}
			})
		}
		if late := all.States[admin.ExpectLate]; err == nil && late > 0 {
			return exit.Errorf(exit.Failed, "late: %d of %s", late, terminal.Plural(sum(all.States), "expected sender"))
		}
		return err
	}))
	return cmd
}
