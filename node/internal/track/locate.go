package track

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/psbroker"
)

// The trail has no record of a message's passing, so the nodes on its way are asked whether they hold it.
var askHolder = call.Method[question, holding]{Name: "audit.holding"}

const (
	askTime   = 3 * time.Second       // for all nodes together
	maxAsking = 4 * admin.MaxParallel // nodes at once
)

type question struct {
	ID   []byte   `json:"id"`
	Next []string `json:"next"` // the neighbours to which it may be on its way
}

type holding struct {
	Holds   bool      `json:"holds"`
	Blocked []blocked `json:"blocked,omitempty"`
}

// blocked is a send queue that does not move.
type blocked struct {
	Queue string `json:"queue"`
	Via   string `json:"via"`
	Why   string `json:"why"`
}

// Answer has the node tell the managing one, and itself, whether it holds a message. ops are the node's operations.
func Answer(calls *call.Exchange, view func() *router.View, ops admin.Caller) {
	askHolder.Handle(calls, func(ctx context.Context, from call.Caller, q question) (h holding, err error) {
		if v := view(); from.Node == "" || from.Node != v.ManagedFrom && from.Node != v.Self.Name {
			return h, fault.New(fault.Denied, "%s tells only its managing node what it holds", v.Self.Name)
		}
		found, err := admin.Find.Call(ctx, ops, admin.Search{Selection: admin.Selection{Selector: message.Selector{ID: string(q.ID)}}})
		h.Holds = slices.ContainsFunc(found, func(m admin.Found) bool { return m.Dead == nil })
		if err != nil || !h.Holds {
			return h, err
		}
		queues, err := admin.ListQueues.Call(ctx, ops, admin.None{})
		for _, row := range queues {
			if row.Blocked != "" && slices.Contains(q.Next, row.Via) {
				h.Blocked = append(h.Blocked, blocked{row.Name, row.Via, row.Blocked})
			}
		}
		return h, err
	})
}

// A stop is a node on the way of a pending message.
type stop struct {
	next     []string
	answered bool
	holding
}

// locate says where each pending row waits, and why.
func locate(ctx context.Context, view *router.View, calls *call.Exchange, rows []*row) {
	paths, ways, stops := newPaths(view.Network), map[*row][]string{}, map[string]*stop{}
	manages := view.ManagedFrom == view.Self.Name
	for _, r := range rows {
		if r.State != admin.TrackPending {
			continue
		}
		way := slices.Compact(slices.Concat(r.brokers, []string{r.from}, paths.route(r.from, r.Node)))
		for i, node := range way {
			if stops[node] == nil {
				stops[node] = &stop{}
			}
			if i+1 < len(way) && !slices.Contains(stops[node].next, way[i+1]) {
				stops[node].next = append(stops[node].next, way[i+1])
			}
		}
		ways[r] = way
	}
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	var asking sync.WaitGroup
	slots := make(chan struct{}, maxAsking)
	for node, s := range stops {
		if manages || node == view.Self.Name {
			slots <- struct{}{}
			asking.Go(func() {
				h, err := askHolder.Call(ctx, calls.To(node), question{[]byte(rows[0].ID), s.next})
				s.holding, s.answered = h, err == nil
				<-slots
			})
		}
	}
	asking.Wait()
	for r, way := range ways {
		r.WaitsAt, r.Reason = explain(r, way, stops, manages)
	}
}

// explain goes by the last node on the way that holds the message, since logs and custody keep it at earlier ones.
func explain(r *row, way []string, stops map[string]*stop, manages bool) (waitsAt, reason string) {
	last := -1
	for i, node := range way {
		if stops[node].Holds {
			last, waitsAt = i, node
		}
	}
	rest := way[last+1:]
	if last >= 0 {
		for _, b := range stops[waitsAt].Blocked {
			if len(rest) > 0 && b.Via == rest[0] && (b.Queue == r.key.to.String() || len(r.brokers) > 0 && psbroker.IsAddress(b.Queue)) {
				return waitsAt, b.Why
			}
		}
	}
	silent := slices.IndexFunc(rest, func(node string) bool { return !stops[node].answered })
	switch {
	case len(rest) == 0 && r.Node == "":
		return waitsAt, "no member of the cluster has reported it yet"
	case len(rest) == 0 && len(r.brokers) > 0:
		return waitsAt, "the node has it, and has not reported it in the queue; the queue may be full, or have subscribed too late"
	case len(rest) == 0:
		return waitsAt, "it is there, and its record is on the way"
	case silent >= 0 && !manages:
		return waitsAt, fmt.Sprintf("this node does not get the records of %s; ask the node named in managed_from", rest[silent])
	case silent >= 0:
		return waitsAt, rest[silent] + " does not answer, and has not reported it"
	case last >= 0:
		return waitsAt, "it is on its way to " + rest[0]
	}
	return "", "no node on its usual way holds it, and none has reported its arrival yet"
}
