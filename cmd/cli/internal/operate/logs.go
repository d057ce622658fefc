package operate

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/wake"
)

// followRetry is how soon `logs --follow` asks again when another node did not answer.
const followRetry = 2 * time.Second

// LogsCommand returns `postroad logs`.
func LogsCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "logs",
		Short:   "Show the node's recent log lines",
		Long:    "A node keeps the last 2,000 lines since its start, from level INFO up.",
		Example: "  postroad logs -n 20\n  postroad logs --follow --at shop",
	}
	count := cmd.Flags().IntP("count", "n", 100, "begin with the last `N` lines, up to 2000")
	follow := cmd.Flags().BoolP("follow", "f", false, "go on printing new lines until interrupted")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case *count < 1:
			return exit.Usagef("-n %d asks for nothing; give 1 or more", *count)
		case *follow && admin.IsPattern(cmd.Flag("at").Value.String()):
			return exit.Usagef("--follow reads one node; give --at a single name")
		}
		return command.ArgCount(0, 0)(cmd, args)
	}
	return command.Operation(cmd, func(ctx context.Context, call admin.Caller, _ []string) error {
		page, err := admin.ReadLog.Call(ctx, call, admin.LogSearch{Count: *count})
		if err != nil {
			return err
		}
		if err := printLog(tty, page); err != nil || !*follow {
			return err
		}
		return followLog(ctx, tty, call, page.Next)
	})
}

// followLog outlasts an outage of another node, and goes on where it was.
func followLog(ctx context.Context, tty *terminal.Terminal, call admin.Caller, after string) error {
	for answered := true; ; {
		page, err := admin.ReadLog.Call(ctx, call, admin.LogSearch{After: after, WaitSeconds: admin.MaxLogWait.Seconds()})
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, fault.Unreachable):
			if answered {
				tty.Notef("%s does not answer; waiting for it", command.AtNode(ctx))
			}
			answered = false
			wake.Sleep(ctx, followRetry)
			continue
		case err != nil:
			return err
		}
		if err := printLog(tty, page); err != nil {
			return err
		}
		after, answered = page.Next, true
	}
}

func printLog(tty *terminal.Terminal, page admin.LogPage) error {
	if page.Missed > 0 {
		tty.Notef("missed %s, which the node no longer has", terminal.Plural(int64(page.Missed), "line"))
	}
	for _, line := range page.Lines {
		if err := terminal.PrintResult(tty, line, "%s %-5s %s", line.Time.Local().Format(time.RFC3339), line.Level, line.Text); err != nil {
			return err
		}
	}
	return nil
}
