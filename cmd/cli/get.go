package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
)

const (
	streamPrefetch = 2048
	// forever is the wait of a subscriber that names none.
	forever time.Duration = -1
)

// takeOptions are the options that get, sub and request share.
type takeOptions struct {
	count     int // 0: no limit
	wait      time.Duration
	out, exec string
	outcome   message.Outcome
	leaveFile bool   // print a file's name, and do not fetch it
	resumeAs  string // if set, an interrupted download is kept for the next reader of this name
}

// takeFlags adds the options of get and sub. It returns a function that checks and completes them.
func takeFlags(cmd *cobra.Command, o *takeOptions) (finish func() error) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.IntVarP(&o.count, "count", "n", o.count, "stop after `N` messages; a group is never cut short")
	all := flags.Bool("all", false, "stop when none is left")
	durationFlag(cmd, &o.wait, "wait", "wait at most this long for each next message")
	flags.StringVar(&o.out, "out", ".", "write file messages into `DIR`")
	flags.StringVar(&o.exec, "exec", "", "run `CMD` for each message; exit 0 acknowledges it")
	return func() error {
		if flags.Changed("count") && o.count < 1 {
			return usagef("-n %d asks for nothing; give 1 or more, or use --all", o.count)
		}
		if o.count == 0 && !*all && !flags.Changed("wait") {
			o.wait = forever
		}
		if *all {
			o.count = 0
		}
		return exclusive(cmd, "count", "all")
	}
}

// prefetch is 1 for a command, so that slow workers share a queue evenly.
func (o *takeOptions) prefetch() int {
	if o.exec != "" {
		return 1
	}
	return streamPrefetch
}

func selectorFlags(cmd *cobra.Command) *message.Selector {
	s, flags := &message.Selector{}, cmd.Flags()
	flags.StringVar(&s.ID, "id", "", "only the message with this `ID`")
	flags.StringVar(&s.Key, "key", "", "only messages with this `KEY`")
	flags.StringVar(&s.Name, "name", "", "only messages with this `NAME`")
	flags.StringVar(&s.CorrelationID, "correlation-id", "", "only messages with this correlation `ID`")
	// An unset variable in a script must not turn "this one" into "all".
	cmd.PreRunE = func(*cobra.Command, []string) error {
		for _, name := range []string{"id", "key", "name", "correlation-id"} {
			if flag := flags.Lookup(name); flag.Changed && flag.Value.String() == "" {
				return fmt.Errorf("--%s is empty, and would select every message", name)
			}
		}
		return nil
	}
	return s
}

func (a *app) getCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get QUEUE",
		Short: "Take messages from a queue",
		Long: "Print a message's body and a newline, then acknowledge it. A file is written into --out, and its\n" +
			"path is printed. The exit code is 4 if there were fewer messages than asked for.",
		Example: "  postroad get orders --wait 30s\n  postroad get reports --all --out in/\n" +
			"  postroad get jobs --all --wait 1h --exec ./work.sh",
		Args: argCount(1, 1),
	}
	o := takeOptions{count: 1}
	finish := takeFlags(cmd, &o)
	peek := cmd.Flags().Bool("peek", false, "look only, and leave the messages in the queue")
	nack := cmd.Flags().Bool("nack", false, "return the messages for a retry")
	reject := cmd.Flags().Bool("reject", false, "send the messages to the dead-letter queue")
	only, conn := selectorFlags(cmd), connectionFlags(cmd)
	cmd.ValidArgsFunction = conn.complete
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		for _, err := range []error{
			finish(), exclusive(cmd, "peek", "nack", "reject"), exclusive(cmd, "exec", "nack", "reject"),
		} {
			if err != nil {
				return err
			}
		}
		switch {
		case *nack:
			o.outcome = message.Nack
		case *reject:
			o.outcome = message.Reject
		case !*peek:
			o.resumeAs = args[0]
		}
		o.leaveFile = (*peek || *nack || *reject) && o.exec == "" && !cmd.Flags().Changed("out")
		c, err := conn.dial(cmd.Context())
		if err != nil {
			return err
		}
		defer c.Close()
		r, err := c.OpenReceiver(cmd.Context(), args[0], client.ReceiveOptions{
			Prefetch: o.prefetch(), Limit: o.count, Peek: *peek,
			ID: only.ID, Key: only.Key, Name: only.Name, CorrelationID: only.CorrelationID,
		})
		if err != nil {
			return err
		}
		defer r.Close()
		return a.newTaker(c, o).run(cmd.Context(), r)
	}
	return cmd
}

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
			if options.Retries = retries; *consumer == "" {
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

// parseTime reads RFC 3339, a local date with or without a time, 2026-12-25#08:30:00:000, or 2h for that long ago.
func parseTime(text string, now time.Time) (time.Time, error) {
	plain := strings.NewReplacer("#", "T", " ", "T").Replace(strings.TrimSpace(text))
	if last := strings.LastIndexByte(plain, ':'); strings.Contains(text, "#") && strings.Count(plain, ":") == 3 {
		plain = plain[:last] + "." + plain[last+1:]
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, plain, now.Location()); err == nil {
			return at, nil
		}
	}
	if ago, err := names.ParseDuration(text); err == nil {
		return now.Add(-ago), nil
	}
	return time.Time{}, fmt.Errorf("%q is not a time; write 2026-12-25T08:30:00Z, \"2026-12-25 08:30\", or 2h for that long ago", text)
}

func (a *app) requestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "request QUEUE [BODY]",
		Short: "Put a message and print the reply",
		Long: "Put BODY, or else standard input, and wait for the message with the request's correlation id in the\n" +
			"--reply-to queue (default: replies, on this node). The exit code is 4 if none comes in time.",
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
		if m.Queue = args[0]; len(args) == 2 {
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
