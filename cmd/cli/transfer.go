package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/names"
)

func transferCells(t admin.Transfer) []string {
	rate, left := "", ""
	if t.BytesPerSecond >= 1 {
		rate = names.FormatSize(int64(t.BytesPerSecond)) + "/s"
		left = formatSeconds(float64(t.Size-t.Done) / t.BytesPerSecond)
	}
	done := fmt.Sprintf("%.0f%%", 100*float64(t.Done)/float64(max(t.Size, 1)))
	return []string{t.ID, t.Name, t.Destination, t.Direction, t.Peer, names.FormatSize(t.Size), done, rate, left}
}

func (a *app) transferCommand() *cobra.Command {
	cancel := operation(&cobra.Command{
		Use: "cancel ID", Short: "Stop sending a message, and free its space at both ends", Args: argCount(1, 1),
	}, func(ctx context.Context, call admin.Caller, args []string) error {
		count, err := admin.CancelTransfer.Call(ctx, call, admin.MessageID{ID: args[0]})
		if err != nil {
			return err
		}
		return printResult(a, count, "cancelled %s", plural(count.Messages, "message"))
	})
	return noun("transfer", "List and cancel files on their way",
		listing(a, "List the files, groups and large messages that are on their way", admin.ListTransfers,
			"ID NAME DESTINATION WAY PEER SIZE DONE RATE LEFT", transferCells),
		cancel,
	)
}
