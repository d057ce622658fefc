package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

func (a *app) restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore --node NAME ARCHIVE",
		Short: "Fill a stopped node's empty data folder from a backup",
		Long: "With -, the archive is read from standard input. The restored node starts with its queues paused, because\n" +
			"they may hold messages that were consumed after the backup.",
		Args: argCount(1, 1),
	}
	name := cmd.Flags().String("node", "", "the `NAME` of the node that the backup is of")
	return runOnFile(cmd, func(network *plan.Network, args []string) error {
		if *name == "" {
			return usagef("say which node to restore, with --node NAME")
		}
		node, err := findNode(network, *name)
		if err != nil {
			return err
		}
		archive := a.stdin
		if args[0] != "-" {
			f, err := os.Open(args[0])
			if err != nil {
				return fmt.Errorf("%w; name a file that `postroad backup` wrote", err)
			}
			defer f.Close()
			archive = f
		}
		if err := queue.Restore(&interruptible{ctx: cmd.Context(), in: archive}, node); err != nil {
			return err
		}
		defer a.notef("Start the node, look at its queues, and release each with `postroad queue resume`.")
		result := struct {
			Node   string `json:"node"`
			Folder string `json:"folder"`
		}{node.Name, node.DataDir}
		return printResult(a, result, "restored %s into %s", result.Node, result.Folder)
	})
}
