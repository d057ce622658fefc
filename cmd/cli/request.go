package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/client"
)

func (a *app) requestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "request QUEUE [BODY]",
		Short: "Put a message and print the reply",
		Long: "Put BODY, or else standard input, and wait for the message with the request's correlation id in the\n" +
			"--reply-to queue (default: sys.replies, on this node). The exit code is 4 if none comes in time.",
		Example: "  postroad request stock@hq tea",
		Args:    argCount(1, 2),
	}
	o := takeOptions{wait: 30 * time.Second}
	cmd.Flags().SortFlags = false
	durationFlag(cmd, &o.wait, "wait", "wait at most this long for the reply")
	cmd.Flags().StringVar(&o.out, "out", ".", "write a file reply into `DIR`")
	header, conn := newHeaderFlags(cmd), connectionFlags(cmd)
	cmd.ValidArgsFunction = conn.complete
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		m, err := header.message(cmd)
		if err != nil {
			return err
		}
		if o.wait == 0 {
			return usagef("--wait 0 leaves no time for a reply; give a time such as 30s")
		}
		c, err := conn.dial(cmd.Context())
		if err != nil {
			return err
		}
		defer c.Close()
		m.Queue = args[0]
		if len(args) == 2 {
			m.Body = []byte(args[1])
		} else if m.Body, err = a.readBody(cmd.Context(), c.MaxMessageSize()); err != nil {
			return err
		}
		return a.request(cmd.Context(), c, m, o)
	}
	return cmd
}

func (a *app) request(ctx context.Context, c *client.Client, m client.Message, o takeOptions) error {
	waiting, cancel := context.WithTimeout(ctx, o.wait)
	defer cancel()
	reply, err := c.Request(waiting, m)
	if errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, client.ErrUnknown) {
		return exitf(exitFewer, "no reply within %s; check that something serves %s, or raise --wait", o.wait, m.Queue)
	} else if err != nil {
		return err
	}
	t := a.newTaker(c, o)
	return t.finish(ctx, t.take(ctx, reply))
}
