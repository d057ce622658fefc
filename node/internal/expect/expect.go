// Package expect holds the senders under a queue's `expect` to their deadlines. It stores nothing: what has come is
// what the audit trail has as arrived, at the time of the queue's node.
package expect

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/trail"
)

// archiveLag is how long an alarm waits after a deadline, for the record of a file that came just in time.
const archiveLag = time.Second

var states = []string{admin.ExpectReceived, admin.ExpectWaiting, admin.ExpectLate}

// A Watch knows what has come for the node's own queues and, at the managing node, for all. It is safe for concurrent use.
type Watch struct {
	self    string
	network func() *plan.Network
	archive *trail.Archive

	mu     sync.Mutex // guards the fields below
	loaded *plan.Network
	rules  map[string][]*rule // by queue@node

	arrived, redriven trail.Cursor
}

// A rule is an expectation with the recent arrivals from each of its senders.
type rule struct {
	*plan.Expectation
	queue    plan.Address
	arrivals map[string][]arrival
	redriven map[put]time.Time // when each was first redriven
}

// A put tells a sender's files apart.
type put struct {
	sender string
	at     int64 // in Unix milliseconds
}

// NewWatch returns the watch of the node self.
func NewWatch(self string, network func() *plan.Network, archive *trail.Archive) *Watch {
	return &Watch{self: self, network: network, archive: archive}
}

func (w *Watch) load(network *plan.Network) {
	w.loaded, w.rules, w.arrived, w.redriven = network, map[string][]*rule{}, trail.Cursor{}, trail.Cursor{}
	for _, node := range network.Nodes {
		if node.Name != w.self && network.ManagedFrom != w.self {
			continue
		}
		for _, q := range node.Queues {
			for i := 0; i < len(q.Expect) && !q.IsRemote(); i++ {
				r := &rule{Expectation: &q.Expect[i], queue: plan.Address{Queue: q.Name, Node: node.Name}}
				r.arrivals, r.redriven = map[string][]arrival{}, map[put]time.Time{}
				for _, sender := range network.Nodes {
					if network.MatchNode(r.From, sender.Name) {
						r.arrivals[sender.Name] = nil
					}
				}
				w.rules[r.queue.String()] = append(w.rules[r.queue.String()], r)
			}
		}
	}
}

// rows returns every expected sender as of now, by queue and node.
func (w *Watch) rows(ctx context.Context, now time.Time) (rows []admin.Expected, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if network := w.network(); network != w.loaded {
		w.load(network)
	}
	if len(w.rules) == 0 {
		return nil, nil
	}
	began, err := w.archive.Began(ctx)
	if err != nil {
		return nil, err
	}
	schedules, since := map[*rule]schedule{}, now
	for _, rules := range w.rules {
		for _, r := range rules {
			schedules[r] = newSchedule(r.Expectation, now, cmp.Or(began, now))
			if opens := schedules[r].opens[0]; opens.Before(since) {
				since = opens
			}
		}
	}
	err = w.catchUp(ctx, since)
	for r, s := range schedules {
		rows = r.appendRows(rows, &s, w.self)
	}
	slices.SortFunc(rows, func(a, b admin.Expected) int {
		return cmp.Or(cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Name, b.Name), a.Due.Compare(b.Due))
	})
	return rows, err
}

// catchUp reads the arrivals first. A redrive is recorded before its arrival, so none of those then lacks its redrive.
func (w *Watch) catchUp(ctx context.Context, since time.Time) error {
	err := w.archive.Follow(ctx, trail.Query{Event: audit.Arrived, Since: since}, &w.arrived, func(e *trail.Entry) {
		for _, r := range w.rules[e.Queue] {
			r.note(e)
		}
	})
	if err != nil {
		return err
	}
	return w.archive.Follow(ctx, trail.Query{Event: audit.Redriven, Since: since}, &w.redriven, func(e *trail.Entry) {
		for _, r := range w.rules[e.Queue] {
			key := put{e.Origin, e.PutAt}
			r.redriven[key] = cmp.Or(r.redriven[key], e.Time)
		}
	})
}

// note keeps at most two arrivals of each minute, which is all that judge can tell apart.
func (r *rule) note(e *trail.Entry) {
	known, expected := r.arrivals[e.Origin]
	if !expected || e.Node != r.queue.Node || r.Name != "*" && !trail.MatchName(r.Name, e.Name) {
		return
	}
	i, _ := slices.BinarySearchFunc(known, e.Time.Add(time.Millisecond), func(a arrival, t time.Time) int { return a.at.Compare(t) })
	if i < 2 || known[i-2].at.Before(e.Time.Truncate(time.Minute)) {
		r.arrivals[e.Origin] = slices.Insert(known, i, arrival{at: e.Time, put: time.UnixMilli(e.PutAt)})
	}
}

func (r *rule) appendRows(rows []admin.Expected, s *schedule, self string) []admin.Expected {
	maps.DeleteFunc(r.redriven, func(_ put, at time.Time) bool { return at.Before(s.opens[0]) })
	for sender, recent := range r.arrivals {
		for len(recent) > 0 && recent[0].at.Before(s.opens[0]) {
			recent = recent[1:]
		}
		for i, a := range recent {
			at, ok := r.redriven[put{sender, a.put.UnixMilli()}]
			recent[i].redriven = a.redriven || ok && !a.at.Before(at)
		}
		r.arrivals[sender] = recent
		row := admin.Expected{Queue: strings.TrimSuffix(r.queue.String(), "@"+self), Node: sender, Name: r.Name}
		row.Due, row.State, row.Received = s.judge(recent)
		row.Received = row.Received.UTC()
		rows = append(rows, row)
	}
	return rows
}

// List is admin.ListExpected.
func (w *Watch) List(ctx context.Context, search admin.ExpectSearch) (page admin.ExpectPage, err error) {
	rows, err := w.rows(ctx, time.Now())
	if err != nil {
		return page, err
	}
	if name := strings.TrimSuffix(search.Queue, "@"+w.self); name != "" {
		rows = slices.DeleteFunc(rows, func(r admin.Expected) bool { return r.Queue != name })
		if len(rows) == 0 {
			return page, fault.New(fault.NotFound, "%s knows of no sender that %s expects", w.self, search.Queue).
				WithRemedy("name a queue that has `expect`, as queue@node if it is at another node")
		}
	}
	page.Senders, page.RowCounts, err = admin.PageOf(rows, search.RowSearch, states,
		func(r admin.Expected) (node, state string) { return r.Node, r.State })
	return page, err
}

// Late is admin.CountLate.
func (w *Watch) Late(ctx context.Context, _ admin.None) ([]admin.LateCount, error) {
	rows, err := w.ownRows(ctx)
	counts := []admin.LateCount{}
	for _, r := range rows {
		if len(counts) == 0 || counts[len(counts)-1].Queue != r.Queue {
			counts = append(counts, admin.LateCount{Queue: r.Queue})
		}
		if r.State == admin.ExpectLate {
			counts[len(counts)-1].Late++
		}
	}
	return counts, err
}

// ownRows is what alarms go by. It leaves out the queues of other nodes, which raise their own.
func (w *Watch) ownRows(ctx context.Context) ([]admin.Expected, error) {
	rows, err := w.rows(ctx, time.Now().Add(-archiveLag))
	return slices.DeleteFunc(rows, func(r admin.Expected) bool { return strings.Contains(r.Queue, "@") }), err
}
