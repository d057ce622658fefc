package psbroker

import (
	"context"
	"sync/atomic"

	"github.com/postroad-mq/postroad/queue"
)

// A broker that starts with an empty store is new or was wiped, and only its neighbours know which. Two rules keep a
// wipe from costing the readers behind it anything that is published afterwards. What a neighbour has to restate before
// it is first heard begins at the start of the logs. And the broker withdraws nothing that a neighbour holds for it
// until all the others, who may want it, have been heard.
func markStrangers(stored queue.NoteWriter, neighbours []string) {
	for _, name := range neighbours {
		queue.UnheardTable.Set(stored, name, true)
		queue.UntoldTable.Set(stored, name, true)
	}
}

func (n *neighbour) clear(flag *atomic.Bool, table queue.Table[bool]) {
	if flag.Swap(false) {
		n.broker.home(func(stored queue.NoteWriter) { table.Delete(stored, n.name) })
	}
}

// introduce asks whether the neighbour holds patterns from before a wipe, and reports whether it may be told of all
// changes. If not, it is told only what to add.
func (n *neighbour) introduce(ctx context.Context) (mayWithdraw bool, err error) {
	holdsNone, err := n.send(ctx, interest{})
	if err != nil {
		return false, err
	}
	for other := range each[*neighbour](&n.broker.neighbours) {
		if !holdsNone && other != n && other.unheard.Load() && !other.former() {
			news := n.news(true)
			news.Restate = false
			_, err = n.send(ctx, news)
			return false, err
		}
	}
	n.clear(&n.untold, queue.UntoldTable)
	return true, nil
}

// firstHeard records that the broker now knows all that the neighbour wants. Broker.mu must be held.
func (n *neighbour) firstHeard() {
	b := n.broker
	n.clear(&n.unheard, queue.UnheardTable)
	for other := range each[*neighbour](&b.neighbours) {
		if other.untold.Load() {
			b.Changed(other.name)
		}
	}
}
