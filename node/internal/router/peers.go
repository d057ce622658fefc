package router

import (
	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/queue"
)

// Greeted implements channel.Host. It notices a peer whose data folder is not the one that it had before.
func (r *Router) Greeted(peer string, hello channel.Hello) {
	r.links.forget(peer)
	u, err := r.Units.Default()
	if err != nil || peer == r.Self {
		return
	}
	u.UpdateIfOpen(func(tx *queue.Tx) {
		before, _ := queue.PeerTable.Get(tx.Notes(false), peer)
		switch {
		case before == queue.Peer(hello):
			return
		case before.Store != 0 && before.Store != hello.Store:
			r.Event(event.Event{Kind: event.PeerReset, Peer: peer, Text: peer + " has a new data folder: " +
				"it was wiped, restored or replaced, and what only the old folder held is gone; traffic goes on"})
		case hello.Starts <= before.Starts:
			r.Event(event.Event{Kind: event.PeerReset, Peer: peer,
				Text: peer + " was restored or cloned from a copy of its data folder; traffic goes on"})
		}
		queue.PeerTable.Set(tx.Notes(false), peer, queue.Peer(hello))
	})
}
