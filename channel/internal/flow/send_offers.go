package flow

import (
	"slices"

	"github.com/postroad-mq/postroad/internal/message"
)

// An OfferSource is a Source with one message, whose body is still arriving at this node. The peer checks the message,
// reserves room and fetches the body, but never stores the message: that follows in its own flow, and finds the body
// there. An offer sends only when no other flow has anything unsent.
//
// The offer ends when Held returns 0, and Detach makes it do so. The peer then keeps what it has of the body, unless
// Holds has withdrawn the message first.
type OfferSource interface {
	// Arrived returns how many bytes at the start of the body can be read. Sendable says when that has grown.
	Arrived() int64
}

// closeOffers ends the offers of a body whose own message has taken over.
func (s *Sender) closeOffers(hash message.Hash) {
	for _, f := range slices.Clone(s.offers) {
		switch {
		case len(f.bodies) == 0 || f.bodies[0].header.Hash != hash:
		case f.busy:
			f.source.Detach() // and the next tick closes it
		default:
			f.close()
		}
	}
}
