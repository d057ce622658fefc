package operate

import (
	"cmp"
	"context"
	"slices"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/session"
	"github.com/postroad-mq/postroad/queue"
)

const (
	defaultFound = 100
	maxFound     = 1000
	// Past this many bytes of bodies, the further results come without theirs.
	maxFoundBytes = 1 << 20
)

// browse visits the matching messages of the queues until visit returns false. It skips units that are out of service.
func browse(queues []*queue.Queue, s message.Selector, visit func(*queue.Queue, *queue.Stored) bool) {
	more := true
	for _, q := range queues {
		var cursor queue.Cursor
		for finished := false; more && !finished; {
			finished = true
			_ = q.Unit().View(func(tx *queue.Tx) {
				finished = tx.Browse(q, &cursor, s, func(m *queue.Stored) bool {
					more = visit(q, m)
					return more
				})
			})
		}
	}
}

func (o *Operator) nonEmpty(wanted func(queue.Name) bool) (queues []*queue.Queue) {
	o.Units.EachQueue(func(tx *queue.Tx, q *queue.Queue) {
		if wanted(q.Name()) && tx.Stats(q).Messages > 0 {
			queues = append(queues, q)
		}
	})
	slices.SortFunc(queues, func(a, b *queue.Queue) int { return cmp.Compare(a.Name().Queue, b.Name().Queue) })
	return queues
}

func (o *Operator) find(_ context.Context, s admin.Search) (found []message.View, err error) {
	var queues []*queue.Queue
	switch {
	case s.Limit < 0 || s.Limit > maxFound:
		return nil, fault.New(fault.Invalid, "the limit must lie between 1 and %d", maxFound)
	case s.Queue != "":
		queues, err = o.lookUp(s.Queue)
	case s.Selector == message.Selector{}:
		err = fault.New(fault.Invalid, "name an id, key, name or correlation id to look for, or a queue to browse")
	default:
		queues = o.nonEmpty(func(n queue.Name) bool { return n.Kind != queue.Group })
	}
	found, bytes := []message.View{}, 0
	browse(queues, s.Selector, func(q *queue.Queue, m *queue.Stored) bool {
		view := message.NewView(q.Name().Queue, &m.Header, &m.Entry)
		if q.Name().Kind == queue.Topic {
			view.Queue = ""
		}
		if m.Header.Kind == message.Bytes && !m.Header.Spooled && bytes < maxFoundBytes {
			view.SetBody(m.Record.Body())
			bytes += len(m.Record)
		}
		found = append(found, view)
		return len(found) < cmp.Or(s.Limit, defaultFound)
	})
	return found, err
}

// prepared lists the oldest undecided puts, up to maxFound.
func (o *Operator) prepared() []admin.Prepared {
	list := []admin.Prepared{}
	queues := o.nonEmpty(func(n queue.Name) bool { return n == session.PreparedQueue })
	browse(queues, message.Selector{}, func(_ *queue.Queue, m *queue.Stored) bool {
		list = append(list, admin.Prepared{
			ID: m.Header.ID, To: m.For, Producer: m.Header.Producer, AgeSeconds: m.Age.Seconds(), Checks: m.Attempts,
		})
		return len(list) < maxFound
	})
	return list
}

func (o *Operator) decide(_ context.Context, d admin.Decision) (admin.None, error) {
	s := o.Sessions.Trusted()
	defer s.Close()
	outcome := make(chan error, 1)
	s.Decide(session.Number{}, d.ID, d.Commit, func(err error) { outcome <- err })
	return admin.None{}, <-outcome
}
