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
	"github.com/postroad-mq/postroad/queue"
)

// maxTransferSearch is how many waiting messages are looked through for bodies that are not moving yet.
const maxTransferSearch = 10_000

func isSend(name queue.Name) bool { return name.Kind == queue.Send }

// transferOps lists and cancels the bodies that are on their way.
type transferOps struct {
	self     string
	units    *units.Set
	channels *channel.Manager
	events   *events.Recorder
}

// list returns the bodies that are moving, and then those that wait in the send queues.
func (o *transferOps) list() []admin.Transfer {
	moving := o.channels.Transfers()
	list, looked := append([]admin.Transfer{}, moving...), 0
	browse(nonEmpty(o.units, isSend), message.Selector{}, func(q *queue.Queue, m *queue.Stored) bool {
		h, name := &m.Header, q.Name()
		if h.Spooled && !slices.ContainsFunc(moving, func(t admin.Transfer) bool { return t.ID == h.ID && t.Peer == name.Via }) {
			list = append(list, admin.Transfer{
				ID: h.ID, Name: h.Path, Destination: name.Queue, Peer: name.Via, Direction: "out", Size: h.Size,
			})
		}
		looked++
		return looked < maxTransferSearch && len(list) < maxFound
	})
	for i, t := range list {
		list[i].IDBase64, list[i].NameBase64 = message.Exact(t.ID), message.Exact(t.Name)
	}
	return list
}

func (o *transferOps) cancel(ctx context.Context, m admin.MessageID) (count admin.Count, err error) {
	if m.ID != "" {
		count, err = discard(ctx, nonEmpty(o.units, isSend), message.Selector{ID: m.ID})
	}
	if count.Messages > 0 {
		o.events.Record(event.Event{Kind: event.Purged, Text: fmt.Sprintf("an operator cancelled the transfer of %q", m.ID)})
	}
	if count.Messages > 0 || err != nil {
		return count, err
	}
	for _, t := range o.channels.Transfers() {
		if t.ID == m.ID {
			return count, fault.New(fault.Invalid, "%s is sending that message and would only offer it again; cancel it at %[1]s", t.Peer)
		}
	}
	return count, fault.New(fault.NotFound, "no message with the id %q is waiting to leave %s", m.ID, o.self).
		WithRemedy("`postroad transfer ls` lists them")
}
