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
