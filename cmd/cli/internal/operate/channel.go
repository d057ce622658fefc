package operate

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/names"
)

const channelHeading = "PEER STATE SINCE LINE TRANSPORT RTT SENT RECEIVED LAST-ERROR"

func channelCells(c admin.Channel) []string {
	// A node of an earlier release has no wire counts.
	sent, received := cmp.Or(c.WireSentBytes, c.SentBytes), cmp.Or(c.WireReceivedBytes, c.ReceivedBytes)
	return []string{
		c.Peer, c.State, terminal.FormatSeconds(c.SinceSeconds), c.Line, c.Transport, terminal.FormatSeconds(c.RTTSeconds),
		names.FormatSize(sent), names.FormatSize(received), c.LastError,
	}
}

// ChannelCommand returns `postroad channel`.
func ChannelCommand(tty *terminal.Terminal) *cobra.Command {
	toggle := func(use, short, done string, op admin.Op[admin.Peer, admin.None]) *cobra.Command {
		return command.Operation(&cobra.Command{Use: use, Short: short, Args: command.ArgCount(1, 1)},
			func(ctx context.Context, call admin.Caller, args []string) error {
				peer := admin.Peer{Peer: args[0]}
				if _, err := op.Call(ctx, call, peer); err != nil {
					return err
				}
				return terminal.PrintResult(tty, peer, "%s %s", done, peer.Peer)
			})
	}
	release := command.Operation(&cobra.Command{
		Use:   "release PEER",
		Short: "Let messages bound to a peer that will never return go another way",
		Long: "A message that may have reached a peer waits for that peer's answer. Releasing lets it take another\n" +
			"route or cluster member. If the peer did get it, and does return, it arrives twice.\n" +
			"PEER may also be a destination, whose unconfirmed copies in custody then go to other cluster members,\n" +
			"or become dead letters.",
		Args: command.ArgCount(1, 1),
	}, func(ctx context.Context, call admin.Caller, args []string) error {
		count, err := admin.ReleaseChannel.Call(ctx, call, admin.Peer{Peer: args[0]})
		if err != nil {
			return err
		}
		tty.Notef("warning: %s may already have some of these messages; if it returns, they arrive as duplicates", args[0])
		return terminal.PrintResult(tty, count, "released %s", terminal.Plural(count.Messages, "message"))
	})
	return command.Noun("channel", "List and manage channels",
		command.Listing(tty, "List the channels to this node's neighbours", admin.ListChannels, channelHeading, channelCells),
		pauseChannelCommand(tty),
		toggle("resume PEER", "Start a paused channel again", "resumed the channel to", admin.ResumeChannel),
		toggle("dismiss PEER", "Clear the report that a neighbour was wiped or restored", "dismissed the reset of", admin.DismissReset),
		release,
	)
}
