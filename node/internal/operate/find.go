package operate

import (
	"cmp"
	"context"
	"slices"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

const (
	defaultFound = 100
	maxFound     = 1000
	// Past this many bytes of bodies, the further results come without theirs.
	maxFoundBytes = 1 << 20
)

// browse visits the matching messages of the queues until visit returns false.
func browse(queues []*queue.Queue, s message.Selector, visit func(*queue.Queue, *queue.Stored) bool) error {
	for _, q := range queues {
		if finished, err := browseFrom(q, &queue.Cursor{}, s, func(m *queue.Stored) bool { return visit(q, m) }); !finished {
			return err
		}
	}
	return nil
}

// browseFrom is browse from a cursor in one queue. It reports whether it came to the end.
func browseFrom(q *queue.Queue, cursor *queue.Cursor, s message.Selector, visit func(*queue.Stored) bool) (finished bool, err error) {
	for more := true; more && !finished && err == nil; {
		err = q.Unit().View(func(tx *queue.ReadTx) {
			finished = tx.Browse(q, cursor, s, func(m *queue.Stored) bool {
				more = visit(m)
				return more
			})
		})
	}
	return finished && err == nil, err
}

// checkAllInService fails if a search cannot have covered every unit.
func checkAllInService(set *units.Set) error {
	for _, u := range set.Status() {
		if u.Error != "" {
			return fault.New(fault.Damaged, "nothing was found, but unit %s is out of service: %s", u.Name, u.Error)
		}
	}
	return nil
}

// nonEmpty leaves out the queues of units that are out of service.
func nonEmpty(set *units.Set, wanted func(queue.Name) bool) (queues []*queue.Queue) {
	set.EachQueue(func(tx *queue.ReadTx, q *queue.Queue) {
		if wanted(q.Name()) && tx.Stats(q).Messages > 0 {
			queues = append(queues, q)
		}
	})
	slices.SortFunc(queues, func(a, b *queue.Queue) int { return cmp.Compare(a.Name().Queue, b.Name().Queue) })
	return queues
}

func (o *queueOps) find(ctx context.Context, s admin.Search) ([]admin.Found, error) {
	var named []*queue.Queue
	var err error
	if s.Queue != "" {
		named, err = o.withCopies(s.Queue)
	}
	only, badFilter := newFilter(s.Selection, named...)
	if err := cmp.Or(err, badFilter); err != nil {
		return nil, err
	}
	found, bytes, limit := []admin.Found{}, 0, cmp.Or(s.Limit, defaultFound)
	add := func(q *queue.Queue, m *queue.Stored) bool {
		if m.Confirmed || m.Header.Custody.Role.IsControl() || !only.takes(q, m) {
			return true
		}
		view := describe(q, m)
		if q.Name().Kind == queue.Topic {
			view.Queue = o.broker.Unsent().Awaiting(q, m.Logged())
		}
		if m.Header.Kind == message.Bytes && !m.Header.Spooled && bytes < maxFoundBytes {
			view.SetBody(m.Record.Body())
			bytes += len(m.Record)
		}
		found = append(found, view)
		return len(found) < limit
	}
	switch {
	case s.Limit < 0 || s.Limit > maxFound:
		return nil, fault.New(fault.Invalid, "the limit must lie between 1 and %d", maxFound)
	case s.Queue != "":
		err = browse(named, s.Selector, add)
		return found, err
	case s.Selector == message.Selector{}:
		return nil, fault.New(fault.Invalid, "name an id, key, name or correlation id to look for, or a queue to browse")
	}
	// Publications are copied from the logs into the queues. Looking in that order misses none on its way between them.
	logs := nonEmpty(o.units, func(n queue.Name) bool { return n.Kind == queue.Topic })
	if err := browse(logs, s.Selector, add); err != nil || len(found) == limit {
		return found, err
	}
	if len(logs) > 0 {
		syncUnits(ctx, o.units)
	}
	isOrdinary := func(n queue.Name) bool {
		return n.Kind != queue.Topic && n.Kind != queue.Group && n.Kind != queue.Custody
	}
	err = browse(nonEmpty(o.units, isOrdinary), s.Selector, add)
	// In the same way, a message moves from its send queue into custody.
	isCopies := func(n queue.Name) bool { return n.Kind == queue.Custody }
	if err == nil && len(found) < limit && len(nonEmpty(o.units, isCopies)) > 0 {
		syncUnits(ctx, o.units)
		err = browse(nonEmpty(o.units, isCopies), s.Selector, add)
	}
	if err == nil && len(found) == 0 {
		err = checkAllInService(o.units)
	}
	return found, err
}

// syncUnits waits until what has been appended so far can be read.
func syncUnits(ctx context.Context, set *units.Set) {
	for _, u := range set.All() {
		if u.Sync(ctx) != nil && ctx.Err() != nil { // a unit that is out of service has nothing more to show
			return
		}
	}
}
