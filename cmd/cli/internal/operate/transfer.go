package operate

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/names"
)

func transferCells(t admin.Transfer) []string {
	rate, left, saved := "", "", ""
	if t.SavedBytes > 0 {
		saved = names.FormatSize(t.SavedBytes)
	}
	if t.BytesPerSecond >= 1 {
		rate = names.FormatSize(int64(t.BytesPerSecond)) + "/s"
		left = terminal.FormatSeconds(float64(t.Size-t.Done) / t.BytesPerSecond)
	}
	if t.Waits != "" {
		left = t.Waits
	}
	done := fmt.Sprintf("%.0f%%", 100*float64(t.Done)/float64(max(t.Size, 1)))
	return []string{
		t.IDBase64.Or(t.ID), t.NameBase64.Or(t.Name), t.Destination, t.Direction, t.Peer, names.FormatSize(t.Size), done, rate, left,
		saved,
	}
}

// TransferCommand returns `postroad transfer`.
func TransferCommand(tty *terminal.Terminal) *cobra.Command {
	cancel := command.Operation(&cobra.Command{
		Use: "cancel ID", Short: "Stop sending a message, and free its space at both ends", Args: command.ArgCount(1, 1),
	}, func(ctx context.Context, call admin.Caller, args []string) error {
		count, err := admin.CancelTransfer.Call(ctx, call, admin.MessageID{ID: args[0]})
		if err != nil {
			return err
		}
		return terminal.PrintResult(tty, count, "cancelled %s", terminal.Plural(count.Messages, "message"))
	})
	return command.Noun("transfer", "List and cancel files on their way",
		command.Listing(tty, "List the files, groups and large messages that are on their way", admin.ListTransfers,
			"ID NAME DESTINATION WAY PEER SIZE DONE RATE LEFT SAVED", transferCells),
		cancel,
	)
}
