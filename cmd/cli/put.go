package cli

import (
	"context"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/internal/message"
)

// headerFlags are the options that describe a message.
type headerFlags struct {
	client.Message
	priority, retries int
	headers           []string
}

func newHeaderFlags(cmd *cobra.Command) *headerFlags {
	h, flags := &headerFlags{}, cmd.Flags()
	flags.IntVar(&h.priority, "priority", message.DefaultPriority, "`N` from 0 (last) to 9 (first)")
	durationFlag(cmd, &h.TTL, "ttl", "lifetime, counted from the put (default: no end)")
	durationFlag(cmd, &h.Delay, "delay", "deliver no earlier than this long after the put")
	flags.IntVar(&h.retries, "retries", 0, "dead-letter it after `N` retries (default: the queue's limit)")
	flags.BoolVar(&h.Transient, "transient", false, "keep it in memory only")
	flags.StringVar(&h.ID, "id", "", "the producer's own `ID`; a repeat is confirmed and not stored again")
	flags.StringVar(&h.Name, "name", "", "the message's `NAME`")
	flags.StringVar(&h.Type, "type", "", "the message's `TYPE`")
	flags.StringVar(&h.Key, "key", "", "the `KEY` for ordering, clusters and find")
	flags.StringArrayVar(&h.headers, "header", nil, "a header of your own, as `K=V` (repeatable)")
	flags.StringVar(&h.Producer, "producer", "", "the producer `GROUP`")
	flags.StringVar(&h.CorrelationID, "correlation-id", "", "the `ID` that ties a reply to its request")
	flags.StringVar(&h.ReplyTo, "reply-to", "", "the `QUEUE` for replies")
	flags.StringVar(&h.Receipt, "receipt", "", "report arrival, consumption, expiry and dead-lettering to `QUEUE`")
	return h
}

// message checks the options, and returns a message that lacks only its destination and content.
func (h *headerFlags) message(cmd *cobra.Command) (client.Message, error) {
	m := h.Message
	if h.priority < 0 || h.priority > message.MaxPriority {
		return m, usagef("--priority %d does not exist; use 0 to 9", h.priority)
	}
	m.Priority = &h.priority
	if cmd.Flags().Changed("retries") {
		m.Retries = &h.retries
	}
	if err := (&message.Header{TTL: m.TTL, Delay: m.Delay, Retries: h.retries}).Check(); err != nil {
		return m, exitError{exitUsage, err}
	}
	for _, header := range h.headers {
		name, value, ok := strings.Cut(header, "=")
		if !ok || name == "" {
			return m, usagef("--header %q needs a name and a value; write it as NAME=VALUE", header)
		}
		if _, twice := m.Headers[name]; twice {
			return m, usagef("--header %q is given twice; keep one", name)
		}
		if m.Headers == nil {
			m.Headers = map[string]string{}
		}
		m.Headers[name] = value
	}
	return m, nil
}

// putOptions are the options of put and pub, beside the header.
type putOptions struct {
	bodies, files                        []string
	csv                                  string
	lines, group, quiet, follow, prepare bool
	every                                time.Duration
}

func (a *app) putCommand() *cobra.Command {
	return a.producing(&cobra.Command{
		Use:   "put QUEUE [BODY...]",
		Short: "Put messages or files into a queue",
		Long: "Put each argument, or else standard input, into QUEUE (a name, or name@node).\n" +
			"Each id is printed once the node has the message on disk.",
		Example: "  postroad put orders@hq 'two pallets'\n  postroad put orders --lines < orders.txt\n" +
			"  postroad put reports --file may.pdf --file scans/ --group",
	}, func(m *client.Message, queue string) { m.Queue = queue })
}

func (a *app) pubCommand() *cobra.Command {
	return a.producing(&cobra.Command{
		Use:     "pub TOPIC [BODY...]",
		Short:   "Publish messages or files on a topic",
		Example: "  postroad pub prices.tea 4.20\n  postroad pub weather --csv readings.csv --every 1s",
	}, func(m *client.Message, topic string) { m.Topic = topic })
}

// producing completes put or pub, which differ only in what their first argument addresses.
func (a *app) producing(cmd *cobra.Command, address func(*client.Message, string)) *cobra.Command {
	var o putOptions
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&o.lines, "lines", false, "each line of standard input is a message")
	flags.StringArrayVar(&o.files, "file", nil, "send the file at `PATH`, or every file below a folder (repeatable)")
	flags.StringVar(&o.csv, "csv", "", "each row of `FILE` is a message (-: standard input)")
	durationFlag(cmd, &o.every, "every", "send one message each interval")
	flags.BoolVar(&o.group, "group", false, "send everything as one all-or-nothing group")
	flags.BoolVar(&o.follow, "follow", false, "stay until the next node has everything")
	flags.BoolVar(&o.prepare, "prepare", false, "store it undelivered, until it is committed; needs --producer")
	flags.BoolVarP(&o.quiet, "quiet", "q", false, "print no ids")
	header, conn := newHeaderFlags(cmd), connectionFlags(cmd)
	cmd.Args, cmd.ValidArgsFunction = argCount(1, -1), conn.complete
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		base, err := header.message(cmd)
		if err != nil {
			return err
		}
		address(&base, args[0])
		o.bodies = args[1:]
		if err := o.check(cmd, &base); err != nil {
			return err
		}
		return a.put(cmd.Context(), conn, base, &o)
	}
	return cmd
}

func (o *putOptions) check(cmd *cobra.Command, base *client.Message) error {
	for _, pair := range [][]string{{"lines", "csv"}, {"group", "every"}, {"prepare", "follow"}} {
		if err := exclusive(cmd, pair...); err != nil {
			return err
		}
	}
	switch {
	case len(o.bodies) > 0 && o.lines:
		return usagef("--lines reads standard input and takes no BODY; pipe the lines in, or leave --lines out")
	case o.prepare && base.Producer == "":
		return usagef("--prepare needs --producer GROUP, whom the node asks if it stays undecided")
	}
	return nil
}

func (a *app) put(ctx context.Context, conn *connection, base client.Message, o *putOptions) error {
	files, err := a.listFiles(o.files)
	if err != nil {
		return err
	}
	c, err := conn.dial(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if o.group && base.Name == "" && len(o.files) == 1 && files[0].inFolder {
		// An inbox names a group's folder after the group.
		if dir, err := filepath.Abs(o.files[0]); err == nil && filepath.Dir(dir) != dir {
			base.Name = filepath.Base(dir)
		}
	}
	p := &putter{app: a, putOptions: o, client: c, base: base, sources: files}
	if err := p.run(ctx); err != nil || !o.follow {
		return err
	}
	f := &follower{app: a, conn: conn, ttl: base.TTL, left: p.stored}
	return f.run(ctx)
}
