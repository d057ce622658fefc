package events

import (
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/node/internal/units"
	"github.com/postroad-mq/postroad/queue"
)

// NoticeReset remembers what a neighbour says of its data folder, and records an event if that is not the folder that
// it had before. While the default unit is out of service there is nothing to compare with.
//
// It reports whether the neighbour was reset, with an id for that event on which all who notice it agree.
func (r *Recorder) NoticeReset(set *units.Set, peer string, now queue.Peer) (id uint64, reset bool) {
	u, err := set.Default()
	if err != nil {
		return 0, false
	}
	u.UpdateIfOpen(func(tx *queue.Tx) {
		before, _ := queue.PeerTable.Get(tx.Notes(false), peer)
		switch {
		case before == now:
			return
		case before.Store != 0 && before.Store != now.Store:
			id, reset = now.Store, true
			r.Record(event.Event{Kind: event.PeerReset, Peer: peer, Text: peer + " has a new data folder: " +
				"it was wiped, restored or replaced, and what only the old folder held is gone; traffic goes on"})
		case now.Starts <= before.Starts:
			id, reset = now.Process, true
			r.Record(event.Event{Kind: event.PeerReset, Peer: peer,
				Text: peer + " was restored or cloned from a copy of its data folder; traffic goes on"})
		}
		queue.PeerTable.Set(tx.Notes(false), peer, now)
	})
	return id, reset
}
