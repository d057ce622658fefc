package cluster

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/node/internal/linkstate"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

// A Balancer has a Chooser for each cluster, and keeps what they know of the members current.
// It is safe for concurrent use.
type Balancer struct {
	links      *linkstate.State
	units      *units.Set
	calls      *call.Exchange
	pollNeeded wake.Signal

	mu       sync.Mutex // guards clusters and all that they hold; taken inside a unit's lock
	clusters map[string]*tracked
}

// tracked is one cluster, as this node sees it.
type tracked struct {
	*Chooser
	plan   *plan.Cluster
	full   []bool // as each member last reported
	usedAt time.Time
	polled chan struct{} // closed once the members have been asked; nil while the cluster is not in use

	paths       []path // to each member
	pathsRoutes *linkstate.Routes
}

// A path is what the network file and the routes say of a member. It is cached, since every message needs it.
type path struct {
	target *plan.Queue
	queue  *queue.Queue // where its messages wait on this node
	state  State        // Up, Down or Barred
}

// NewBalancer returns a balancer that answers other nodes' polls at once, and makes its own once it runs.
func NewBalancer(links *linkstate.State, set *units.Set, calls *call.Exchange) *Balancer {
	b := &Balancer{links: links, units: set, calls: calls, pollNeeded: wake.New(), clusters: map[string]*tracked{}}
	askDepth.Handle(calls, b.answerDepth)
	return b
}

// Reload forgets the clusters that a new network file lacks.
func (b *Balancer) Reload(network *plan.Network) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for name := range b.clusters {
		if c := network.Cluster(name); c != nil {
			b.track(c)
		} else {
			delete(b.clusters, name)
		}
	}
}

// track returns what is known of c. A cluster that a reload has not changed goes on with its round.
func (b *Balancer) track(c *plan.Cluster) *tracked {
	var earlier *Chooser
	if t := b.clusters[c.Name]; t != nil {
		if t.plan == c || t.plan.Policy == c.Policy && slices.Equal(t.plan.Members, c.Members) {
			t.plan = c
			return t
		}
		earlier = t.Chooser
	}
	t := &tracked{Chooser: New(c, earlier), plan: c, full: make([]bool, len(c.Members))}
	b.clusters[c.Name] = t
	return t
}

// markUsed has the members polled for the next pollFor.
func (b *Balancer) markUsed(t *tracked) {
	t.usedAt = time.Now()
	if t.polled == nil {
		t.polled = make(chan struct{})
		b.pollNeeded.Notify()
	}
}

func (t *tracked) updatePaths(tx *queue.ReadTx, routes *linkstate.Routes) {
	if t.pathsRoutes == routes && t.paths[0].queue.Unit() == tx.Unit() {
		return
	}
	t.paths, t.pathsRoutes = t.paths[:0], routes
	for _, m := range t.Members {
		p := path{target: routes.Network.Queue(m.Queue), queue: tx.Queue(routes.QueueFor(m.Queue, t.plan.Name))}
		if p.target == nil || !routes.Network.MatchNode(p.target.AcceptFrom, routes.Self) {
			p.state = Barred
		} else if next, _ := routes.To(m.Queue.Node); m.Queue.Node != routes.Self && !next.Up {
			p.state = Down
		}
		t.paths = append(t.paths, p)
	}
}

// updateStates brings the members' states up to date. A member is full if it has no room for load on top of its
// backlog. So with no load, a backlog that just fits does not make it full.
func (t *tracked) updateStates(tx *queue.ReadTx, routes *linkstate.Routes, load queue.Load) {
	t.updatePaths(tx, routes)
	for i, p := range t.paths {
		m, stats, local := &t.Members[i], tx.Stats(p.queue), p.queue.Name().Kind == queue.Local
		if local {
			m.Backlog, t.full[i] = stats.Messages, false
		}
		switch {
		case stats.Paused && !local:
			m.State = max(p.state, Paused)
		case p.state != Up:
			m.State = p.state
		case t.full[i] || stats.Full != "" || stats.Blocked != "",
			p.target.MaxMessages > 0 && m.Backlog+load.Messages > p.target.MaxMessages,
			p.target.MaxBytes > 0 && load.Bytes > p.target.MaxBytes,
			load.Messages > 0 && !tx.Fits(p.queue, load, queue.StepPut):
			m.State = Full
		default:
			m.State = Up
		}
	}
}

// Choose picks the member for a message, and returns the queue in which it is to wait. tx is of the cluster's unit.
func (b *Balancer) Choose(tx *queue.ReadTx, c *plan.Cluster, h *message.Header) *queue.Queue {
	return b.choose(tx, c, h, Barred)
}

// ChooseUp is like Choose, but returns nil if no member is up and has room.
func (b *Balancer) ChooseUp(tx *queue.ReadTx, c *plan.Cluster, h *message.Header) *queue.Queue {
	return b.choose(tx, c, h, Up)
}

func (b *Balancer) choose(tx *queue.ReadTx, c *plan.Cluster, h *message.Header, worst State) *queue.Queue {
	b.mu.Lock()
	defer b.mu.Unlock()
	t := b.track(c)
	b.markUsed(t)
	t.updateStates(tx, b.links.Routes(), queue.Load{Messages: h.Count(), Bytes: h.Size})
	if t.Best() > worst {
		return nil
	}
	return t.paths[t.Choose(h.Key, h.Count(), h.Size)].queue
}

// HasBetterMember reports whether member is not up, and another is and has room for a small message.
func (b *Balancer) HasBetterMember(tx *queue.ReadTx, c *plan.Cluster, member plan.Address) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	t, routes := b.track(c), b.links.Routes()
	t.updateStates(tx, routes, queue.Load{})
	if slices.ContainsFunc(t.Members, func(m Member) bool { return m.Queue == member && m.State == Up }) {
		return false
	}
	b.markUsed(t)
	t.updateStates(tx, routes, queue.Load{Messages: 1})
	return t.Best() == Up
}

// withWaiting runs read with the cluster's unit and the balancer locked, and tells it how many of the cluster's
// messages wait on this node for each member. It does nothing if the unit is out of service, which status reports.
func (b *Balancer) withWaiting(c *plan.Cluster, read func(tx *queue.ReadTx, waiting map[string]int64)) {
	u, err := b.units.Get(c.Unit)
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
		b.mu.Lock()
		defer b.mu.Unlock()
		read(tx, waiting)
	})
}

// Members describes every member of every cluster.
func (b *Balancer) Members(ctx context.Context) []admin.Member {
	members := []admin.Member{}
	for _, c := range b.links.Routes().Network.Clusters {
		b.AwaitDepths(ctx, c)
		b.withWaiting(c, func(tx *queue.ReadTx, waiting map[string]int64) {
			t := b.track(c)
			t.updateStates(tx, b.links.Routes(), queue.Load{Messages: 1})
			for _, m := range t.Members {
				members = append(members, admin.Member{
					Cluster: c.Name, Policy: string(c.Policy), Queue: m.Queue.String(), Weight: m.Weight,
					State: m.State.String(), Chosen: m.Chosen, Waiting: waiting[m.Queue.String()],
				})
			}
		})
	}
	return members
}
