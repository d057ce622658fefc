// Package send holds the commands that send messages: put and pub.
package send

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/client"
	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
)

// putOptions are the options of put and pub, beside the header.
type putOptions struct {
	bodies, files, csvs                  []string
	lines, group, quiet, follow, prepare bool
	every                                time.Duration
}

// PutCommand returns `postroad put`.
func PutCommand(tty *terminal.Terminal) *cobra.Command {
	return withPutFlags(tty, &cobra.Command{
		Use:   "put QUEUE [BODY...]",
		Short: "Put messages or files into a queue",
		Long: "Put each argument, or else standard input, into QUEUE (a name, or name@node).\n" +
			"Each id is printed once the node has the message on disk.",
		Example: "  postroad put orders@hq 'two pallets'\n  postroad put orders --lines < orders.txt\n" +
			"  postroad put reports --file may.pdf --file scans/ --group",
	}, func(m *client.Message, queue string) { m.Queue = queue })
}

// PubCommand returns `postroad pub`.
func PubCommand(tty *terminal.Terminal) *cobra.Command {
	return withPutFlags(tty, &cobra.Command{
		Use:     "pub TOPIC [BODY...]",
		Short:   "Publish messages or files on a topic",
		Example: "  postroad pub prices.tea 4.20\n  postroad pub weather --csv readings.csv --every 1s",
	}, func(m *client.Message, topic string) { m.Topic = topic })
}

// withPutFlags completes put or pub, which differ only in what their first argument addresses.
func withPutFlags(tty *terminal.Terminal, cmd *cobra.Command, address func(*client.Message, string)) *cobra.Command {
	var o putOptions
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&o.lines, "lines", false, "each line of standard input is a message")
	flags.StringArrayVar(&o.files, "file", nil, "send the file at `PATH`, or every file below a folder (repeatable)")
	flags.StringArrayVar(&o.csvs, "csv", nil, "each row of `FILE` is a message (repeatable; -: standard input)")
	command.DurationFlag(cmd, &o.every, "every", "send one message each interval")
	flags.BoolVar(&o.group, "group", false, "send everything as one all-or-nothing group")
	flags.BoolVar(&o.follow, "follow", false, "stay until the next node has everything")
	flags.BoolVar(&o.prepare, "prepare", false, "store it undelivered, until it is committed; needs --producer")
	flags.BoolVarP(&o.quiet, "quiet", "q", false, "print no ids")
	cmd.MarkFlagsMutuallyExclusive("lines", "csv")
	cmd.MarkFlagsMutuallyExclusive("group", "every")
	cmd.MarkFlagsMutuallyExclusive("prepare", "follow")
	header, conn := NewHeaderFlags(cmd), command.ConnectionFlags(cmd)
	cmd.Args, cmd.ValidArgsFunction = command.ArgCount(1, -1), conn.Complete
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		base, err := header.Message(cmd)
		if err != nil {
			return err
		}
		address(&base, args[0])
		o.bodies, o.csvs = args[1:], slices.DeleteFunc(o.csvs, func(path string) bool { return path == "" })
		if err := o.check(&base); err != nil {
			return err
		}
		return put(cmd.Context(), tty, conn, base, &o)
	}
	return cmd
}

func (o *putOptions) check(base *client.Message) error {
	switch {
	case len(o.bodies) > 0 && o.lines:
		return exit.Usagef("--lines reads standard input and takes no BODY; pipe the lines in, or leave --lines out")
	case o.prepare && base.Producer == "":
		return exit.Usagef("--prepare needs --producer GROUP, whom the node asks if it stays undecided")
	}
	return nil
}

func put(ctx context.Context, tty *terminal.Terminal, conn *command.Connection, base client.Message, o *putOptions) error {
	files, err := listFiles(tty, o.files)
	if err != nil {
		return err
	}
	if err := findCSVs(o.csvs); err != nil {
		return err
	}
	o.noteFilesAsBodies(tty)
	c, err := conn.Dial(ctx)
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
	p := &putter{tty: tty, putOptions: o, client: c, base: base, sources: files}
	if err := p.run(ctx); err != nil || !o.follow {
		return err
	}
	f := &follower{tty: tty, conn: conn, ttl: base.TTL, left: p.stored}
	return f.run(ctx)
}
