package receive

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
)

// SubCommand returns `postroad sub`.
func SubCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sub PATTERN...",
		Short: "Print the publications on matching topics",
		Long: "Print TOPIC: BODY for each publication, until stopped. In a pattern, * is one dot-separated level\n" +
			"and ** is any number.",
		Example: "  postroad sub 'prices.**' --from retained\n  postroad sub 'orders.*' --consumer CID_billing_invoices",
		Args:    command.ArgCount(1, -1),
	}
	var o takeOptions
	finish := takeFlags(cmd, &o)
	consumer := cmd.Flags().String("consumer", "", "join the durable consumer group `NAME`")
	retries := cmd.Flags().Int("retries", 0, "the consumer group's limit of `N` retries")
	from := cmd.Flags().String("from", "new", "`WHERE` a new subscription starts: new, retained, first or a time")
	conn := command.ConnectionFlags(cmd)
	cmd.ValidArgsFunction = conn.Complete
	cmd.RunE = func(cmd *cobra.Command, patterns []string) error {
		if !cmd.Flags().Changed("wait") && cmd.Flags().Changed("count") {
			o.wait = forever
		}
		if err := finish(); err != nil {
			return err
		}
		start, err := parseStart(*from)
		if err != nil {
			return err
		}
		options := client.SubscribeOptions{Prefetch: o.prefetch(), Limit: o.count, Consumer: *consumer, From: start, Where: o.where}
		if cmd.Flags().Changed("retries") {
			options.Retries = retries
			if *consumer == "" {
				return exit.Usagef("--retries is a consumer group's limit; add --consumer NAME")
			}
		}
		o.resumeAs = *consumer
		return subscribe(cmd.Context(), tty, conn, patterns, options, o)
	}
	return cmd
}

func subscribe(ctx context.Context, tty *terminal.Terminal, conn *command.Connection, patterns []string, options client.SubscribeOptions, o takeOptions) error {
	c, err := conn.Dial(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	s, err := c.Subscribe(ctx, patterns, options)
	if err != nil {
		return err
	}
	defer s.Close()
	if err := s.WaitKnown(ctx); err != nil {
		return err
	}
	tty.Notef("subscribed")
	return newTaker(tty, c, o, s.Missed).run(ctx, s.Receiver)
}

func parseStart(text string) (client.Start, error) {
	switch strings.ToLower(text) {
	case "new":
		return client.FromNew(), nil
	case "retained":
		return client.FromRetained(), nil
	case "first":
		return client.FromFirst(), nil
	}
	at, err := command.ParseTime(text, time.Now())
	if err != nil {
		return client.Start{}, exit.Usagef("--from takes new, retained, first or a time: %v", err)
	}
	return client.FromTime(at), nil
}
