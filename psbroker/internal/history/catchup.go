package history

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/psbroker/internal/interest"
	"github.com/postroad-mq/postroad/queue"
)

const (
	// delayPatience is how long a catch-up leaves alone a broker from which publications are still on their way. They
	// may be the very ones that it would fetch.
	delayPatience = time.Hour
	// giveUpAfter is how long a catch-up goes on looking for the last brokers, once some other has answered.
	giveUpAfter = 7 * 24 * time.Hour

	minRest = 500 * time.Millisecond
	maxRest = time.Hour
)

// A Visit fetches what is wanted from some brokers. If it fails, it is repeated later, so it must store nothing twice.
type Visit func(ctx context.Context, brokers []interest.Reach) error

// CatchUp visits the remaining brokers as they come into reach, until none is left that may publish on the patterns.
// It gives save the new state after each visit, and reports false if ctx ends first.
func (c *Client) CatchUp(ctx context.Context, patterns []string, state queue.CatchUp, visit Visit, save func(queue.CatchUp)) bool {
	began := time.Now()
	for quietSince := began; c.expectsMore(patterns, state); {
		reached, err := c.surveyor.Survey(ctx)
		if err != nil {
			return false
		}
		remaining := make(map[string]bool, len(state.Remaining))
		for _, node := range state.Remaining {
			remaining[node] = true
		}
		ready := slices.DeleteFunc(slices.Clone(reached), func(r interest.Reach) bool {
			return !remaining[r.Node] || r.Delayed && time.Since(began) < delayPatience
		})
		if len(ready) > 0 && visit(ctx, ready) == nil {
			for _, r := range ready {
				delete(remaining, r.Node)
				if r.Node != reached[0].Node {
					state.AnsweredAt = time.Now()
				}
			}
			state.Remaining, quietSince = slices.Sorted(maps.Keys(remaining)), time.Now()
			save(state)
			if !c.expectsMore(patterns, state) {
				break
			}
		}
		// A broker may stay out of reach for long, and a survey dials idle channels, so they grow rare.
		if c.rest(ctx, min(max(time.Since(quietSince)/2, minRest), maxRest), reached[0].Cut) {
			quietSince = time.Now()
		}
		if ctx.Err() != nil {
			return false
		}
	}
	return true
}

func (c *Client) expectsMore(patterns []string, state queue.CatchUp) bool {
	if !state.AnsweredAt.IsZero() && time.Since(state.AnsweredAt) > giveUpAfter {
		return false
	}
	t := c.trees.Load()
	return slices.ContainsFunc(t.Entries(patterns), func(entry *plan.Topic) bool {
		return slices.ContainsFunc(state.Remaining, func(node string) bool {
			return t.Network.Node(node) != nil && t.Network.MatchNode(entry.PublishFrom, node)
		})
	})
}

// rest waits for d or the end of ctx. It returns early, with true, if one of the neighbours that were cut off connects.
func (c *Client) rest(ctx context.Context, d time.Duration, cut []string) (connected bool) {
	absent := slices.DeleteFunc(slices.Clone(cut), c.surveyor.Connected)
	for deadline := time.Now().Add(d); time.Now().Before(deadline) && wake.Sleep(ctx, minRest); {
		if slices.ContainsFunc(absent, c.surveyor.Connected) {
			return true
		}
	}
	return false
}
