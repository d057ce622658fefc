package custodian

import (
	"context"
	"fmt"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

// Stranded reports whether copies for an address can no longer be confirmed, because the network file does not let this
// node's probes into that queue.
func Stranded(v *router.View, to plan.Address) bool {
	destination, err := v.Destination(to.String())
	return err != nil || v.Accepts(&destination, v.Self.Name) != nil
}

// Recall gives up on some destinations. The copies that they have not confirmed go to another member of their cluster, or
// else become dead letters, which an operator can move. It returns how many they are.
func Recall(ctx context.Context, set *units.Set, r *router.Router, givenUp func(plan.Address) bool) (int64, error) {
	var recalled int64
	for _, u := range set.All() {
		var streams []uint64
		if err := u.View(func(tx *queue.ReadTx) { streams = queue.Streams(tx) }); err != nil {
			return recalled, err
		}
		for _, id := range streams {
			err := queue.WalkCopies(u, id, 0, func(tx *queue.Tx, copies queue.Copies, m *queue.Stored) bool {
				to, err := plan.ParseAddress(copies.To)
				if err != nil || !givenUp(to) {
					return false
				}
				if !m.Confirmed {
					recall(tx, r, copies, m)
					recalled += m.Header.Count()
				}
				return true
			})
			if err != nil {
				return recalled, err
			}
		}
		if err := u.Sync(ctx); err != nil {
			return recalled, err
		}
	}
	return recalled, nil
}

func recall(tx *queue.Tx, r *router.Router, copies queue.Copies, m *queue.Stored) {
	cluster, err := r.View().Destination(copies.Cluster)
	if err != nil {
		copies.DeadLetter(tx, m, fmt.Sprintf("an operator released it before %s had confirmed it, so it may have arrived", copies.To))
		return
	}
	message.Restamp(&m.Entry, &m.Header, message.Stamp{})
	tx.Append(r.Place(tx, &cluster, &m.Header), &m.Entry, &m.Header)
	tx.Remove(m)
}
