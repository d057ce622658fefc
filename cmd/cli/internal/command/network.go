package command

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/config"
	"github.com/postroad-mq/postroad/internal/plan"
)

// NetworkFlag adds -c to cmd, and returns a function that loads the file it names.
func NetworkFlag(cmd *cobra.Command) func() (*config.Network, error) {
	path := cmd.Flags().StringP("config", "c", cmp.Or(os.Getenv("POSTROAD_CONFIG"), "network.yaml"),
		"the network `FILE` (or POSTROAD_CONFIG)")
	return func() (*config.Network, error) { return config.Load(*path) }
}

// RunOnFile gives cmd the -c flag, and makes it run with the file that it names.
func RunOnFile(cmd *cobra.Command, run func(network *plan.Network, args []string) error) *cobra.Command {
	load := NetworkFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		sealed, err := load()
		if err != nil {
			return err
		}
		return run(plan.Open(sealed), args)
	}
	return cmd
}

// FindNode looks up a node that the command line names.
func FindNode(network *plan.Network, name string) (*plan.Node, error) {
	node, err := network.FindNode(name)
	if err != nil {
		return nil, exit.With(exit.Usage, err)
	}
	return node, nil
}

// ChooseNode is FindNode, except that the only node of a network need not be named.
func ChooseNode(network *plan.Network, name string) (*plan.Node, error) {
	if name == "" && len(network.Nodes) == 1 {
		return network.Nodes[0], nil
	} else if name == "" {
		return nil, exit.Usagef("say which node to run, as in --node %s, or run them all with `postroad up`", network.Nodes[0].Name)
	}
	return FindNode(network, name)
}
