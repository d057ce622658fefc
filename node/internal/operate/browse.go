package operate

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

// maxTallies is the length of each list of admin.DeadCounts.
const maxTallies = 50

// A browser lists, counts and reads the messages that an operator's name for a queue stands for.
type browser struct {
	lookUp func(name string) ([]*queue.Queue, error)
}

// hides reports whether a message is kept from the one who asks. Only an admin sees those of private queues.
func hides(ctx context.Context, h *message.Header) bool {
	return h.Private != "" && admin.WhoFrom(ctx).Limited
}

func describe(q *queue.Queue, m *queue.Stored) admin.Found {
	return admin.Found{
		View: message.NewView(q.Name().Queue, &m.Header, &m.Entry), Ref: refOf(q, m), DueSeconds: m.DueIn.Seconds(), Leased: m.Leased,
	}
}

// setPreview gives a view the start of its body. It cuts no character in two, so that text stays text.
func setPreview(v *message.View, body []byte) {
	end := min(len(body), admin.PreviewBytes)
	for end < len(body) && end > admin.PreviewBytes-utf8.UTFMax && !utf8.RuneStart(body[end]) {
		end--
	}
	v.SetBody(slices.Clone(body[:end]))
}

func (b browser) page(ctx context.Context, s admin.BrowseSearch) (admin.BrowsePage, error) {
	page := admin.BrowsePage{Messages: []admin.Found{}}
	limit, badLimit := admin.PageLimit(s.Limit)
	queues, err := b.lookUp(s.Queue)
	if err := cmp.Or(badLimit, err); err != nil {
		return page, err
	}
	slices.SortFunc(queues, func(a, b *queue.Queue) int { return cmp.Compare(identityOf(a), identityOf(b)) })
	only, err := newFilter(s.Selection, queues...)
	var first int
	var cursor queue.Cursor
	if err == nil && s.After != "" {
		first, cursor, err = findBookmark(s.After, queues)
	}
	if err != nil {
		return page, err
	}
	for _, q := range queues[first:] {
		finished, err := browseFrom(q, &cursor, s.Selector, func(m *queue.Stored) bool {
			if m.Header.Custody.Role.IsControl() || hides(ctx, &m.Header) || !only.takes(q, m) {
				return true
			} else if len(page.Messages) == limit {
				return false
			}
			found := describe(q, m)
			if m.Header.Kind == message.Bytes && !m.Header.Spooled {
				setPreview(&found.View, m.Record.Body())
			}
			page.Messages = append(page.Messages, found)
			return true
		})
		if err != nil || !finished {
			page.Next = bookmarkAt(q, &cursor)
			return page, err
		}
		cursor = queue.Cursor{}
	}
	return page, nil
}

func (b browser) countDead(_ context.Context, s admin.Selection) (counts admin.DeadCounts, err error) {
	queues, err := b.lookUp(s.Queue)
	if err != nil {
		return counts, err
	}
	i := slices.IndexFunc(queues, func(q *queue.Queue) bool { return q.Name().Kind == queue.Local && isDeadQueue(q.Name().Queue) })
	if i < 0 {
		return counts, fault.New(fault.Invalid, "%s is not a queue of dead letters", s.Queue).WithRemedy("name one such as sys.dead")
	}
	dead := queues[i]
	only, err := newFilter(s, dead)
	if err != nil {
		return counts, err
	}
	var cursor queue.Cursor
	reasons, destinations, counted := map[string]int64{}, map[string]int64{}, 0
	finished, err := browseFrom(dead, &cursor, s.Selector, func(m *queue.Stored) bool {
		if n := m.Header.Count(); n > 0 && only.takes(dead, m) {
			if counted == admin.MaxCountedDead {
				return false
			}
			counted++
			counts.Messages += n
			reasons[asJSONText(m.Dead)] += n
			destinations[m.For] += n
		}
		return true
	})
	counts.Reasons, counts.For, counts.AsOf, counts.More = largest(reasons), largest(destinations), bookmarkAt(dead, &cursor), !finished
	return counts, err
}

func largest(counts map[string]int64) []admin.Tally {
	delete(counts, "") // of what was put there directly; as a selection it would mean all
	values := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b)) })
	tallies := []admin.Tally{}
	for _, value := range values[:min(len(values), maxTallies)] {
		tallies = append(tallies, admin.Tally{Value: value, Messages: counts[value]})
	}
	return tallies
}
