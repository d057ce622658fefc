package operate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/events"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/psbroker"
	"github.com/postroad-mq/postroad/queue"
)

const (
	// maxTransferSearch is how many waiting messages are looked through for bodies that are not moving yet.
	maxTransferSearch = 10_000
	// maxTransferBytes keeps the list within one answer. A row counts as transferRowBytes and its texts.
	maxTransferBytes = 3 << 20
	transferRowBytes = 150
)

func isSend(name queue.Name) bool { return name.Kind == queue.Send }

// transferOps lists and cancels the bodies that are on their way.
type transferOps struct {
	router   *router.Router
	units    *units.Set
	channels *channel.Manager
	unsent   psbroker.Unsent
	events   *events.Recorder
	rates    *rateMeter
	queues   func() []admin.Queue
}

// list returns the bodies that are moving, and then those that wait in the send queues and the topics' logs.
func (o *transferOps) list(ctx context.Context, _ admin.None) ([]admin.Transfer, error) {
	moving := o.rates.measure(ctx)
	list, looked, bytes := append([]admin.Transfer{}, moving...), 0, 0
	add := func(name queue.Name, h *message.Header) (more bool) {
		if h.Spooled && !slices.ContainsFunc(moving, func(t admin.Transfer) bool { return t.ID == h.ID && t.Peer == name.Via }) {
			list = append(list, admin.Transfer{
				ID: h.ID, Name: h.Path, Destination: name.Queue, Peer: name.Via, Direction: "out", Size: h.Size,
			})
			bytes += transferRowBytes + len(h.ID) + len(h.Path) + len(name.Queue) + len(name.Via)
		}
		return bytes < maxTransferBytes
	}
	err := browse(nonEmpty(o.units, isSend), message.Selector{}, func(q *queue.Queue, m *queue.Stored) bool {
		looked++
		return add(q.Name(), &m.Header) && looked < maxTransferSearch
	})
	o.unsent.EachSpooled(add)
	o.explain(list)
	for i, t := range list {
		list[i].IDBase64, list[i].NameBase64 = message.Exact(t.ID), message.Exact(t.Name)
	}
	return list, err
}

// explain says why each transfer that is not moving waits, and how far it had come in an earlier session.
func (o *transferOps) explain(list []admin.Transfer) {
	if len(list) == 0 {
		return
	}
	type sendQueue struct{ destination, peer string }
	blocked, busy := map[sendQueue]string{}, map[string]bool{}
	for _, q := range o.queues() {
		if q.Paused {
			q.Blocked = q.Name + " is paused"
		}
		blocked[sendQueue{q.Name, q.Via}] = q.Blocked
	}
	for _, t := range list {
		busy[t.Peer] = busy[t.Peer] || t.Direction == "out" && t.BytesPerSecond > 0
	}
	for i := range list {
		t := &list[i]
		if t.BytesPerSecond > 0 {
			continue
		}
		t.Waits = cmp.Or(blocked[sendQueue{t.Destination, t.Peer}], o.channelHold(t.Peer))
		if t.Direction == "in" {
			t.Waits = cmp.Or(t.Waits, t.Peer+" is sending none of it at present")
			continue
		}
		if busy[t.Peer] {
			t.Waits = cmp.Or(t.Waits, "it is queued behind other transfers to "+t.Peer)
		}
		t.Waits = cmp.Or(t.Waits, t.Peer+" is taking none of it at present")
		for _, earlier := range o.channels.Interrupted(t.Peer) {
			if t.Done == 0 && earlier.ID == t.ID && earlier.Destination == t.Destination {
				t.Done = earlier.Done
			}
		}
	}
}

// channelHold says why the channel to a peer carries no bodies now, if it does not.
func (o *transferOps) channelHold(peer string) string {
	settings := o.router.View().Channel(o.router.Self, peer)
	if settings == nil {
		return ""
	}
	switch limit, next := settings.BandwidthAt(time.Now()); {
	case limit == 0 && !next.IsZero():
		return fmt.Sprintf("the bandwidth to %s is capped at 0 until %s", peer, next.In(settings.Location).Format("15:04 MST"))
	case limit == 0:
		return fmt.Sprintf("the bandwidth to %s is capped at 0", peer)
	case o.channels.State(peer) == channel.Idle:
		return fmt.Sprintf("the on-demand channel to %s is at rest", peer)
	}
	return ""
}

func (o *transferOps) cancel(ctx context.Context, m admin.MessageID) (count admin.Count, err error) {
	if m.ID != "" {
		var queued admin.Count
		count.Messages, err = o.unsent.Cancel(ctx, m.ID)
		if err == nil {
			queued, err = discard(ctx, nonEmpty(o.units, isSend), admin.Selection{Selector: message.Selector{ID: m.ID}})
		}
		count.Messages += queued.Messages
	}
	if count.Messages > 0 {
		who := admin.WhoFrom(ctx)
		o.events.Record(event.Event{Kind: event.Purged, User: who.User, Text: fmt.Sprintf("%s cancelled the transfer of %q", who.Name(), m.ID)})
	}
	if count.Messages > 0 || err != nil {
		return count, err
	}
	for _, t := range o.channels.Transfers() {
		if t.ID == m.ID && t.Direction == "in" {
			return count, fault.New(fault.Invalid, "%s is sending that message and would only offer it again; cancel it at %[1]s", t.Peer)
		}
	}
	return count, fault.New(fault.NotFound, "no message with the id %q is waiting to leave %s", m.ID, o.router.Self).
		WithRemedy("`postroad transfer ls` lists them")
}
