package cli

import (
	_ "embed"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/internal/plan"
)

// networkSchema is written by package config's tests, from the keys that it reads.
//
//go:embed network.schema.json
var networkSchema []byte

func (a *app) configCommand() *cobra.Command {
	return noun("config", "Check, draw and pack the network file",
		a.configCheckCommand(), a.configGraphCommand(), a.configBundleCommand(), a.configSchemaCommand())
}

// runOnFile gives cmd the -c flag, and makes it run with the file that it names.
func runOnFile(cmd *cobra.Command, run func(network *plan.Network, args []string) error) *cobra.Command {
	load := networkFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		sealed, err := load()
		if err != nil {
			return err
		}
		return run(plan.Open(sealed), args)
	}
	return cmd
}

// findNode looks up a node that the command line names.
func findNode(network *plan.Network, name string) (*plan.Node, error) {
	node, err := network.FindNode(name)
	if err != nil {
		return nil, exitError{exitUsage, err}
	}
	return node, nil
}

func (a *app) configSchemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of the network file, for editors",
		Example: `  postroad config schema > network.schema.json
  # then start network.yaml with:  # yaml-language-server: $schema=network.schema.json`,
		Args: argCount(0, 0),
		RunE: func(*cobra.Command, []string) error {
			_, err := a.stdout.Write(networkSchema)
			return err
		},
	}
}
