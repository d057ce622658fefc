package operate

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/custodian"
	"github.com/postroad-mq/postroad/psbroker"
	"github.com/postroad-mq/postroad/queue"
)

// The kinds of `queue ls`, in its order.
const (
	kindLocal   = "local"
	kindRemote  = "remote"
	kindCluster = "cluster"
	kindSend    = "send"
)

var kinds = []string{kindLocal, kindRemote, kindCluster, kindSend}

// A row is a line of `queue ls`, with what only `status` uses.
type row struct {
	admin.Queue
	refusal    *fault.Error // why it last refused a message
	damaged    int64
	orphaned   bool   // the network file no longer has it
	strandedAt string // the destination's node, if that can no longer confirm the copies
	byPeer     bool   // it is blocked only because its channel is not up
}

func (o *health) queues() []admin.Queue { return queuesOf(o.rows(o.listChannels())) }

func queuesOf(rows []*row) []admin.Queue {
	queues := make([]admin.Queue, len(rows))
	for i, r := range rows {
		queues[i] = r.Queue
	}
	return queues
}

// rows lists the queues of the file, and every stored queue that holds messages or is on a current route.
func (o *health) rows(channels []admin.Channel) (rows []*row) {
	type rowKey struct{ kind, name, via string }
	v, byKey := o.router.View(), map[rowKey]*row{}
	get := func(kind, name, via, unit string) *row {
		key := rowKey{kind, name, via}
		if byKey[key] == nil {
			byKey[key] = &row{Queue: admin.Queue{Name: name, Kind: kind, Via: via, Unit: unit}}
			rows = append(rows, byKey[key])
		}
		return byKey[key]
	}
	for _, q := range slices.Concat(v.Self.Queues, v.SystemQueues) {
		if q.IsRemote() {
			get(kindRemote, q.Name, "", q.Unit).To = q.Remote.String()
		} else {
			get(kindLocal, q.Name, "", q.Unit)
		}
	}
	for _, c := range v.Clusters {
		get(kindCluster, c.Name, "", c.Unit)
	}
	o.unsent.EachBacklog(func(q *queue.Queue, b psbroker.Backlog) {
		r := get(kindSend, q.Name().Queue, q.Name().Via, q.Unit().Name())
		r.add(queue.Stats{Messages: b.Messages, Bytes: b.Bytes}, b.OldestAge().Seconds())
	})
	o.units.EachQueue(func(tx *queue.ReadTx, q *queue.Queue) {
		name, stats, unit := q.Name(), tx.Stats(q), tx.Unit().Name()
		var r *row
		switch target := v.Self.Queue(name.Queue); {
		case name.Kind == queue.Local && target != nil && !target.IsRemote() && target.Unit == unit:
			r = get(kindLocal, name.Queue, "", unit)
		case name.Kind == queue.Local && stats.Messages > 0:
			r = get(kindLocal, name.Queue, "", unit)
			r.orphaned = true
		case name.Kind == queue.Send && (stats.Messages+stats.In+stats.Out+stats.Damaged > 0 || stats.Paused):
			r = get(kindSend, name.Queue, name.Via, unit)
			to, err := plan.ParseAddress(name.Queue)
			r.orphaned = err == nil && to.Node != "" && v.Queue(to) == nil || name.Via != o.router.Self && v.Channel(o.router.Self, name.Via) == nil
		case name.Kind == queue.Custody:
			to, _ := plan.ParseAddress(name.Queue) // custody is only ever on for an address
			via, _ := o.links.NextHop(to.Node)
			r = get(kindSend, name.Queue, via, unit)
			r.InCustody, r.Unconfirmed = r.InCustody+stats.Messages, r.Unconfirmed+stats.Messages
			if v.CustodyOf(to).Keep > 0 {
				r.Unconfirmed += tx.Unconfirmed(q) - stats.Messages
			}
			if custodian.Stranded(v, to) {
				r.strandedAt = to.Node
			}
			r.Dead, r.damaged = r.Dead+stats.Dead, r.damaged+stats.Damaged
			return
		default:
			return
		}
		r.add(stats, tx.OldestAge(q).Seconds())
	})
	// A queue counts a message from just before its commit. Whoever sees the count can then also get the message.
	syncUnits(context.Background(), o.units)
	for _, r := range rows {
		r.explain(channels)
	}
	slices.SortFunc(rows, func(a, b *row) int {
		return cmp.Or(slices.Index(kinds, a.Kind)-slices.Index(kinds, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Via, b.Via))
	})
	return rows
}

func (r *row) add(s queue.Stats, oldest float64) {
	r.Messages, r.Bytes, r.OldestAgeSeconds = r.Messages+s.Messages, r.Bytes+s.Bytes, max(r.OldestAgeSeconds, oldest)
	r.In, r.Out, r.Expired, r.Dead = r.In+s.In, r.Out+s.Out, r.Expired+s.Expired, r.Dead+s.Dead
	r.Consumers, r.Leased, r.damaged = r.Consumers+s.Consumers, r.Leased+s.Leased, r.damaged+s.Damaged
	r.refusal = cmp.Or(r.refusal, s.Refusal)
	r.Paused, r.Blocked = r.Paused || s.Paused, cmp.Or(r.Blocked, s.Blocked, s.Full)
}

// explain says why the row's messages are not moving, if they are not.
func (r *row) explain(channels []admin.Channel) {
	i, sends := slices.BinarySearchFunc(channels, r.Via, func(c admin.Channel, peer string) int { return cmp.Compare(c.Peer, peer) })
	switch {
	case r.Messages == 0:
		r.orphaned = false
	case r.Paused:
		r.Blocked = "paused"
	case r.orphaned && r.Blocked == "":
		r.Blocked = "no longer in the network file"
	case sends && (channels[i].State == channel.Down.String() || channels[i].State == channel.Paused.String()):
		r.Blocked, r.byPeer = fmt.Sprintf("the channel to %s is %s", r.Via, channels[i].State), true
	case sends && channels[i].MissedCalls > 0:
		r.Blocked, r.byPeer = r.Via+" has stopped calling", true
	}
}
