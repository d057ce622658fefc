package operate

import (
	"context"
	"fmt"
	"slices"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/events"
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
	self     string
	units    *units.Set
	channels *channel.Manager
	unsent   psbroker.Unsent
	events   *events.Recorder
}

// list returns the bodies that are moving, and then those that wait in the send queues and the topics' logs.
func (o *transferOps) list(context.Context, admin.None) ([]admin.Transfer, error) {
	moving := o.channels.Transfers()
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
	for i, t := range list {
		list[i].IDBase64, list[i].NameBase64 = message.Exact(t.ID), message.Exact(t.Name)
	}
	return list, err
}

func (o *transferOps) cancel(ctx context.Context, m admin.MessageID) (count admin.Count, err error) {
	if m.ID != "" {
		var queued admin.Count
		count.Messages, err = o.unsent.Cancel(ctx, m.ID)
		if err == nil {
			queued, err = discard(ctx, nonEmpty(o.units, isSend), message.Selector{ID: m.ID})
		}
		count.Messages += queued.Messages
	}
	if count.Messages > 0 {
		o.events.Record(event.Event{Kind: event.Purged, Text: fmt.Sprintf("an operator cancelled the transfer of %q", m.ID)})
	}
	if count.Messages > 0 || err != nil {
		return count, err
	}
	for _, t := range o.channels.Transfers() {
		if t.ID == m.ID && t.Direction == "in" {
			return count, fault.New(fault.Invalid, "%s is sending that message and would only offer it again; cancel it at %[1]s", t.Peer)
		}
	}
	return count, fault.New(fault.NotFound, "no message with the id %q is waiting to leave %s", m.ID, o.self).
		WithRemedy("`postroad transfer ls` lists them")
}
