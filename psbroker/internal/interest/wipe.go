package interest

import (
	"context"
	"sync/atomic"

	"github.com/postroad-mq/postroad/queue"
)

// A broker that starts with an empty store is new or was wiped, and only its neighbours know which. Two rules keep a
// wipe from costing the readers behind it anything that is published afterwards:
//
//   - A neighbour is unheard until it has stated all its patterns. Those begin at the start of the logs.
//   - A neighbour is untold until it has been told all of this side's. The broker withdraws none of the patterns that
//     an untold neighbour holds for it while another, who may want them, is unheard.

func markUnknown(notes queue.NoteWriter, neighbours []string) {
	for _, name := range neighbours {
		queue.UnheardTable.Set(notes, name, true)
		queue.UntoldTable.Set(notes, name, true)
	}
}

func (n *neighbour) clear(flag *atomic.Bool, table queue.Table[bool]) {
	if flag.Swap(false) {
		n.table.parts.Notes.Update(func(notes queue.NoteWriter) { table.Delete(notes, n.name) })
	}
}

// introduce asks whether the neighbour holds patterns from before a wipe, and reports whether it may be told of all
// changes. If not, it is told only what to add.
func (n *neighbour) introduce(ctx context.Context, resets []Reset) (mayWithdraw bool, err error) {
	holdsNone, err := n.send(ctx, news{Resets: resets})
	if err != nil {
		return false, err
	}
	for _, other := range n.table.all() {
		if !holdsNone && other != n && other.unheard.Load() && !other.former() {
			additions := n.takeNews(true)
			additions.Restate = false
			_, err = n.send(ctx, additions)
			return false, err
		}
	}
	n.clear(&n.untold, queue.UntoldTable)
	return true, nil
}

// firstHeard records that the broker now knows all that the neighbour wants.
func (n *neighbour) firstHeard() {
	n.clear(&n.unheard, queue.UnheardTable)
	for _, other := range n.table.all() {
		if other.untold.Load() {
			other.checkAgain()
		}
	}
}
