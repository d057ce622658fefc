package feed

import (
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/psbroker/internal/history"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/queue"
)

// A target is the queue that a feed fills.
//
// With `from: retained`, a publication can come both live and as its topic's latest, in either order. A row for each
// topic, written in the same commit as the copy, lets only the first through.
type target struct {
	router   Router
	address  string
	to       atomic.Pointer[plan.Destination]
	retained atomic.Bool // an entry has `from: retained`
	fetching atomic.Bool // and retained publications may yet come
}

func (t *target) key(topic string) string { return t.address + "/" + topic }

func idOf(h *message.Header) queue.PublicationID {
	return queue.PublicationID{Epoch: h.Epoch, Number: h.Number}
}

// Queue returns nil: what is in the destination's queue is no longer a publication that waits.
func (*target) Queue(*queue.ReadTx, topiclog.ID) *queue.Queue { return nil }

func (t *target) Take(tx *queue.Tx, c *topiclog.Copy, _ int64) *queue.Queue {
	e, h := &c.Entry, &c.Header
	if !t.retained.Load() {
		return t.forward(tx, e, h)
	}
	fed, _ := queue.FedTable.Get(tx.Notes(false), t.key(h.Topic))
	if fed.Retained == idOf(h) {
		return nil
	}
	full := t.forward(tx, e, h)
	if due := time.Now().Add(h.Delay - e.Age); full == nil && t.fetching.Load() && isNewer(h, due, fed) {
		fed.Newest, fed.NewestAt = idOf(h), due
		queue.FedTable.SetFor(tx.Notes(false), t.key(h.Topic), fed, queue.KeepMarks)
	}
	return full
}

// lacks reports whether the feed has had neither a topic's latest publication, nor a later one.
func (t *target) lacks(tx *queue.ReadTx, item *history.Item) bool {
	fed, _ := queue.FedTable.Get(tx.Notes(false), t.key(item.Header.Topic))
	return idOf(&item.Header) != fed.Retained && isNewer(&item.Header, item.Due(), fed)
}

func isNewer(h *message.Header, due time.Time, fed queue.Fed) bool {
	if h.Epoch == fed.Newest.Epoch {
		return h.Number > fed.Newest.Number
	}
	return due.After(fed.NewestAt)
}

// takeRetained is Take for a topic's latest publication. It reports false if there is no room.
func (t *target) takeRetained(tx *queue.Tx, item *history.Item) bool {
	if !t.lacks(tx.ReadTx, item) {
		return true
	}
	if t.forward(tx, new(item.Entry()), &item.Header) != nil {
		return false
	}
	id := idOf(&item.Header)
	queue.FedTable.SetFor(tx.Notes(false), t.key(item.Header.Topic), queue.Fed{Retained: id, Newest: id, NewestAt: item.Due()}, queue.KeepMarks)
	return true
}

// forward dead-letters what the destination can never accept, and returns the queue that has no room, if any.
func (t *target) forward(tx *queue.Tx, e *message.Entry, h *message.Header) (full *queue.Queue) {
	to := t.to.Load()
	e.Hops = 0
	switch err := t.router.Forward(tx, to, *e, *h); {
	case queue.Temporary(err):
		return t.router.Place(tx, to, h)
	case err != nil:
		tx.DeadLetter(e, h, t.address, "refused: "+err.Error())
	}
	return nil
}
