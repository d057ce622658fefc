package router

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/cluster"
	"github.com/postroad-mq/postroad/queue"
)

// While a node puts to a cluster it asks the members for their depth, to learn which are full and which are behind.
const (
	pollEvery   = 250 * time.Millisecond
	pollFor     = 5 * time.Second // after the last put
	pollTimeout = 2 * time.Second
	firstPoll   = 300 * time.Millisecond // the longest that a put waits for depths after a quiet time
)

// Warm waits briefly for the depths of a cluster's members if there are no fresh ones.
func (r *Router) Warm(ctx context.Context, c *plan.Cluster) {
	r.clusters.mu.Lock()
	s := r.clusters.state(c)
	first := s.polled == nil
	r.clusters.use(s)
	polled := s.polled
	r.clusters.mu.Unlock()
	if first {
		select {
		case <-polled:
		case <-ctx.Done():
		case <-time.After(firstPoll):
		}
	}
}

type depth struct {
	Messages int64 `json:"messages"`
	Full     bool  `json:"full,omitempty"`
}

var askDepth = admin.Op[admin.QueueName, depth]{Name: "depth"}

func (r *Router) answerDepth(_ context.Context, name admin.QueueName) (d depth, err error) {
	target := r.View().Self.Queue(name.Queue)
	if target == nil || target.IsRemote() {
		return d, fault.New(fault.NotFound, "%s has no local queue %q", r.Self, name.Queue)
	}
	u, err := r.Units.Get(target.Unit)
	if err == nil {
		err = u.View(func(tx *queue.ReadTx) {
			stats := tx.Stats(tx.Queue(queue.Name{Queue: name.Queue}))
			d = depth{stats.Messages, stats.Full != "" || target.MaxBytes > 0 && stats.Bytes >= target.MaxBytes}
		})
	}
	d.Full = d.Full || err != nil
	return d, nil
}

func (r *Router) pollClusters(ctx context.Context) {
	for {
		var wg sync.WaitGroup
		var again <-chan time.Time
		r.clusters.mu.Lock()
		for _, s := range r.clusters.byName {
			if s.polled != nil && time.Since(s.usedAt) > pollFor {
				s.polled = nil
			} else if s.polled != nil {
				again = time.After(pollEvery)
				c := s.plan
				wg.Go(func() { r.pollMembers(ctx, c, s) })
			}
		}
		r.clusters.mu.Unlock()
		wg.Wait()
		select {
		case <-ctx.Done():
			return
		case <-again:
		case <-r.clusters.poll:
		}
	}
}

func (r *Router) pollMembers(ctx context.Context, c *plan.Cluster, s *clusterState) {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	// These are of one moment, or a message would count both as waiting and as chosen since.
	var before []cluster.Member
	var waiting map[string]int64
	r.withWaiting(c, func(_ *queue.ReadTx, now map[string]int64) { before, waiting = slices.Clone(s.Members), now })
	var wg sync.WaitGroup
	for i, m := range before {
		wg.Go(func() {
			// A member that does not answer, perhaps behind an idle channel, is judged by what waits for it here.
			d, _ := askDepth.Call(ctx, r.Ask(m.Queue.Node, false), admin.QueueName{Queue: m.Queue.Queue})
			r.clusters.mu.Lock()
			defer r.clusters.mu.Unlock()
			s.Members[i].Backlog = d.Messages + waiting[m.Queue.String()] + s.Members[i].Chosen - m.Chosen
			s.full[i] = d.Full
		})
	}
	wg.Wait()
	r.clusters.mu.Lock()
	defer r.clusters.mu.Unlock()
	select {
	case <-s.polled:
	default:
		close(s.polled)
	}
}
