package group

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/selector"
	"github.com/postroad-mq/postroad/psbroker/internal/history"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/queue"
)

// A group is one consumer group. Its methods that store or fetch need Groups.mu.
type group struct {
	parts     *Parts
	name      string
	patterns  []string
	where     *selector.Expression
	owner     string
	temporary bool
	queue     *queue.Queue
	target    target
	reader    *topiclog.Reader
	join      topiclog.Join
	retries   atomic.Pointer[int]

	stopHistory func() // guarded by Groups.mu

	mu    sync.Mutex // guards state; no other lock is taken while it is held
	state state
}

type state struct {
	since    time.Time // when the group was made or rewound
	members  int
	fetching bool   // its history is still coming, and live traffic waits
	begun    bool   // every source has given its first page
	resting  bool   // the fetch is waiting for room or for a broker
	waitsFor string // that broker
}

// A definition is a queue.GroupDefinition with its history decoded.
type definition struct {
	Patterns  []string
	Where     *selector.Expression
	Owner     string
	Temporary bool
	Retries   *int
	Since     time.Time
	History   *history.Progress
}

func readDefinition(tx *queue.ReadTx, name string) definition {
	stored, _ := queue.GroupTable.Get(tx.Notes(false), name)
	d := definition{Patterns: stored.Patterns, Retries: stored.Retries, Since: stored.Since, Owner: stored.Owner, Temporary: stored.Temporary}
	d.Where, _ = selector.Parse(stored.Where) // It parsed when it was stored. Failing that, the group gets all.
	if json.Unmarshal(stored.History, &d.History) != nil {
		d.History = nil // it has none
	}
	return d
}

func newGroup(parts *Parts, q *queue.Queue, d definition) *group {
	name := q.Name().Queue
	to := target{queue: q, where: d.Where, bridge: queue.Name{Kind: queue.Send, Queue: Address + name, Via: parts.Trees.Load().Self}}
	g := &group{
		parts: parts, name: name, patterns: d.Patterns, queue: q, target: to, stopHistory: func() {},
		where: d.Where, owner: d.Owner, temporary: d.Temporary,
		state: state{since: d.Since, fetching: d.History != nil && !d.History.Done},
		reader: topiclog.NewDurableReader(topiclog.Durable{
			Name: "group/" + name, Title: "consumer group " + name, Target: to,
			Remedy: "run its members or remove it with `postroad consumer rm " + name + "`",
		}),
	}
	g.reader.Hold(true)
	if d.Retries != nil {
		g.retries.Store(new(*d.Retries))
	}
	if d.History != nil && d.History.Done {
		g.reader.SetMarks(&g.join, d.History.Marks)
	}
	return g
}

// stampStart gives a group that was stored without a start time the present one.
func (g *group) stampStart(d definition) {
	if d.Since.IsZero() {
		g.set(func(s *state) { s.since = time.Now() })
		g.queue.Unit().UpdateIfOpen(func(tx *queue.Tx) { g.store(tx, d.History) })
	}
}

func (g *group) status() state {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.state
}

// set changes the group's state, and lets publications be copied to its queue if they now can.
func (g *group) set(change func(*state)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change(&g.state)
	g.reader.Hold(g.state.members == 0 || g.state.fetching)
}

func (g *group) store(tx *queue.Tx, progress *history.Progress) {
	stored := queue.GroupDefinition{
		Patterns: g.patterns, Retries: g.retries.Load(), Since: g.status().since,
		Where: g.where.String(), Owner: g.owner, Temporary: g.temporary,
	}
	if progress != nil {
		stored.History, _ = json.Marshal(progress) // plain fields
	}
	queue.GroupTable.Set(tx.Notes(false), g.name, stored)
}

func defaultPolicy(t *tree.Tree, name string) queue.Policy {
	d := t.Network.QueueDefaults
	return queue.Policy{
		Retries: d.Retries, RetryDelay: d.RetryDelay, MaxRetryDelay: d.MaxRetryDelay, AckTimeout: d.AckTimeout,
		DeadLetterExpired: d.DeadLetterExpired, Address: Address + name,
	}
}

func (g *group) policy() queue.Policy {
	t := g.parts.Trees.Load()
	policy := defaultPolicy(t, g.name)
	if retries := g.retries.Load(); retries != nil {
		policy.Retries = *retries
	}
	policy.Ordered = slices.ContainsFunc(t.Entries(g.patterns), func(entry *plan.Topic) bool { return entry.Ordered })
	policy.Sticky = policy.Ordered
	return policy
}

func (g *group) setRetries(retries int) error {
	if old := g.retries.Swap(&retries); old != nil && *old == retries {
		return nil
	}
	return g.queue.Unit().UpdateWait(g.parts.Workers.Context(), func(tx *queue.Tx) error {
		g.store(tx, readDefinition(tx.ReadTx, g.name).History)
		tx.SetPolicy(g.queue, g.policy())
		return nil
	})
}

// restart has the group begin at start, and returns once that is stored.
func (g *group) restart(ctx context.Context, start message.Start) error {
	g.stopHistory()
	g.set(func(s *state) { s.since, s.fetching, s.resting = time.Now(), true, false })
	defer g.resume()
	store := func(progress *history.Progress) error {
		return g.queue.Unit().UpdateWait(ctx, func(tx *queue.Tx) error {
			g.store(tx, progress)
			tx.SetPolicy(g.queue, g.policy())
			return nil
		})
	}
	if start.From == message.FromNew {
		if err := g.empty(ctx); err != nil {
			return err
		}
		return store(nil)
	}
	// The order makes a crash harmless: a stored history that has not begun empties the group again.
	if err := store(new(history.NewProgress(start))); err != nil {
		return err
	}
	return g.empty(ctx)
}

// erase deletes all that is stored of a group with no members.
func (g *group) erase(ctx context.Context) error {
	g.stopHistory()
	err := g.empty(ctx)
	if err == nil {
		err = g.queue.Unit().UpdateWait(ctx, func(tx *queue.Tx) error {
			queue.GroupTable.Delete(tx.Notes(false), g.name)
			return nil
		})
	}
	if err != nil {
		g.resume()
	}
	return err
}

// empty puts the group at the end of every log, with nothing in its queues. Its reader must be held.
func (g *group) empty(ctx context.Context) error {
	g.reader.SkipToEnd()
	g.reader.SetMarks(&g.join, nil)
	for _, q := range g.queues() {
		if err := q.Unit().Sync(ctx); err != nil {
			return err
		}
		var cursor queue.Cursor
		for finished := false; !finished; {
			err := q.Unit().UpdateWait(ctx, func(tx *queue.Tx) error {
				finished = tx.Browse(q, &cursor, message.Selector{}, func(m *queue.Stored) bool {
					if tx.Full() {
						return false
					}
					tx.AuditMessage(audit.Purged, &m.Header, m.Address(), admin.WhoFrom(ctx).User, "")
					tx.Remove(m)
					return true
				})
				return nil
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// queues returns the group's bridges from other units, and then its own queue.
func (g *group) queues() (queues []*queue.Queue) {
	for _, unit := range g.reader.Units() {
		if unit == g.queue.Unit() {
			continue
		}
		if q, err := unit.Queue(g.target.bridge); err == nil && !slices.Contains(queues, q) {
			queues = append(queues, q)
		}
	}
	return append(queues, g.queue)
}
