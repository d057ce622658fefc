// Package resets notices a neighbour that has lost its data folder, and remembers what may be lost with it until an
// operator has seen that.
package resets

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/node/internal/events"
	"github.com/postroad-mq/postroad/node/internal/router"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

// A Watch keeps all its state in the default unit. While that is out of service there is nothing to compare with.
type Watch struct {
	Router *router.Router
	Units  *units.Set
	Events *events.Recorder
}

// Greeted remembers what a neighbour says of its data folder, and reports it if that is not the folder that it had.
// It returns whether the neighbour was reset, with an id for that event on which all who notice it agree.
func (w Watch) Greeted(peer string, now queue.Peer) (id uint64, reset bool) {
	u, err := w.Units.Default()
	if err != nil {
		return 0, false
	}
	var before queue.Peer
	if u.View(func(tx *queue.ReadTx) { before, _ = queue.PeerTable.Get(tx.Notes(false), peer) }) != nil || before == now {
		return 0, false
	}
	var text string
	switch {
	case before.Store != 0 && before.Store != now.Store:
		id, reset = now.Store, true
		text = " has a new data folder: it was wiped, restored or replaced, and what only the old folder held is gone; traffic goes on"
	case now.Starts <= before.Starts:
		id, reset = now.Process, true
		text = " was restored or cloned from a copy of its data folder; traffic goes on"
	}
	var atRisk map[*queue.Queue]int64
	if reset {
		w.Events.Record(event.Event{Kind: event.PeerReset, Peer: peer, Text: peer + text})
		atRisk = w.atRisk(peer)
	}
	u.UpdateIfOpen(func(tx *queue.Tx) {
		queue.PeerTable.Set(tx.Notes(false), peer, now)
		addLoss(tx, peer, atRisk)
	})
	// The counts may lie in other units, and must last until the report is on disk.
	if len(atRisk) > 0 && u.Sync(context.Background()) == nil {
		for q := range atRisk {
			q.Unit().UpdateIfOpen(func(tx *queue.Tx) { tx.WriteOffUnprotected(q) })
		}
	}
	return id, reset
}

// atRisk returns, for each send queue, how many messages the peer has taken since its last reset that custody does not
// send again. No node knows how many of those the peer still held.
func (w Watch) atRisk(peer string) map[*queue.Queue]int64 {
	atRisk := map[*queue.Queue]int64{}
	w.Units.EachQueue(func(tx *queue.ReadTx, q *queue.Queue) {
		name := q.Name()
		to, err := plan.ParseAddress(name.Queue) // publications have no address, and repair themselves
		if name.Kind == queue.Send && name.Via == peer && err == nil && to.Queue != plan.SysEvents && tx.Unprotected(q) > 0 {
			atRisk[q] = tx.Unprotected(q)
		}
	})
	return atRisk
}

// addLoss adds to whatever an earlier reset of the peer has left standing.
func addLoss(tx *queue.Tx, peer string, atRisk map[*queue.Queue]int64) {
	if len(atRisk) == 0 {
		return
	}
	loss, standing := queue.LossTable.Get(tx.Notes(false), peer)
	if !standing {
		loss.AtMost = map[string]int64{}
	}
	for q, messages := range atRisk {
		loss.AtMost[q.Name().Queue] += messages
	}
	queue.LossTable.Set(tx.Notes(false), peer, loss)
}

// Problems returns the resets that have not been dismissed.
func (w Watch) Problems() (problems []admin.Problem) {
	u, err := w.Units.Default()
	if err != nil {
		return nil
	}
	u.ViewIfOpen(func(tx *queue.ReadTx) {
		for _, peer := range queue.LossTable.Keys(tx.Notes(false), "") {
			reset, _ := queue.LossTable.Get(tx.Notes(false), peer)
			var parts []string
			for _, to := range slices.Sorted(maps.Keys(reset.AtMost)) {
				parts = append(parts, fmt.Sprintf("%d for %s", reset.AtMost[to], to))
			}
			problems = append(problems, admin.Problem{
				What: fmt.Sprintf("%s was wiped or restored, so messages that it had taken may be lost: at most %s.",
					peer, strings.Join(parts, ", ")),
				Remedy: fmt.Sprintf("Have what is missing sent again, then run `postroad channel dismiss %s`. "+
					"To prevent this, give those queues custody. Those that lie at %[1]s itself also need `keep`.", peer),
				Blocked: true, // so that `status --check` fails
			})
		}
	})
	return problems
}

// Dismiss ends the problem of a neighbour's reset.
func (w Watch) Dismiss(ctx context.Context, p admin.Peer) (admin.None, error) {
	u, err := w.Units.Default()
	if err != nil {
		return admin.None{}, err
	}
	return admin.None{}, u.UpdateWait(ctx, func(tx *queue.Tx) error {
		if !queue.LossTable.Has(tx.Notes(false), p.Peer) {
			return fault.New(fault.NotFound, "%s has no report that %q was reset", w.Router.Self, p.Peer).
				WithRemedy("run this at the node whose `postroad status` shows it")
		}
		queue.LossTable.Delete(tx.Notes(false), p.Peer)
		return nil
	})
}
