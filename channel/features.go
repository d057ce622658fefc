package channel

// A Feature is an optional part of the protocol. Each end names in its hello those that it has, so that a neighbour of
// an earlier release is sent nothing that it cannot read. A feature's name never changes.
type Feature string

const (
	featureHeartbeat Feature = "heartbeat" // an idle link beats less often than each second
	featureDelta     Feature = "delta"     // a body travels as its difference from an earlier version
	featureOffers    Feature = "offers"    // a relay passes a body on while it arrives
)

// features are those of this release. To add one, declare it here, list it, and add it to docs/internals/channel-protocol.md.
var features = []Feature{
	featureHeartbeat, featureDelta, featureOffers,
}
