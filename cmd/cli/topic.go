package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/names"
)

const topicsPerCall = 2000

func (a *app) topicCommand() *cobra.Command {
	ls := &cobra.Command{
		Use: "ls [PATTERN]", Aliases: []string{"list"}, Args: argCount(0, 1),
		Short: "List the topics of which the node holds a publication",
	}
	purge := operation(&cobra.Command{
		Use: "purge PATTERN", Args: argCount(1, 1),
		Short: "Delete the node's history of topics, except what a durable reader has not had",
	}, func(ctx context.Context, call admin.Caller, args []string) error {
		count, err := admin.PurgeTopics.Call(ctx, call, admin.TopicPattern{Pattern: args[0]})
		if err != nil {
			return err
		}
		return printResult(a, count, "purged %s", plural(count.Messages, "message"))
	})
	return noun("topic", "List topics and delete their history", purge, operation(ls, func(ctx context.Context, call admin.Caller, args []string) error {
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
				return printTable(a, topics, "NAME ENTRY LAST-FROM LAST-SIZE LAST-AGE SUBSCRIBERS BROKERS", topicCells)
			}
			search.After = page[len(page)-1].Name
		}
	}))
}

func topicCells(t admin.Topic) []string {
	return []string{
		t.Name, t.Match, t.LastOrigin, names.FormatSize(t.LastBytes), formatSeconds(t.LastAgeSeconds),
		formatCount(t.Subscribers), formatCount(t.Brokers),
	}
}
