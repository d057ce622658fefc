package operate

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/cmd/cli/internal/command"
	"github.com/postroad-mq/postroad/cmd/cli/internal/terminal"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/names"
)

const topicsPerCall = 2000

// TopicCommand returns `postroad topic`.
func TopicCommand(tty *terminal.Terminal) *cobra.Command {
	ls := &cobra.Command{
		Use: "ls [PATTERN]", Aliases: []string{"list"}, Args: command.ArgCount(0, 1),
		Short: "List the topics of which the node holds a publication",
	}
	purge := command.Operation(&cobra.Command{
		Use: "purge PATTERN", Args: command.ArgCount(1, 1),
		Short: "Delete the node's history of topics, except what a durable reader has not had",
	}, func(ctx context.Context, call admin.Caller, args []string) error {
		count, err := admin.PurgeTopics.Call(ctx, call, admin.TopicPattern{Pattern: args[0]})
		if err != nil {
			return err
		}
		return terminal.PrintResult(tty, count, "purged %s", terminal.Plural(count.Messages, "message"))
	})
	return command.Noun("topic", "List topics and delete their history", purge, command.Operation(ls, func(ctx context.Context, call admin.Caller, args []string) error {
		search := admin.TopicSearch{Limit: topicsPerCall}
		if len(args) > 0 {
			search.Pattern = args[0]
		}
		var topics []admin.Topic
		for {
			page, err := admin.ListTopics.Call(ctx, call, search)
			if err != nil {
				return err
			}
			topics = append(topics, page...)
			if len(page) < search.Limit {
				return terminal.PrintTable(tty, topics, "NAME ENTRY LAST-FROM LAST-SIZE LAST-AGE SUBSCRIBERS BROKERS", topicCells)
			}
			search.After = page[len(page)-1].Name
		}
	}))
}

func topicCells(t admin.Topic) []string {
	return []string{
		t.Name, t.Match, t.LastOrigin, names.FormatSize(t.LastBytes), terminal.FormatSeconds(t.LastAgeSeconds),
		terminal.FormatCount(t.Subscribers), terminal.FormatCount(t.Brokers),
	}
}
