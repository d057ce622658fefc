package channel

import (
	"math"
	"slices"
	"sync"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

// An offerIntake takes a relay's offer: it checks the message and reserves its room, but never stores it.
type offerIntake struct {
	intake
	relay func() // for the message that was reserved last
}

func (*offerIntake) Marks(_ []uint64, done func([]queue.Mark, error)) { done(nil, nil) }
func (*offerIntake) Check(*queue.Incoming) error                      { return nil }
func (in *offerIntake) Relay(*queue.Incoming) func()                  { return in.relay }
func (in *offerIntake) Cancel(m *queue.Incoming)                      { in.store.offered.release(in.offerKey(m)) }

// Reserve declines an offer for any error, since nothing is gained by waiting: the message itself will do that.
func (in *offerIntake) Reserve(m *queue.Incoming, missing int64) (needed bool, err error) {
	if deltas := in.store.deltas; deltas != nil {
		if series, ok := deltas.series(in.to, &m.Header); ok && len(deltas.manager.versions.Bases(series)) > 0 {
			return false, fault.New(fault.Denied, "it is to come as a delta")
		}
	}
	// The message's own flow may release the room at any time, so that is held under a copy. No mark covers its number.
	held := &queue.Incoming{Position: queue.Position{Seq: math.MaxUint64}, Entry: m.Entry, Header: m.Header}
	if _, err := in.Intake.Reserve(held, missing); err != nil {
		return false, fault.New(fault.Denied, "%v", err)
	}
	in.relay = in.intake.Relay(held)
	in.store.offered.hold(in.offerKey(m), func() { in.Intake.Cancel(held) })
	in.store.history.offeredParts.add(m.Header.Hash)
	return true, nil
}

// An offerKey names a message both in its offer and in its own flow.
type offerKey struct{ to, origin, id string }

func (in intake) offerKey(m *queue.Incoming) offerKey {
	return offerKey{in.to, m.Header.Origin, m.Header.ID}
}

// offeredRoom is the room that a session's offers have reserved.
type offeredRoom struct {
	mu      sync.Mutex // guards cancels
	cancels map[offerKey]func()
}

// hold takes the place of an earlier offer of the same message.
func (r *offeredRoom) hold(key offerKey, cancel func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.releaseLocked(key)
	r.cancels[key] = cancel
}

func (r *offeredRoom) release(key offerKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.releaseLocked(key)
}

func (r *offeredRoom) releaseLocked(key offerKey) {
	if cancel := r.cancels[key]; cancel != nil {
		delete(r.cancels, key)
		cancel()
	}
}

// offeredParts are the last bodies that a peer has offered, and whose messages have yet to follow. A relay holds no
// message for them, so it says Drained whenever the hop before it is down. Their parts must outlast that, or each cut
// there would start this hop again from nothing.
type offeredParts struct {
	mu     sync.Mutex     // guards hashes
	hashes []message.Hash // oldest first
}

func (p *offeredParts) add(hash message.Hash) {
	p.remove(hash)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hashes = append(p.hashes[max(0, len(p.hashes)+1-maxRelays):], hash)
}

func (p *offeredParts) remove(hash message.Hash) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hashes = slices.DeleteFunc(p.hashes, func(other message.Hash) bool { return other == hash })
}

// names returns what the spool calls the parts.
func (p *offeredParts) names() (names []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, hash := range p.hashes {
		names = append(names, hash.String())
	}
	return names
}
