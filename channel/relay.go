package channel

import (
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/queue"
)

const (
	// maxRelays is the most bodies that a node passes on while they arrive. Others wait until they are whole.
	maxRelays = 64
	// relayEvery is how often a relay looks how much has arrived.
	relayEvery = 20 * time.Millisecond
	// relayPatience is how long offers last, and hold room at the next nodes, while the body does not grow.
	relayPatience = 30 * time.Second
)

// Relay implements flow.Intake.
func (in intake) Relay(m *queue.Incoming) (start func()) {
	manager, h := in.store.manager, &m.Header
	var hops []*hop
	var entry message.Entry
	for _, name := range in.Onward(m) {
		next := manager.neighbour(name.Via)
		if next == nil {
			continue // it goes to another unit
		}
		if entry.Record == nil {
			entry = message.Entry{Record: slices.Clone(m.Record), Age: m.Age, Hops: m.Hops + 1}
		}
		id := queue.FlowID{Unit: in.Unit().Name(), To: name.Queue, Cluster: name.Cluster, Priority: h.Priority, Transient: h.Transient}
		hops = append(hops, &hop{hopKey: hopKey{next, id, h.Origin, h.ID}, entry: entry})
	}
	if len(hops) == 0 || in.store.peer == manager.opts.Self {
		return func() {}
	}
	key := relayKey{in.Unit().Spool(), in.store.peer, h.Hash}
	return func() { manager.running.Go(func() { manager.relays.serve(manager.ctx.Done(), key, hops) }) }
}

// A relayKey names a part that is arriving.
type relayKey struct {
	spool *spool.Spool
	from  string
	hash  message.Hash
}

// A hop is one message's way on to a next node.
type hop struct {
	hopKey
	entry message.Entry
	offer *offer // the latest, if there is one
}

type hopKey struct {
	peer       *peer
	flow       queue.FlowID
	origin, id string
}

// relays are the bodies that a node is passing on while they arrive.
type relays struct {
	mu    sync.Mutex          // guards added
	added map[relayKey][]*hop // for each running relay, the hops that it has yet to see
}

// serve relays a body to the hops, and returns when that is over. If another call is relaying it, that takes them.
func (rs *relays) serve(stop <-chan struct{}, key relayKey, hops []*hop) {
	if !rs.add(key, hops) {
		return
	}
	follower := key.spool.Follow(key.from, key.hash.String())
	if follower == nil { // it has come and gone
		rs.remove(key)
		return
	}
	defer follower.Close()
	r := &relay{body: &arrivingBody{spool: key.spool, follower: follower}, hops: map[hopKey]*hop{}}
	defer r.endOffers()
	r.offerWhileArriving(stop, func() []*hop { return rs.takeAdded(key) })
	rs.remove(key)
	// The offers of a whole body last until their messages take over, and those of a discarded one until they are withdrawn.
	if !r.body.arriving() {
		r.awaitOffers(stop)
	}
}

// add reports whether the caller is to run the relay.
func (rs *relays) add(key relayKey, hops []*hop) bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	added, running := rs.added[key]
	if !running && len(rs.added) >= maxRelays {
		return false
	}
	rs.added[key] = append(added, hops...)
	return !running
}

func (rs *relays) takeAdded(key relayKey) []*hop {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	added := rs.added[key]
	rs.added[key] = nil
	return added
}

func (rs *relays) remove(key relayKey) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	delete(rs.added, key)
}

// A relay offers one body to the next nodes.
type relay struct {
	body   *arrivingBody
	hops   map[hopKey]*hop
	grewAt time.Time
}

// offerWhileArriving returns when the part has ended. added returns the hops that have come since it was last called.
func (r *relay) offerWhileArriving(stop <-chan struct{}, added func() []*hop) {
	for {
		for _, h := range added() {
			if r.hops[h.hopKey] == nil { // a message that was offered to this node is announced again by its own flow
				r.hops[h.hopKey] = h
			}
		}
		r.update(time.Now())
		select {
		case <-time.After(relayEvery):
		case <-r.body.follower.Ended():
			return
		case <-stop:
			return
		}
	}
}

// awaitOffers returns when no offer is left.
func (r *relay) awaitOffers(stop <-chan struct{}) {
	for r.offering() {
		r.update(time.Now())
		select {
		case <-time.After(relayEvery):
		case <-stop:
			return
		}
	}
}

// update tells the sessions of new bytes. Each session gets one offer for each hop, and none again if it declines.
func (r *relay) update(now time.Time) {
	arrived := r.body.follower.Prefix()
	if r.body.arrived.Swap(arrived) == arrived {
		if now.Sub(r.grewAt) > relayPatience {
			r.endOffers()
		}
		return
	}
	r.grewAt = now
	for _, h := range r.hops {
		s := h.peer.session.Load()
		if s == nil || !s.peerHas(featureOffers) {
			continue
		}
		if (h.offer == nil || h.offer.session != s) && r.body.arriving() {
			h.offer = &offer{id: h.flow, entry: h.entry, body: r.body, session: s}
		}
		if h.offering() {
			h.offer.session.sendable(h.offer)
		}
	}
}

func (h *hop) offering() bool { return h.offer != nil && h.offer.Held() > 0 }

func (r *relay) offering() bool {
	for _, h := range r.hops {
		if h.offering() {
			return true
		}
	}
	return false
}

// endOffers lets each hop have a new offer, should the body grow again.
func (r *relay) endOffers() {
	for _, h := range r.hops {
		if h.offer != nil {
			h.offer.Detach()
			h.offer = nil
		}
	}
}
