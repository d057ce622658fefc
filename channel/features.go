package channel

import "slices"

// A Feature is an optional part of the protocol. Each end names in its hello those that it has, so that a neighbour of
// an earlier release is sent nothing that it cannot read. A feature's name never changes.
type Feature string

const (
	featureHeartbeat Feature = "heartbeat" // an idle link beats less often than each second
	featureDelta     Feature = "delta"     // a body travels as its difference from an earlier version
	featureOffers    Feature = "offers"    // a relay passes a body on while it arrives
)

// features are those of this release. To add one, declare it here, list it, and describe it in docs/guides/channels.md.
var features = []Feature{
	featureHeartbeat, featureDelta, featureOffers,
}

// PeerHas reports whether a neighbour named the feature in its latest hello, also if that session has ended. It is
// false before the first session since the start, and is up to date when Host.Greeted is called. It takes no lock.
func (m *Manager) PeerHas(peer string, feature Feature) bool {
	if peer == m.opts.Self {
		return slices.Contains(features, feature)
	}
	p := m.neighbour(peer)
	return p != nil && slices.Contains(p.snapshot.Load().features, feature)
}
