package operate

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
)

// ReloadCommand returns `postroad reload`.
func ReloadCommand(tty *terminal.Terminal) *cobra.Command {
	return command.Operation(&cobra.Command{
		Use:   "reload",
		Short: "Make the node read its network file again",
		Long:  "The node checks the file first. If it has a mistake, nothing changes and the exit code is 2.",
		Args:  command.ArgCount(0, 0),
	}, func(ctx context.Context, call admin.Caller, _ []string) error {
		_, err := admin.Reload.Call(ctx, call, admin.None{})
		if errors.Is(err, fault.Invalid) {
			for line := range strings.SplitSeq(err.Error(), "\n") {
				tty.Notef("%s", line)
			}
			return exit.Usagef("the node goes on with the file as it was; correct it and reload again")
		} else if err != nil {
			return err
		}
		return terminal.PrintResult(tty, admin.None{}, "reloaded")
	})
}
