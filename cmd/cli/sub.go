package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/client"
)

func (a *app) subCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sub PATTERN...",
		Short: "Print the publications on matching topics",
		Long: "Print TOPIC: BODY for each publication, until stopped. In a pattern, * is one dot-separated level\n" +
			"and ** is any number.",
		Example: "  postroad sub 'prices.**' --from retained\n  postroad sub 'orders.*' --consumer CID_billing_invoices",
		Args:    argCount(1, -1),
	}
	var o takeOptions
	finish := takeFlags(cmd, &o)
	consumer := cmd.Flags().String("consumer", "", "join the durable consumer group `NAME`")
	retries := cmd.Flags().Int("retries", 0, "the consumer group's limit of `N` retries")
	from := cmd.Flags().String("from", "new", "`WHERE` a new subscription starts: new, retained, first or a time")
	conn := connectionFlags(cmd)
	cmd.ValidArgsFunction = conn.complete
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
		options := client.SubscribeOptions{Prefetch: o.prefetch(), Limit: o.count, Consumer: *consumer, From: start}
		if cmd.Flags().Changed("retries") {
			options.Retries = retries
			if *consumer == "" {
				return usagef("--retries is a consumer group's limit; add --consumer NAME")
			}
		}
		o.resumeAs = *consumer
		return a.subscribe(cmd.Context(), conn, patterns, options, o)
	}
	return cmd
}

func (a *app) subscribe(ctx context.Context, conn *connection, patterns []string, options client.SubscribeOptions, o takeOptions) error {
	c, err := conn.dial(ctx)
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
	a.notef("subscribed")
	t := a.newTaker(c, o)
	t.missed = s.Missed
	return t.run(ctx, s.Receiver)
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
	at, err := parseTime(text, time.Now())
	if err != nil {
		return client.Start{}, usagef("--from takes new, retained, first or a time: %v", err)
	}
	return client.FromTime(at), nil
}
