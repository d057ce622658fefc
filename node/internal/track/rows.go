package track

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/trail"
	"github.com/postroad-mq/postroad/psbroker"
)

// A row is a destination, with what is needed to work out its state.
type row struct {
	admin.Destination
	key     rowKey
	witness witness
	from    string   // the node from which the message last set out for it
	brokers []string // for a subscription, the nodes from the publisher to the subscriber
	moved   bool     // the message has another destination now
}

type rowKey struct {
	putAt int64
	to    plan.Address
}

// A witness says how much a record's word counts. Records of different nodes come in any order, so a later one
// overrules an earlier one only if it counts as much.
type witness int

const (
	atPut witness = iota
	onTheWay
	atDestination
)

// A table is the rows of one id, as its records are applied.
type table struct {
	view  *router.View
	paths *paths
	rows  map[rowKey]*row
}

// rowsOf returns the destinations of a message, by node and queue.
func rowsOf(view *router.View, entries []trail.Entry) []*row {
	t := table{view: view, paths: newPaths(view.Network), rows: map[rowKey]*row{}}
	expanded := map[int64]bool{}
	// The put comes first, since a subscription to another node's queue changes the origin.
	for _, e := range append([]trail.Entry{beginning(entries)}, entries...) {
		if e.Topic != "" && !expanded[e.PutAt] && (e.Event != audit.Put || e.Queue == "") {
			expanded[e.PutAt] = true
			t.addSubscriptions(&e)
		}
	}
	for i := range entries {
		t.apply(&entries[i])
	}
	rows := slices.DeleteFunc(slices.Collect(maps.Values(t.rows)), func(r *row) bool { return r.moved || t.wentToMember(r) })
	slices.SortFunc(rows, func(a, b *row) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.key.putAt, b.key.putAt))
	})
	return rows
}

// addSubscriptions gives a publication a row for each entry of `subscriptions` that wants it.
func (t *table) addSubscriptions(e *trail.Entry) {
	for _, node := range t.view.Nodes {
		for _, s := range node.Subscriptions {
			if !names.MatchTopic(s.Topic, e.Topic) {
				continue
			}
			to, err := t.view.Resolve(node.Name, s.To)
			if err == nil && (e.Kind != message.Bytes || t.view.AuditsBytes(to.Address.String())) {
				r := t.row(e, to.Address)
				r.from, r.brokers = node.Name, t.paths.brokers(e.Origin, node.Name)
			}
		}
	}
}

func (t *table) row(e *trail.Entry, to plan.Address) *row {
	key := rowKey{e.PutAt, to}
	if t.rows[key] == nil {
		t.rows[key] = &row{key: key, from: e.Origin, Destination: admin.Destination{
			ID: e.ID, Node: to.Node, Queue: to.Queue, State: admin.TrackPending, Time: e.Time.UTC(),
		}}
	}
	return t.rows[key]
}

func (t *table) apply(e *trail.Entry) {
	if e.Event == audit.Moved {
		if to, ok := queueOf(e.Detail, e.Node); ok {
			t.row(e, to).learn(e, true)
		}
	}
	if to, ok := queueOf(e.Queue, e.Node); ok {
		t.row(e, to).learn(e, false)
		return
	}
	if e.Event == audit.Put || e.Queue != "" && !psbroker.IsAddress(e.Queue) {
		return
	}
	// It happened in a topic's log, or on the way to the next broker, and so to all who are behind that.
	_, broker, _ := strings.Cut(e.Queue, "@")
	for _, r := range t.rows {
		if r.key.putAt == e.PutAt && slices.Contains(r.brokers, cmp.Or(broker, e.Node)) && r.witness < atDestination {
			r.learn(e, false)
			r.witness = onTheWay
		}
	}
}

// queueOf reads the address in a record that node has made. It is false for a broker's log and for dead letters.
func queueOf(address, node string) (to plan.Address, ok bool) {
	if strings.HasPrefix(address, admin.GroupAddress) {
		return plan.Address{Queue: address, Node: node}, true
	}
	to.Queue, to.Node, _ = strings.Cut(address, "@")
	dead := to.Queue == plan.SysDead || strings.HasPrefix(to.Queue, plan.SysDead+".")
	return to, address != "" && !psbroker.IsAddress(address) && !dead
}

// learn applies a record about the row's queue. left is for a move away from it.
func (r *row) learn(e *trail.Entry, left bool) {
	w := onTheWay
	if e.Event == audit.Put {
		w = atPut
	} else if e.Node == r.Node {
		w = atDestination
	}
	if w < r.witness || r.State == admin.TrackExpired && e.Event == audit.Dead { // the dead letter of an expiry
		return
	}
	r.witness, r.moved, r.Time, r.Reason = w, left, e.Time.UTC(), ""
	switch e.Event {
	case audit.Put, audit.Moved, audit.Redriven:
		r.State, r.from = admin.TrackPending, e.Node
	case audit.Dead:
		r.State, r.Reason = admin.TrackDead, "at "+e.Node+": "+e.Detail
	case audit.Purged:
		r.State, r.Reason = admin.TrackDead, admin.Who{User: e.User}.Name()+" purged it at "+e.Node
	case audit.Arrived, audit.Landed, audit.Consumed, audit.Expired, audit.Superseded:
		r.State = string(e.Event)
	}
}

// wentToMember reports whether r is for a cluster, and one of its members has a row instead.
func (t *table) wentToMember(r *row) bool {
	c := t.view.Cluster(r.Queue)
	return r.Node == "" && c != nil && slices.ContainsFunc(c.Members, func(m plan.Member) bool { return t.rows[rowKey{r.key.putAt, m.Queue}] != nil })
}
