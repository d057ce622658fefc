package router

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/route"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/node/internal/cluster"
	"github.com/postroad-mq/postroad/queue"
)

// clusters is this node's choosers. Its lock is taken inside a unit's.
type clusters struct {
	poll wake.Signal

	mu     sync.Mutex
	byName map[string]*clusterState
}

type clusterState struct {
	*cluster.Chooser
	plan   *plan.Cluster
	full   []bool // as each member last reported
	usedAt time.Time
	polled chan struct{} // closed once there are depths; nil during a quiet time

	ways   []way // to each member
	waysBy *route.Table
}

// A way is what the network file and the routes say of a member. It is kept, since every message asks.
type way struct {
	target *plan.Queue
	queue  *queue.Queue  // where its messages wait on this node
	state  cluster.State // Up, Down or Barred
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
	s.usedAt = time.Now()
	if s.polled == nil {
		s.polled = make(chan struct{})
		cs.poll.Notify()
	}
}

// findWays brings s.ways up to date. A reload ends with a new route table too.
func (r *Router) findWays(tx *queue.ReadTx, s *clusterState) {
	table := r.table.Load()
	if s.waysBy == table && s.ways[0].queue.Unit() == tx.Unit() {
		return
	}
	v := r.View()
	s.ways, s.waysBy = s.ways[:0], table
	for _, m := range s.Members {
		w := way{target: v.Queue(m.Queue), queue: r.queueFor(tx, tx.Unit().Name(), m.Queue, s.plan.Name)}
		if w.target == nil || !v.MatchNode(w.target.AcceptFrom, r.Self) {
			w.state = cluster.Barred
		} else if next, _ := table.To(m.Queue.Node); m.Queue.Node != r.Self && !next.Up {
			w.state = cluster.Down
		}
		s.ways = append(s.ways, w)
	}
}

// refresh brings the members' states up to date. A member is full if it has no room for load on top of its backlog,
// so with no load, what already waits for it and just fits does not make it full.
func (r *Router) refresh(tx *queue.ReadTx, s *clusterState, load queue.Load) {
	r.findWays(tx, s)
	for i, w := range s.ways {
		m, stats, local := &s.Members[i], tx.Stats(w.queue), w.queue.Name().Kind == queue.Local
		if local {
			m.Backlog, s.full[i] = stats.Messages, false
		}
		switch {
		case stats.Paused && !local:
			m.State = max(w.state, cluster.Paused)
		case w.state != cluster.Up:
			m.State = w.state
		case s.full[i] || stats.Full != "" || stats.Blocked != "",
			w.target.MaxMessages > 0 && m.Backlog+load.Messages > w.target.MaxMessages,
			w.target.MaxBytes > 0 && load.Bytes > w.target.MaxBytes,
			load.Messages > 0 && !tx.Fits(w.queue, load, queue.StepPut):
			m.State = cluster.Full
		default:
			m.State = cluster.Up
		}
	}
}

// choose returns the queue of the member that it picks. With onlyUp it returns nil rather than take one that is not up.
func (r *Router) choose(tx *queue.ReadTx, c *plan.Cluster, h *message.Header, onlyUp bool) *queue.Queue {
	r.clusters.mu.Lock()
	defer r.clusters.mu.Unlock()
	s := r.clusters.state(c)
	r.clusters.use(s)
	r.refresh(tx, s, queue.Load{Messages: h.Count(), Bytes: h.Size})
	if onlyUp && s.Best() != cluster.Up {
		return nil
	}
	return s.ways[s.Choose(h.Key, h.Count(), h.Size)].queue
}

// shouldLeave reports whether messages that wait for this member are better off with another, if they are small enough.
func (r *Router) shouldLeave(tx *queue.ReadTx, c *plan.Cluster, member plan.Address) bool {
	r.clusters.mu.Lock()
	defer r.clusters.mu.Unlock()
	s := r.clusters.state(c)
	r.refresh(tx, s, queue.Load{})
	i := slices.IndexFunc(s.Members, func(m cluster.Member) bool { return m.Queue == member })
	if i >= 0 && s.Members[i].State == cluster.Up {
		return false
	}
	r.clusters.use(s)
	r.refresh(tx, s, queue.Load{Messages: 1})
	return s.Best() == cluster.Up
}

// withWaiting runs read with the cluster's unit and the choosers locked, and tells it how many of the cluster's
// messages wait on this node for each member. It does nothing if the unit is out of service, which status tells.
func (r *Router) withWaiting(c *plan.Cluster, read func(tx *queue.ReadTx, waiting map[string]int64)) {
	u, err := r.Units.Get(c.Unit)
	if err != nil {
		return
	}
	u.ViewIfOpen(func(tx *queue.ReadTx) {
		waiting := map[string]int64{}
		for _, q := range tx.Queues() {
			if q.Name().Cluster == c.Name {
				waiting[q.Name().Queue] += tx.Held(q).Messages
			}
		}
		r.clusters.mu.Lock()
		defer r.clusters.mu.Unlock()
		read(tx, waiting)
	})
}

// Members describes every member of every cluster, as this node sees it.
func (r *Router) Members(ctx context.Context) []admin.Member {
	members := []admin.Member{}
	for _, c := range r.View().Clusters {
		r.Warm(ctx, c)
		r.withWaiting(c, func(tx *queue.ReadTx, waiting map[string]int64) {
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
