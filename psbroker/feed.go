package psbroker

import (
	"sync/atomic"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

// A feed is the entries of `subscriptions` that have one destination, so that overlapping ones give one copy.
type feed struct {
	broker *Broker
	reader reader
	to     atomic.Pointer[plan.Destination]
}

// setFeeds follows the network file. Broker.mu must be held.
func (b *Broker) setFeeds(network *plan.Network) {
	patterns := map[string][]string{}
	for _, s := range network.Node(b.self).Subscriptions {
		to, err := network.Resolve(b.self, s.To)
		if err != nil {
			continue // a checked file has none
		}
		address := to.Address.String()
		f := b.feeds[address]
		if f == nil {
			f = &feed{broker: b}
			r := &f.reader
			r.name, r.take = "feed/"+address, f.take
			r.title, r.remedy = "the subscription for "+address, "make room in that queue"
			b.feeds[address] = f
		}
		f.to.Store(&to)
		patterns[address] = append(patterns[address], s.Topic)
	}
	for address, f := range b.feeds {
		if patterns[address] != nil {
			b.replacePatterns(&f.reader, patterns[address], nil)
		} else {
			f.reader.abandon()
			b.detach(&f.reader)
			delete(b.feeds, address)
		}
	}
}

func (f *feed) take(tx *queue.Tx, _ *Log, e *message.Entry, h *message.Header, _ bool) (*queue.Queue, outcome) {
	to := f.to.Load()
	e.Hops = 0
	err := f.broker.host.Forward(tx, to, *e, *h)
	if queue.Temporary(err) {
		return f.broker.host.Place(tx, to, h), noRoom
	} else if err != nil {
		tx.DeadLetter(e, h, to.Address.String(), "refused: "+err.Error())
	}
	return nil, taken
}
