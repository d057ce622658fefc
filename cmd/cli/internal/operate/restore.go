package operate

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

// RestoreCommand returns `postroad restore`.
func RestoreCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore --node NAME ARCHIVE",
		Short: "Fill a stopped node's empty data folder from a backup",
		Long: "With -, the archive is read from standard input. The restored node starts with its queues paused, because\n" +
			"they may hold messages that were consumed after the backup.",
		Args: command.ArgCount(1, 1),
	}
	name := cmd.Flags().String("node", "", "the `NAME` of the node that the backup is of")
	return command.RunOnFile(cmd, func(network *plan.Network, args []string) error {
		if *name == "" {
			return exit.Usagef("say which node to restore, with --node NAME")
		}
		node, err := command.FindNode(network, *name)
		if err != nil {
			return err
		}
		archive := tty.Stdin
		if args[0] != "-" {
			f, err := os.Open(args[0])
			if err != nil {
				return fmt.Errorf("%w; name a file that `postroad backup` wrote", err)
			}
			defer f.Close()
			archive = f
		}
		if err := queue.Restore(terminal.Interruptible(cmd.Context(), archive), node); err != nil {
			return err
		}
		defer tty.Notef("Start the node, look at its queues, and release each with `postroad queue resume`.")
		result := struct {
			Node   string `json:"node"`
			Folder string `json:"folder"`
		}{node.Name, node.DataDir}
		return terminal.PrintResult(tty, result, "restored %s into %s", result.Node, result.Folder)
	})
}
