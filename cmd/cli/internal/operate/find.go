package operate

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/exit"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
)

const previewRunes = 40

// FindCommand returns `postroad find`.
func FindCommand(tty *terminal.Terminal) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "find [QUEUE]",
		Short:   "Show stored messages without taking them",
		Long:    "Show the node's stored messages that match, in QUEUE or in every queue. The exit code is 4 if none does.",
		Example: "  postroad find --key order-17\n  postroad find sys.dead",
	}
	only := command.SelectionFlags(cmd)
	limit := cmd.Flags().IntP("count", "n", 100, "show at most `N` messages, up to 1000")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 && only("").Selector == (message.Selector{}) {
			return fmt.Errorf("find needs --id, --key or a queue")
		}
		return command.ArgCount(0, 1)(cmd, args)
	}
	return command.Operation(cmd, func(ctx context.Context, call admin.Caller, args []string) error {
		search := admin.Search{Selection: only(""), Limit: *limit}
		if len(args) > 0 {
			search.Queue = args[0]
		}
		found, err := admin.Find.Call(ctx, call, search)
		if err != nil {
			return err
		} else if len(found) == 0 {
			return nothingFound(search)
		} else if !tty.JSON {
			return terminal.PrintTable(tty, found, "ID WHERE ORIGIN PUT SIZE KEY CONTENT", foundCells)
		}
		for _, m := range found {
			err = cmp.Or(err, terminal.PrintJSON(tty.Stdout, m))
		}
		return err
	})
}

func nothingFound(search admin.Search) error {
	hint := ""
	if search.Name != "" {
		hint = ". --name matches only a name that `put --name` gave; to look for a file, use `postroad track --name`"
	}
	return exit.Errorf(exit.Fewer, "no such message is stored on this node; it may have been consumed or sent on%s", hint)
}

func foundCells(m admin.Found) []string {
	var content string
	switch {
	case m.File != nil:
		content = "file " + m.File.NameBase64.Or(m.File.Name)
	case m.Body != nil:
		content = fmt.Sprintf("%.*s", previewRunes, *m.Body)
		if content != *m.Body {
			content += "…"
		}
	case m.Group != nil:
		content = "group of " + terminal.FormatCount(m.Group.Count)
	}
	if m.Dead != nil {
		content += fmt.Sprintf(" (for %s: %s)", m.Dead.Queue, m.Dead.Reason)
	}
	return []string{
		m.IDBase64.Or(m.ID), cmp.Or(m.Queue, m.Topic), m.Origin, m.PutAt.Local().Format(time.RFC3339), names.FormatSize(m.Size),
		m.KeyBase64.Or(m.Key), content,
	}
}
