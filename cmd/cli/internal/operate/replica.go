package operate

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/replica"
)

const replicaHeading = "REPLICA ROLE BEHIND ADDRESS VERSION"

func replicaCells(r admin.Replica) []string {
	return []string{r.Replica, r.Role, strconv.FormatUint(r.Behind, 10), r.Address, r.Version}
}

// ReplicaCommand returns `postroad replica`.
func ReplicaCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := command.Noun("replica", "Set up and operate the replicas of a node")
	cmd.AddCommand(
		command.Listing(tty, "List the replicas, and how many commits each is behind", admin.ListReplicas, replicaHeading, replicaCells),
		handoverCommand(tty),
		onStoppedReplica(tty, replica.Found, "Start it with `postroad run`, and the others empty: they copy the data by themselves.", &cobra.Command{
			Use:   "init --node NAME --replica NAME",
			Short: "Found the node's group of replicas, once, at one of them",
			Long:  "If the stopped node has a data folder on this machine, its data becomes the replica's. That cannot be undone.",
		}),
		onStoppedReplica(tty, replica.Recover, "Start it, and the others empty. Then release each queue with `postroad queue resume`.", &cobra.Command{
			Use:   "recover --node NAME --replica NAME",
			Short: "Go on from one stopped replica after a majority is lost for good",
			Long: "Messages that only the other replicas had are lost. Those must be off, and may only come back empty.\n" +
				"The node starts with its queues paused, as after a restore.",
		}))
	return cmd
}

func handoverCommand(tty *terminal.Terminal) *cobra.Command {
	return command.Operation(&cobra.Command{
		Use:   "handover [REPLICA]",
		Short: "Let another replica lead",
		Long:  "Without a name, the follower that is least behind takes over. Clients and neighbours reconnect, as in a restart.",
		Args:  command.ArgCount(0, 1),
	}, func(ctx context.Context, call admin.Caller, args []string) error {
		var to admin.Successor
		if len(args) > 0 {
			to.Replica = args[0]
		}
		to, err := admin.HandOver.Call(ctx, call, to)
		if err != nil {
			return err
		}
		return terminal.PrintResult(tty, to, "replica %s takes over", to.Replica)
	})
}

// onStoppedReplica makes cmd one that founds a group in the folder of a replica.
func onStoppedReplica(tty *terminal.Terminal, found func(context.Context, *plan.Network, *plan.Node, string, *slog.Logger) error,
	next string, cmd *cobra.Command,
) *cobra.Command {
	cmd.Args = command.ArgCount(0, 0)
	nodeName := cmd.Flags().String("node", os.Getenv("POSTROAD_NODE"), "the node's `NAME` in the file (or POSTROAD_NODE)")
	name := cmd.Flags().String("replica", os.Getenv("POSTROAD_REPLICA"), "the `NAME` of this machine's replica (or POSTROAD_REPLICA)")
	return command.RunOnFile(cmd, func(network *plan.Network, _ []string) error {
		if *nodeName == "" && len(network.Nodes) > 1 {
			return exit.Usagef("say which node, with --node NAME")
		}
		node, err := command.ChooseNode(network, *nodeName)
		if err != nil {
			return err
		}
		if _, err := node.FindReplica(*name); err != nil {
			return exit.With(exit.Usage, err)
		}
		if err := found(cmd.Context(), network, node, *name, slog.New(slog.NewTextHandler(tty.Stderr, nil))); err != nil {
			return err
		}
		defer tty.Notef("%s", next)
		result := struct {
			Node    string `json:"node"`
			Replica string `json:"replica"`
			Folder  string `json:"folder"`
		}{node.Name, *name, filepath.Join(node.DataDir, *name)}
		return terminal.PrintResult(tty, result, "replica %s has founded a group for %s, in %s", result.Replica, result.Node, result.Folder)
	})
}
