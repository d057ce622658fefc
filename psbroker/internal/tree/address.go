package tree

import (
	"strings"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

// addressPrefix begins the destination of a broker's flow. It cannot occur in a queue's name.
const addressPrefix = "#"

// IsAddress reports whether a flow's or a dead letter's destination is a broker or a consumer group.
func IsAddress(address string) bool { return strings.HasPrefix(address, addressPrefix) }

// ParseAddress splits #MATCH@BROKER, the address of one broker's log.
func ParseAddress(address string) (match, broker string, ok bool) {
	rest, prefixed := strings.CutPrefix(address, addressPrefix)
	match, broker, ok = strings.Cut(rest, "@")
	return match, broker, ok && prefixed
}

// SendQueue names the send queue for a broker's log. Its Via is the broker itself unless a reload has moved that,
// and is empty if the network file lacks it.
func (t *Tree) SendQueue(match, broker string) queue.Name {
	return queue.Name{Kind: queue.Send, Queue: addressPrefix + match + "@" + broker, Via: t.toward[broker]}
}

// Route is SendQueue for a publication of this broker's log. If other brokers will relay e, it notes the sender there.
func (t *Tree) Route(match, broker string, e *message.Entry) queue.Name {
	name := t.SendQueue(match, broker)
	if name.Via != broker && name.Via != "" {
		e.For = t.Self
	}
	return name
}

// SendLimits returns the entry of `send_queues` that applies to what waits for a broker's log.
func (t *Tree) SendLimits(match, broker string) plan.SendQueue {
	return t.Network.SendQueue(t.Self, plan.Address{Queue: addressPrefix + match, Node: broker})
}
