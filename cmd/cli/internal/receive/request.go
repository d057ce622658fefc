package receive

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/send"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
)

// RequestCommand returns `postroad request`.
func RequestCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "request QUEUE [BODY]",
		Short: "Put a message and print the reply",
		Long: "Put BODY, or else standard input, and wait for the message with the request's correlation id in the\n" +
			"--reply-to queue (default: sys.replies, on this node). The exit code is 4 if none comes in time.",
		Example: "  postroad request stock@hq tea",
		Args:    command.ArgCount(1, 2),
	}
	o := takeOptions{wait: 30 * time.Second}
	cmd.Flags().SortFlags = false
	command.DurationFlag(cmd, &o.wait, "wait", "wait at most this long for the reply")
	cmd.Flags().StringVar(&o.out, "out", ".", "write a file reply into `DIR`")
	header, conn := send.NewHeaderFlags(cmd), command.ConnectionFlags(cmd)
	cmd.ValidArgsFunction = conn.Complete
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		m, err := header.Message(cmd)
		if err != nil {
			return err
		}
		if o.wait == 0 {
			return exit.Usagef("--wait 0 leaves no time for a reply; give a time such as 30s")
		}
		c, err := conn.Dial(cmd.Context())
		if err != nil {
			return err
		}
		defer c.Close()
		m.Queue = args[0]
		if len(args) == 2 {
			m.Body = []byte(args[1])
		} else {
			m.Body, err = send.ReadBody(cmd.Context(), tty, c.MaxMessageSize())
		}
		if err != nil {
			return err
		}
		return request(cmd.Context(), tty, c, m, o)
	}
	return cmd
}

func request(ctx context.Context, tty *terminal.Terminal, c *client.Client, m client.Message, o takeOptions) error {
	waiting, cancel := context.WithTimeout(ctx, o.wait)
	defer cancel()
	reply, err := c.Request(waiting, m)
	if errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, client.ErrUnknown) {
		return exit.Errorf(exit.Fewer, "no reply within %s; the request may still be carried out later, unless --ttl ends it. "+
			"Check that something serves %s, or raise --wait", o.wait, m.Queue)
	} else if err != nil {
		return err
	}
	t := newTaker(tty, c, o, nil)
	return t.finish(ctx, t.take(ctx, reply))
}
