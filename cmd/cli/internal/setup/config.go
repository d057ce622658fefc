package setup

import (
	_ "embed"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/push"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
)

// networkSchema is written by package config's tests, from the keys that it reads.
//
//go:embed network.schema.json
var networkSchema []byte

// ConfigCommand returns `postroad config`.
func ConfigCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := command.Noun("config", "Check, draw, pack and push the network file",
		configCheckCommand(tty), configGraphCommand(tty), configBundleCommand(tty), configSchemaCommand(tty))
	cmd.AddCommand(push.Commands(tty)...)
	return cmd
}

func configSchemaCommand(tty *terminal.Terminal) *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of the network file, for editors",
		Example: `  postroad config schema > network.schema.json
  # then start network.yaml with:  # yaml-language-server: $schema=network.schema.json`,
		Args: command.ArgCount(0, 0),
		RunE: func(*cobra.Command, []string) error {
			_, err := tty.Stdout.Write(networkSchema)
			return err
		},
	}
}
