package psbroker

import (
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

// addressMark begins the destination of a broker's flow. It cannot occur in a queue's name.
const addressMark = "#"

func parseShare(address string) (match, broker string, ok bool) {
	rest, marked := strings.CutPrefix(address, addressMark)
	match, broker, ok = strings.Cut(rest, "@")
	return match, broker, ok && marked
}

// Owns reports whether a queue is one of the broker's, for which Policy answers.
func Owns(name queue.Name) bool {
	return name.Kind == queue.Topic || name.Kind == queue.Group || IsAddress(name.Queue)
}

// IsAddress reports whether a flow's or a dead letter's destination is a broker's.
func IsAddress(address string) bool { return strings.HasPrefix(address, addressMark) }

// Policy returns the settings of one of the broker's queues. It may be called with a unit locked.
func (b *Broker) Policy(name queue.Name) queue.Policy {
	switch {
	case name.Kind == queue.Group:
		return b.groupPolicy(name.Queue)
	case name.Kind == queue.Topic && name.Via == viaDelayed:
		return queue.Policy{MaxBytes: entryFor(b.network(), name.Queue).MaxBytes, AckTimeout: time.Hour}
	}
	policy := queue.Policy{Address: name.Queue}
	if match, broker, ok := parseShare(name.Queue); ok {
		limits := b.network().SendQueue(b.self, plan.Address{Queue: addressMark + match, Node: broker})
		policy.MaxMessages, policy.MaxBytes = limits.MaxMessages, limits.MaxBytes
	}
	return policy
}

// Place returns the queue of the locked unit that takes a dead letter back to one of the broker's addresses.
func (b *Broker) Place(tx *queue.Tx, address string) (*queue.Queue, error) {
	if match, broker, ok := parseShare(address); ok {
		if share := b.tree.Load().share(match, broker); share.Via != "" {
			return tx.Queue(share), nil
		}
		return nil, fault.New(fault.NotFound, "the network file no longer has node %s", broker).
			WithRemedy("purge its dead letters")
	}
	g, err := b.findGroup(strings.TrimPrefix(address, groupAddress))
	if err != nil {
		return nil, err
	}
	if g.queue.Unit() != tx.Unit() {
		return tx.Queue(g.bridge()), nil
	}
	return g.queue, nil
}

// UnitOf returns the unit that has the dead letters for one of the broker's addresses.
func (b *Broker) UnitOf(address string) (string, error) {
	if match, _, ok := parseShare(address); ok {
		return entryFor(b.network(), match).Unit, nil
	}
	g, err := b.findGroup(strings.TrimPrefix(address, groupAddress))
	if err != nil {
		return "", err
	}
	return g.queue.Unit().Name(), nil
}
