package receive

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/selector"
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
	where     string
	path      string // a template for the place of a file below out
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
	command.DurationFlag(cmd, &o.wait, "wait", "wait at most this long for each next message")
	flags.StringVar(&o.out, "out", ".", "write file messages into `DIR`")
	flags.StringVar(&o.path, "path", "{name}", "a file's place in --out, as a `TEMPLATE` of {name}, {origin}, {date}, {put_date} and {id}")
	flags.StringVar(&o.exec, "exec", "", "run `CMD` for each message; exit 0 acknowledges it")
	flags.StringVar(&o.where, "where", "", "only messages whose headers match this `SELECTOR`, such as \"amount > 100\"")
	cmd.MarkFlagsMutuallyExclusive("count", "all")
	return func() error {
		if flags.Changed("count") && o.count < 1 {
			return exit.Usagef("-n %d asks for nothing; give 1 or more, or use --all", o.count)
		}
		if flags.Changed("where") && strings.TrimSpace(o.where) == "" { // an unset variable must not select all
			return exit.Usagef("--where is empty; give a selector, or leave the option out")
		}
		if _, err := selector.Parse(o.where); err != nil {
			return exit.Usagef("--where: %v", err)
		}
		if err := folder.CheckTemplate(o.path); err != nil {
			return exit.Usagef("--path: %v", err)
		}
		if o.count == 0 && !*all && !flags.Changed("wait") {
			o.wait = forever
		}
		if *all {
			o.count = 0
		}
		return nil
	}
}

// prefetch is 1 for a command, so that slow workers share a queue evenly.
func (o *takeOptions) prefetch() int {
	if o.exec != "" {
		return 1
	}
	return streamPrefetch
}
