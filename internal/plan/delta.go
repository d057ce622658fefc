package plan

// WantsDeltas reports whether a large message may travel as its difference from an earlier one. to is its final
// queue@node, or a broker's address, and topic is empty unless it was published.
func (n *Network) WantsDeltas(to, topic string) bool {
	if topic != "" && n.Topic(topic).Delta {
		return true
	}
	address, err := ParseAddress(to)
	return err == nil && n.Queue(address) != nil && n.Queue(address).Delta
}
