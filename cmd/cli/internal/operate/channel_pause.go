package operate

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
)

func pauseChannelCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pause PEER",
		Short: "Stop the channel to a neighbour; messages wait",
		Long:  "With --at, a pause of the node's own way to the managing node ends by itself, by default after 15 minutes.",
		Args:  command.ArgCount(1, 1),
	}
	var length time.Duration
	command.DurationFlag(cmd, &length, "for", "resume by itself after this long, at most a day")
	return command.Operation(cmd, func(ctx context.Context, call admin.Caller, args []string) error {
		pause := admin.Pause{Peer: args[0], ForSeconds: length.Seconds()}
		paused, err := admin.PauseChannel.Call(ctx, call, pause)
		if err != nil {
			return err
		}
		pause.ForSeconds = paused.ForSeconds
		if pause.ForSeconds > 0 {
			return terminal.PrintResult(tty, pause, "paused the channel to %s for %s", pause.Peer, terminal.FormatSeconds(pause.ForSeconds))
		}
		return terminal.PrintResult(tty, pause, "paused the channel to %s", pause.Peer)
	})
}
