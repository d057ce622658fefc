package psbroker

import (
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/route"
	"github.com/postroad-mq/postroad/queue"
)

// linger is how long a former neighbour is still served after surveys have begun to find every broker in reach and
// none behind. That lets the publications pass that set out by the old tree.
const linger = 10 * time.Second

// overdue is the age at which a waiting publication makes its broker count as behind.
const overdue = linger / 2

// A tree is one version of the network file, as this broker sees it.
type tree struct {
	network    *plan.Network
	neighbours []string
	toward     map[string]string // for every other broker, the neighbour that leads to it
	all        *route.Tree
}

func newTree(network *plan.Network, self string) *tree {
	all := route.BrokerTree(network)
	return &tree{network, all.Neighbours(self), all.Toward(self), all}
}

func (t *tree) adjacent(node string) bool { return t.toward[node] == node && node != "" }

// share names the send queue for what a broker wants of a log. That broker is the next hop too, unless a reload has
// moved it.
func (t *tree) share(match, broker string) queue.Name {
	return queue.Name{Kind: queue.Send, Queue: addressMark + match + "@" + broker, Via: t.toward[broker]}
}

// setTree switches to another tree. A broker that is no longer a neighbour stays a reader with the patterns that it
// had, and its share takes the new way to it, until the new tree knows what it wants. So the change loses nothing,
// and what comes both ways is recognised. Broker.mu must be held.
func (b *Broker) setTree(t *tree) {
	b.noteMoves(t)
	b.tree.Store(t)
	for _, name := range t.neighbours {
		b.neighbour(name)
	}
	// Every node has the file, so the feeds behind a neighbour are served even if it has never connected.
	fixed := map[string][]string{}
	for _, node := range t.network.Nodes {
		for _, s := range node.Subscriptions {
			fixed[t.toward[node.Name]] = append(fixed[t.toward[node.Name]], s.Topic)
		}
	}
	for n := range each[*neighbour](&b.neighbours) {
		switch {
		case t.toward[n.name] == "":
			b.dropNeighbour(n)
		case t.adjacent(n.name):
			n.reachedAt = time.Time{}
			n.setFixed(fixed[n.name])
			b.Changed(n.name)
		}
	}
}

// noteMoves records the time if two brokers that were neighbours are both still there and no longer are. In an
// empty store, it marks the neighbours as strangers.
func (b *Broker) noteMoves(t *tree) {
	var links [][2]string
	for _, node := range t.network.Nodes {
		for _, peer := range t.all.Neighbours(node.Name) {
			if node.Name < peer {
				links = append(links, [2]string{node.Name, peer})
			}
		}
	}
	b.home(func(stored queue.NoteWriter) {
		before, found := queue.TreeTable.Get(stored, "")
		if !found {
			markStrangers(stored, t.neighbours)
		}
		movedAt := before.MovedAt
		for _, link := range before.Links {
			one, other := link[0], link[1]
			_, joined := slices.BinarySearch(t.all.Neighbours(one), other)
			if !joined && t.network.Node(one) != nil && t.network.Node(other) != nil {
				movedAt = time.Now().Unix()
			}
		}
		b.movedAt.Store(movedAt)
		queue.TreeTable.Set(stored, "", queue.Tree{MovedAt: movedAt, Links: links})
	})
}

// updateHome changes the notes that belong to no log. It does nothing if the default unit is out of service: that
// has been reported, and neighbours state their interest again whenever they connect.
func (b *Broker) updateHome(change func(queue.NoteWriter)) (ok bool) {
	home, err := b.host.Unit(plan.DefaultUnit)
	return err == nil && home.UpdateIfOpen(func(tx *queue.Tx) { change(tx.Notes(false)) })
}

// tendTree finishes the changes of the tree.
func (b *Broker) tendTree() {
	var tended *tree
	var surveyedAt time.Time
	for pause(b.ctx, 250*time.Millisecond) {
		if t := b.tree.Load(); t != tended && b.rerouteShares(t) {
			tended = t
		}
		// A broker may stay out of reach for long, and a survey dials idle channels, so they grow rare.
		rest := min(max(b.sinceMove()/10, time.Second), time.Hour)
		if former := b.formerNeighbours(); len(former) > 0 && time.Since(surveyedAt) >= rest {
			if reached, err := b.survey(b.ctx, ""); err == nil {
				b.dismiss(former, reached)
			}
			surveyedAt = time.Now()
		}
	}
}

func (b *Broker) formerNeighbours() (former []*neighbour) {
	for n := range each[*neighbour](&b.neighbours) {
		if n.former() {
			former = append(former, n)
		}
	}
	return former
}

// dismiss drops the former neighbours that a survey shows the new tree to serve, once they have had their share.
func (b *Broker) dismiss(former []*neighbour, reached []reach) {
	// A broker that is cut off or behind may hold publications that only the old tree leads to their readers.
	settled := !b.moving() || !slices.ContainsFunc(reached, func(r reach) bool { return r.Behind || len(r.Cut) > 0 })
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, n := range former {
		switch {
		case !n.former() || lookup[neighbour](&b.neighbours, n.name) != n:
		case !settled || !slices.ContainsFunc(reached, func(r reach) bool { return r.Node == n.name }):
			n.reachedAt = time.Time{}
		case n.reachedAt.IsZero():
			n.reachedAt = time.Now()
		case time.Since(n.reachedAt) > linger && !n.reader.behind():
			b.dropNeighbour(n)
		}
	}
}

func (b *Broker) sinceMove() time.Duration { return time.Since(time.Unix(b.movedAt.Load(), 0)) }

// moving reports whether publications may still come by an earlier tree.
func (b *Broker) moving() bool { return b.sinceMove() < b.network().UnknownDestinationWait }

// behind reports whether a publication has been on its way for long, and waits here for another broker.
func (b *Broker) behind() (behind bool) {
	for _, unit := range b.host.Units() {
		unit.ViewIfOpen(func(tx *queue.ReadTx) { // a unit that is out of service sends nothing
			behind = behind || slices.ContainsFunc(tx.Queues(), func(q *queue.Queue) bool {
				_, _, share := parseShare(q.Name().Queue)
				return share && tx.Held(q).Messages > 0 && tx.OldestAge(q) > overdue
			})
		})
	}
	return behind
}

// rerouteShares moves the shares that wait for the wrong next hop, and reports whether it finished. It need not ask
// whether that hop has some already, since brokers recognise a repeat.
func (b *Broker) rerouteShares(t *tree) (finished bool) {
	finished = true
	for _, unit := range b.host.Units() {
		for _, q := range queuesOf(unit) {
			match, broker, ok := parseShare(q.Name().Queue)
			better := t.share(match, broker)
			if !ok || q.Name() == better || better.Via == "" { // what waits for a removed node is left to the operator
				continue
			}
			_, err := q.Sweep(b.ctx, message.Selector{}, func(tx *queue.Tx, m *queue.Stored) (bool, error) {
				tx.Append(tx.Queue(better), &m.Entry, &m.Header)
				return true, nil
			})
			finished = finished && err == nil
		}
	}
	return finished
}
