package operate

import (
	"context"
	"slices"
	"strings"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

// AdoptFormerNames rewrites the waiting messages of a renamed node, which neighbours would otherwise refuse as from a
// node that they do not know. It must run before the channels start, and may run again after a crash. It returns how
// many it rewrote, and how many of those a neighbour may have already.
func AdoptFormerNames(ctx context.Context, set *units.Set, self string, former []string) (rewritten, maybeSent int64, err error) {
	r := renaming{self, former}
	for _, u := range set.All() {
		if err := r.leaveNeighbours(u); err != nil {
			return 0, 0, err
		}
	}
	unsent := nonEmpty(set, func(n queue.Name) bool {
		return n.Kind == queue.Send || n.Kind == queue.Prepared || isDeadQueue(n.Queue)
	})
	for _, q := range unsent {
		name := q.Name()
		name.Queue = r.address(name.Queue)
		if slices.Contains(former, name.Via) { // a move between two of the node's units
			name.Via = self
		}
		n, err := q.Sweep(ctx, message.Selector{}, func(tx *queue.Tx, m *queue.Stored) (bool, error) {
			h, e := m.Header, m.Entry
			if slices.Contains(former, h.Origin) {
				h.Origin = self
			}
			h.ReplyTo, e.For = r.address(h.ReplyTo), r.address(e.For)
			if h.Origin == m.Header.Origin && h.ReplyTo == m.Header.ReplyTo && e.For == m.For && name == q.Name() {
				return false, nil
			}
			record, err := message.Encode(&h, e.Record.Body())
			if err != nil {
				return false, err
			}
			if m.Bound {
				maybeSent += h.Count()
			}
			e.Record = record
			tx.Append(tx.Queue(name), &e, &h)
			return true, nil
		})
		rewritten += n
		if err != nil {
			return rewritten, maybeSent, err
		}
	}
	return rewritten, maybeSent, nil
}

type renaming struct {
	self   string
	former []string
}

// leaveNeighbours ends what other nodes know only under a former name: the marks of flows, and the streams of custody.
// No destination could tell a copy that is sent again from a new message, so an operator must decide on those.
func (r renaming) leaveNeighbours(u *queue.Unit) error {
	var streams []uint64
	u.UpdateIfOpen(func(tx *queue.Tx) {
		streams = queue.Streams(tx.ReadTx)
		for _, q := range tx.Queues() {
			tx.ForgetDelivered(q)
		}
	})
	for _, id := range streams {
		err := queue.WalkCopies(u, id, 0, func(tx *queue.Tx, copies queue.Copies, m *queue.Stored) bool {
			switch {
			case !slices.Contains(r.former, m.Header.Origin):
			case m.Confirmed:
				tx.Remove(m)
			default:
				copies.DeadLetter(tx, m, "the node was renamed before "+copies.To+" had confirmed it, so it may have arrived")
			}
			return true
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// address returns queue@node with the node's present name.
func (r renaming) address(text string) string {
	if queue, node, _ := strings.Cut(text, "@"); slices.Contains(r.former, node) {
		return queue + "@" + r.self
	}
	return text
}

func isDeadQueue(name string) bool {
	return name == plan.SysDead || strings.HasPrefix(name, plan.SysDead+".")
}
