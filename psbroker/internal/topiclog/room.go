package topiclog

import (
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/queue"
)

const (
	// spareBytes is how much history goes at once when the unit is short of room.
	spareBytes = 256 << 10
	// backlogMargin is how much sooner than other topics those of a waiting neighbour are refused as the unit fills.
	backlogMargin queue.Step = 5
)

func (r *retention) checkSize(h *message.Header) error {
	if limit := r.entry.Load().MaxBytes; limit > 0 && h.Size > limit {
		return fault.New(fault.TooLarge, "%s can never fit %s, which holds at most %s",
			names.FormatOver(h.Size, limit), r.queue, names.FormatSize(limit)).
			WithRemedy("send less or raise max_bytes of the topics entry")
	}
	return nil
}

// appending counts a publication that is about to be appended.
func (r *retention) appending(h *message.Header) {
	if r.findReader(h.Topic, (*position).stuck) != nil {
		r.incoming += h.Size
	}
}

// findReader returns the position of a durable reader of a topic that passes a test, or nil.
func (r *retention) findReader(topic string, test func(*position) bool) *position {
	if r.positions.durable == 0 {
		return nil
	}
	for p := range r.positions.matching(topic) {
		if test(p) {
			return p
		}
	}
	return nil
}

// roomInLog refuses a publication that the log's own limits have no room for.
func (r *retention) roomInLog(tx *queue.Tx, h *message.Header, load queue.Load, step queue.Step) error {
	if err := r.checkSize(h); err != nil {
		return err
	}
	entry := r.entry.Load()
	if entry.MaxBytes > 0 && !entry.DropOldest && tx.Held(r.queue).Bytes+h.Size > entry.MaxBytes &&
		r.findReader(h.Topic, (*position).stuck) != nil {
		r.trimToSize(tx, h.Size)
		room := entry.MaxBytes - r.incoming - h.Size
		p := r.findReader(h.Topic, func(p *position) bool {
			return p.stuck() && (p.excess(tx.ReadTx) > room || p.reader.peer == "" && r.pinned > room)
		})
		if p != nil {
			return r.refuse(p, names.FormatSize(entry.MaxBytes), "raise max_bytes")
		}
	}
	// Kept publications never give way, so they must stop growing at their share of the unit, as a queue does.
	if kept := tx.Held(r.kept); !h.Transient && kept.Disk > tx.Held(r.queue).Disk && tx.Admit(r.kept, load, step) != nil {
		return fault.New(fault.Full, "%s has no room: the latest publications of %d topics take %s of unit %s",
			r.queue, kept.Messages, names.FormatSize(kept.Disk), r.id.Unit).WithRemedy(keptRemedy)
	}
	return nil
}

const keptRemedy = "remove some with `postroad topic purge`, or give the unit more room"

// waitingNeighbour returns one whose backlog would grow with a publication on topic, or nil.
func (r *retention) waitingNeighbour(topic string) *position {
	return r.findReader(topic, func(p *position) bool { return p.reader.peer != "" && p.waiting() })
}

func (r *retention) unitIsShort(tx *queue.Tx, h *message.Header, load queue.Load, step queue.Step) bool {
	if tx.Fits(r.queue, load, step-backlogMargin) {
		return false
	}
	if r.waitingNeighbour(h.Topic) != nil {
		step -= backlogMargin
	}
	return fault.CodeOf(tx.Admit(r.queue, load, step)) == fault.Full
}

// roomInUnit gives up history for a publication. It refuses one that would take the last room for a waiting neighbour.
func (r *retention) roomInUnit(tx *queue.Tx, h *message.Header, load queue.Load, step queue.Step) error {
	skip, held := queue.TransientLanes, tx.Held(r.queue)
	if h.Transient {
		skip = ^skip
	}
	goal := held.Disk + held.Memory - load.Disk - load.Memory - spareBytes
	due := func(queue.Logged) bool {
		held := tx.Held(r.queue)
		return held.Disk+held.Memory > goal
	}
	r.removeOldest(tx, skip, due)
	p := r.waitingNeighbour(h.Topic)
	switch {
	case r.entry.Load().DropOldest:
		r.evict(tx, new(queue.Cursor), skip, true, due)
	case p != nil && !tx.Fits(r.queue, load, step-backlogMargin):
		return r.refuse(p, "its share of unit "+r.id.Unit, "give the unit more room")
	}
	return nil
}

func (r *retention) refuse(p *position, limit, remedy string) error {
	err := fault.New(fault.Full, "%s is full (%s) of publications that %s has not had", r.queue, limit, p.reader.Title).
		WithRemedy("%s, %s, or set when_full: drop_oldest", p.reader.Remedy, remedy)
	if r.refusal == nil {
		r.event(event.QueueFull, "%v", err)
	}
	r.refusal, r.refusedFor = err, p
	return err
}
