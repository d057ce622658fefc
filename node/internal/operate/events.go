package operate

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

// maxEventBytes is far more than a node's own events take.
const maxEventBytes = 16 << 10

func searchEvents(set *units.Set, s admin.EventSearch) ([]event.Event, error) {
	limit, err := admin.PageLimit(cmp.Or(s.Limit, admin.RecentEvents))
	if err != nil {
		return nil, err
	}
	events := []event.Event{}
	keepNewest := func() {
		slices.SortStableFunc(events, func(a, b event.Event) int { return a.Time.Compare(b.Time) })
		events = events[max(0, len(events)-limit):]
	}
	queues := nonEmpty(set, func(n queue.Name) bool { return n == queue.Name{Queue: plan.SysEvents} })
	err = browse(queues, message.Selector{}, func(_ *queue.Queue, m *queue.Stored) bool {
		var e event.Event
		if h := &m.Header; h.Type == event.MessageType && h.Kind == message.Bytes && !h.Spooled && h.Size <= maxEventBytes &&
			json.Unmarshal(m.Record.Body(), &e) == nil && eventMatches(e, s) {
			events = append(events, e)
		}
		if len(events) > 2*limit {
			keepNewest()
		}
		return true
	})
	keepNewest()
	slices.Reverse(events)
	return events, err
}

func eventMatches(e event.Event, s admin.EventSearch) bool {
	kind := string(e.Kind)
	return !e.Time.Before(s.Since) && (s.Until.IsZero() || !e.Time.After(s.Until)) &&
		admin.HasText(s.Text, e.Text, kind, strings.ReplaceAll(kind, "_", " "))
}
