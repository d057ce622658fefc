package cluster

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

// While a node puts to a cluster it asks the members for their depth, to learn which are full and which are behind.
const (
	pollEvery   = 250 * time.Millisecond
	pollFor     = 5 * time.Second // after the last put
	pollTimeout = 2 * time.Second
	firstPoll   = 300 * time.Millisecond // the longest that a put waits for depths after a quiet time
)

type depth struct {
	Messages int64 `json:"messages"`
	Full     bool  `json:"full,omitempty"`
}

var askDepth = call.Method[admin.QueueName, depth]{Name: "depth"}

// answerDepth calls a queue full while its unit is out of service.
func (b *Balancer) answerDepth(_ context.Context, _ call.Caller, name admin.QueueName) (depth, error) {
	routes := b.links.Routes()
	target := routes.Network.Node(routes.Self).Queue(name.Queue)
	if target == nil || target.IsRemote() {
		return depth{}, fault.New(fault.NotFound, "%s has no local queue %q", routes.Self, name.Queue)
	}
	d := depth{Full: true}
	if u, err := b.units.Get(target.Unit); err == nil {
		u.ViewIfOpen(func(tx *queue.ReadTx) {
			stats := tx.Stats(tx.Queue(queue.Name{Queue: name.Queue}))
			d = depth{stats.Messages, stats.Full != "" || target.MaxBytes > 0 && stats.Bytes >= target.MaxBytes}
		})
	}
	return d, nil
}

// AwaitDepths waits briefly for the depths of a cluster's members, if the cluster has not been in use.
func (b *Balancer) AwaitDepths(ctx context.Context, c *plan.Cluster) {
	b.mu.Lock()
	t := b.track(c)
	inUse := t.polled != nil
	b.markUsed(t)
	polled := t.polled
	b.mu.Unlock()
	if inUse {
		return
	}
	select {
	case <-polled:
	case <-ctx.Done():
	case <-time.After(firstPoll):
	}
}

// Run polls the members of the clusters that are in use, until ctx ends.
func (b *Balancer) Run(ctx context.Context) {
	for {
		var polls sync.WaitGroup
		var again <-chan time.Time
		b.mu.Lock()
		for _, t := range b.clusters {
			if time.Since(t.usedAt) > pollFor {
				t.polled = nil
				continue
			}
			again = time.After(pollEvery)
			c := t.plan
			polls.Go(func() { b.poll(ctx, c, t) })
		}
		b.mu.Unlock()
		polls.Wait()
		select {
		case <-ctx.Done():
			return
		case <-again:
		case <-b.pollNeeded:
		}
	}
}

func (b *Balancer) poll(ctx context.Context, c *plan.Cluster, t *tracked) {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	// These are of one moment, or a message would count both as waiting and as chosen since.
	var before []Member
	var waiting map[string]int64
	b.withWaiting(c, func(_ *queue.ReadTx, now map[string]int64) { before, waiting = slices.Clone(t.Members), now })
	var asking sync.WaitGroup
	for i, m := range before {
		asking.Go(func() {
			d, err := askDepth.Call(ctx, b.calls.To(m.Queue.Node), admin.QueueName{Queue: m.Queue.Queue})
			if err != nil {
				d = depth{} // perhaps it is behind an idle channel: judge it by what waits for it here
			}
			b.mu.Lock()
			defer b.mu.Unlock()
			t.Members[i].Backlog = d.Messages + waiting[m.Queue.String()] + t.Members[i].Chosen - m.Chosen
			t.full[i] = d.Full
		})
	}
	asking.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	select {
	case <-t.polled:
	default:
		close(t.polled)
	}
}
