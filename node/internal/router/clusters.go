package router

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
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

// clusters is this node's choosers. Its lock is taken inside a unit's.
type clusters struct {
	poll trigger

	mu     sync.Mutex
	byName map[string]*clusterState
}

type clusterState struct {
	*cluster.Chooser
	plan   *plan.Cluster
	full   []bool // as each member last reported
	usedAt time.Time
	polled chan struct{} // closed once there are depths; nil during a quiet time
}

func (cs *clusters) adopt(network *plan.Network) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	earlier := cs.byName
	cs.byName = map[string]*clusterState{}
	for _, c := range network.Clusters {
		cs.byName[c.Name] = earlier[c.Name]
		cs.state(c)
	}
}

// state returns the state for c. An unchanged cluster goes on with its round after a reload.
func (cs *clusters) state(c *plan.Cluster) *clusterState {
	s := cs.byName[c.Name]
	if s == nil {
		s = &clusterState{}
	} else if s.plan == c || s.plan.Policy == c.Policy && slices.Equal(s.plan.Members, c.Members) {
		s.plan = c
		return s
	}
	s = &clusterState{Chooser: cluster.New(c, s.Chooser), plan: c, full: make([]bool, len(c.Members))}
	cs.byName[c.Name] = s
	return s
}

func (cs *clusters) use(s *clusterState) {
	if s.usedAt = time.Now(); s.polled == nil {
		s.polled = make(chan struct{})
		cs.poll.fire()
	}
}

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

// refresh brings the members' states up to date. A member is full if it has no room for load on top of its backlog,
// so with no load, what already waits for it and just fits does not make it full.
func (r *Router) refresh(tx *queue.Tx, s *clusterState, load queue.Load) {
	v, table := r.View(), r.table.Load()
	for i := range s.Members {
		m := &s.Members[i]
		target := v.Queue(m.Queue)
		next, known := table.To(m.Queue.Node)
		q := r.queueFor(tx, tx.Unit().Name(), m.Queue, s.plan.Name)
		stats := tx.Stats(q)
		if m.Queue.Node == r.Self {
			m.Backlog, s.full[i] = stats.Messages, false
		}
		switch {
		case target == nil || !v.MatchNode(target.AcceptFrom, r.Self):
			m.State = cluster.Barred
		case m.Queue.Node != r.Self && (!known || !next.Up):
			m.State = cluster.Down
		case s.full[i] || stats.Full != "" || stats.Blocked != "",
			load.Messages > 0 && !tx.Fits(q, load, queue.StepPut),
			target.MaxMessages > 0 && m.Backlog+load.Messages > target.MaxMessages,
			target.MaxBytes > 0 && load.Bytes > target.MaxBytes:
			m.State = cluster.Full
		default:
			m.State = cluster.Up
		}
	}
}

// choose picks a member. With onlyUp it fails rather than take one that is full or down.
func (r *Router) choose(tx *queue.Tx, c *plan.Cluster, h *message.Header, onlyUp bool) (plan.Address, bool) {
	r.clusters.mu.Lock()
	defer r.clusters.mu.Unlock()
	s := r.clusters.state(c)
	r.clusters.use(s)
	if r.refresh(tx, s, queue.Load{Messages: h.Count(), Bytes: h.Size}); onlyUp && s.Best() != cluster.Up {
		return plan.Address{}, false
	}
	return s.Members[s.Choose(h.Key, h.Count(), h.Size)].Queue, true
}

// shouldLeave reports whether messages that wait for this member are better off with another.
func (r *Router) shouldLeave(tx *queue.Tx, c *plan.Cluster, member plan.Address) bool {
	r.clusters.mu.Lock()
	defer r.clusters.mu.Unlock()
	s := r.clusters.state(c)
	r.refresh(tx, s, queue.Load{})
	i := slices.IndexFunc(s.Members, func(m cluster.Member) bool { return m.Queue == member })
	if i >= 0 && s.Members[i].State == cluster.Up {
		return false
	}
	r.clusters.use(s)
	return s.Best() == cluster.Up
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
		err = u.View(func(tx *queue.Tx) {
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
	r.clusters.mu.Lock()
	before := slices.Clone(s.Members)
	r.clusters.mu.Unlock()
	waiting := r.waitingFor(c.Name)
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

// waitingFor returns how many messages of a cluster wait on this node, by member.
func (r *Router) waitingFor(name string) map[string]int64 {
	waiting := map[string]int64{}
	r.Units.EachQueue(func(tx *queue.Tx, q *queue.Queue) {
		if q.Name().Cluster == name {
			waiting[q.Name().Queue] += tx.Stats(q).Messages
		}
	})
	return waiting
}

// Members describes every member of every cluster, as this node sees it.
func (r *Router) Members(ctx context.Context) []admin.Member {
	members := []admin.Member{}
	for _, c := range r.View().Clusters {
		r.Warm(ctx, c)
		waiting := r.waitingFor(c.Name)
		u, err := r.Units.Get(c.Unit)
		if err != nil {
			continue
		}
		_ = u.View(func(tx *queue.Tx) { // status tells of a unit that is out of service
			r.clusters.mu.Lock()
			defer r.clusters.mu.Unlock()
			s := r.clusters.state(c)
			r.refresh(tx, s, queue.Load{Messages: 1})
			for _, m := range s.Members {
				members = append(members, admin.Member{
					Cluster: c.Name, Policy: string(c.Policy), Queue: m.Queue.String(), Weight: m.Weight,
					State: m.State.String(), Chosen: m.Chosen, Waiting: waiting[m.Queue.String()],
				})
			}
		})
	}
	return members
}
