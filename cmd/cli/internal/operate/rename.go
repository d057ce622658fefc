package operate

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/plan"
)

// RenameCommand returns `postroad rename`.
func RenameCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rename OLD NEW",
		Short: "Hand a stopped node's data folder to its new name",
		Long: "Change the name in the network file first. When the node next starts, what it has yet to send goes out\n" +
			"under the new name.",
		Args: command.ArgCount(2, 2),
	}
	data := cmd.Flags().String("data", "", "the data `DIR` of OLD, if it is not where NEW's would be under that name")
	return command.RunOnFile(cmd, func(network *plan.Network, args []string) error {
		old := args[0]
		node, err := command.FindNode(network, args[1])
		if err != nil {
			return err
		}
		if network.Node(old) != nil {
			return exit.Usagef("%s still has node %s; give it its new name there first", network.File, old)
		}
		at := strings.LastIndex(node.DataDir, node.Name) // every data folder has its node's name in its path
		from := cmp.Or(*data, node.DataDir[:at]+old+node.DataDir[at+len(node.Name):])
		from, err = filepath.Abs(from)
		if err != nil {
			return err
		}
		if err := datadir.Rename(from, old, node.DataDir, node.Name); err != nil {
			return err
		}
		defer tty.Notef("Start %s. Where other nodes hold messages for %s, `postroad queue move` sends them on.", node.Name, old)
		result := struct {
			Node   string `json:"node"`
			Folder string `json:"folder"`
		}{node.Name, node.DataDir}
		return terminal.PrintResult(tty, result, "renamed %s to %s, with its data in %s", old, result.Node, result.Folder)
	})
}
