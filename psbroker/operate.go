package psbroker

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/message"
)

// RegisterOperations adds what an operator can ask of the broker.
func (b *Broker) RegisterOperations(mux admin.Mux) {
	admin.ListTopics.Handle(mux, b.logs.Topics)
	admin.PurgeTopics.Handle(mux, b.logs.Purge)
	admin.ListConsumers.Handle(mux, func(context.Context, admin.None) ([]admin.Consumer, error) {
		return b.groups.List(), nil
	})
	admin.RemoveConsumer.Handle(mux, func(ctx context.Context, c admin.ConsumerName) (admin.None, error) {
		return admin.None{}, b.groups.Remove(ctx, c.Name, User{Name: admin.WhoFrom(ctx).User, Admin: true})
	})
	admin.RewindConsumer.Handle(mux, func(ctx context.Context, r admin.Rewind) (admin.None, error) {
		seconds := max(min(r.AgoSeconds, message.MaxDuration.Seconds()), -1)
		return admin.None{}, b.groups.Rewind(ctx, r.Name, time.Duration(seconds*float64(time.Second)))
	})
}

// Unsent returns the part of the neighbours' send queues that is still in the logs.
func (b *Broker) Unsent() Unsent { return b.logs.Unsent() }

// Problems returns what needs attention.
func (b *Broker) Problems() (problems []admin.Problem) {
	add := func(blocked bool, what, remedy string) {
		problems = append(problems, admin.Problem{What: sentence(what), Remedy: sentence(remedy), Blocked: blocked})
	}
	b.logs.Problems(add)
	b.groups.Problems(add)
	slices.SortFunc(problems, func(a, b admin.Problem) int { return cmp.Compare(a.What, b.What) })
	return problems
}

// sentence makes one of a text that starts with an ASCII word.
func sentence(text string) string { return strings.ToUpper(text[:1]) + text[1:] + "." }
