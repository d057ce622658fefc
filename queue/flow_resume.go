package queue

import (
	"slices"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/message"
)

// Epochs returns the epochs whose marks Resume needs.
func (f *Flow) Epochs() (epochs []uint64) {
	f.whileOpen(func() {
		for _, start := range f.epochStarts {
			epochs = append(epochs, start.Epoch)
		}
		if e := f.delivered.Epoch; e != 0 && !slices.Contains(epochs, e) {
			epochs = append(epochs, e)
		}
	})
	return epochs
}

// Resume drops what the marks show to be delivered, and starts reading after it. No earlier session with the peer
// may still be storing messages. It can take a while, since a long backlog may have been delivered.
func (f *Flow) Resume(marks []Mark) {
	var delivered [][2]uint64
	f.whileOpen(func() { delivered = f.reconcile(marks) })
	for _, span := range delivered {
		f.finish(span[0], span[1], false)
	}
	f.whileOpen(func() {
		l := f.lane
		f.attached, f.blocked = true, ""
		// A peer that was wiped may have passed on what it now denies. In custody, that must go under the same number.
		if !l.queue.policy.Custody.On {
			f.sentEnd = l.head
		}
		l.next, f.unread = l.head, l.records+l.held.Memory
		f.raiseLimit()
	})
}

// reconcile returns the spans of numbers that the peer has, and raises an event for each mark that cannot be.
func (f *Flow) reconcile(marks []Mark) (delivered [][2]uint64) {
	l, u, peer := f.lane, f.Unit(), f.Via()
	for _, mark := range marks {
		if mark.Epoch == f.delivered.Epoch && mark.Seq < f.delivered.Seq {
			if !l.transient {
				u.event(event.PeerReset, l.queue.name.Queue, "%s no longer knows of messages for %s that it had confirmed: "+
					"it was wiped or restored, and only custody sends those again", peer, l.queue.name.Queue)
			}
			f.delivered = Position{}
		}
		i := slices.IndexFunc(f.epochStarts, func(start Position) bool { return start.Epoch == mark.Epoch })
		if i < 0 || mark.Seq < f.epochStarts[i].Seq {
			continue
		}
		end, running := l.end, f.epochIsOurs && i == len(f.epochStarts)-1
		if i+1 < len(f.epochStarts) {
			end = f.epochStarts[i+1].Seq
		}
		var h message.Header
		if r := l.at(mark.Seq); r.ok() && mark.Seq < end {
			r.header(&h)
		}
		switch {
		case running && mark.Seq >= l.visible || h.ID != "" && h.ID != mark.ID:
			u.event(event.PeerReset, l.queue.name.Queue, "%s has messages for %s that this node has not sent: this node was "+
				"resumed from a snapshot, and sends what it holds again, which may repeat some", peer, l.queue.name.Queue)
			f.epochStarts[i].Epoch, f.sendLimit, f.nextLimit = newEpoch(), 0, 0 // nothing goes until the new epoch is stored
			l.touch()
			continue
		case mark.Seq >= end && l.head < end:
			u.event(event.PeerReset, l.queue.name.Queue, "this node was restored from a backup: %s already has its "+
				"older messages for %s, so they are dropped here", peer, l.queue.name.Queue)
		}
		delivered = append(delivered, [2]uint64{f.epochStarts[i].Seq, min(mark.Seq+1, end)})
	}
	return delivered
}
