package operate

import (
	"encoding/json"
	"slices"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

// maxEventBytes is far more than a node's own events take.
const maxEventBytes = 16 << 10

func recentEvents(set *units.Set) ([]event.Event, error) {
	var bodies [][]byte
	queues := nonEmpty(set, func(n queue.Name) bool { return n == queue.Name{Queue: plan.SysEvents} })
	err := browse(queues, message.Selector{}, func(_ *queue.Queue, m *queue.Stored) bool {
		if h := &m.Header; h.Type == event.MessageType && h.Kind == message.Bytes && !h.Spooled && h.Size <= maxEventBytes {
			bodies = append(bodies[max(0, len(bodies)+1-admin.RecentEvents):], slices.Clone(m.Record.Body()))
		}
		return true
	})
	events := []event.Event{}
	for _, body := range slices.Backward(bodies) {
		var e event.Event
		if json.Unmarshal(body, &e) == nil {
			events = append(events, e)
		}
	}
	return events, err
}
