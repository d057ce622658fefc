package router

import (
	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/binenc"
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
	_ = u.Update(func(tx *queue.Tx) error { // without the unit there is nothing to compare with
		notes, name := tx.Notes(false), "peer/"+peer
		in := binenc.NewReader(notes.Get(name))
		before := channel.Hello{Store: in.Uint(), Starts: in.Uint(), Process: in.Uint()}
		switch {
		case before == hello:
			return nil
		case before.Store != 0 && before.Store != hello.Store:
			r.Event(event.Event{Kind: event.PeerReset, Peer: peer, Text: peer + " has a new data folder: " +
				"it was wiped, restored or replaced, and what only the old folder held is gone; traffic goes on"})
		case hello.Starts <= before.Starts:
			r.Event(event.Event{Kind: event.PeerReset, Peer: peer,
				Text: peer + " was restored or cloned from a copy of its data folder; traffic goes on"})
		}
		notes.Set(name, binenc.AppendUint(binenc.AppendUint(binenc.AppendUint(nil, hello.Store), hello.Starts), hello.Process), 0)
		return nil
	}, nil)
}
