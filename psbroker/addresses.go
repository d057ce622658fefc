package psbroker

import (
	"strings"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/psbroker/internal/arrival"
	"github.com/postroad-mq/postroad/psbroker/internal/group"
	"github.com/postroad-mq/postroad/psbroker/internal/topiclog"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/queue"
)

// IsAddress reports whether a flow's or a dead letter's destination is a broker's: #MATCH@NODE, or #group/NAME.
func IsAddress(address string) bool { return tree.IsAddress(address) }

// Owns reports whether a queue is one of the broker's, for which Policy answers.
func Owns(name queue.Name) bool {
	return name.Kind == queue.Topic || name.Kind == queue.Group || IsAddress(name.Queue)
}

// Policy returns the settings of one of the broker's queues. It may be called with a unit locked.
func (b *Broker) Policy(name queue.Name) queue.Policy {
	switch name.Kind {
	case queue.Group:
		return b.groups.Policy(name.Queue)
	case queue.Topic:
		return topiclog.Policy(b.trees.Load(), name)
	}
	policy := queue.Policy{Address: name.Queue}
	if match, broker, ok := tree.ParseAddress(name.Queue); ok {
		limits := b.trees.Load().SendLimits(match, broker)
		policy.MaxMessages, policy.MaxBytes = limits.MaxMessages, limits.MaxBytes
	}
	return policy
}

// Intake returns where a flow to one of the broker's addresses is stored.
func (b *Broker) Intake(peer string, id queue.FlowID) (*queue.Intake, error) {
	if name, ok := strings.CutPrefix(id.To, group.Address); ok && peer == b.opts.Self {
		return b.groups.Intake(name, id)
	}
	match, to, ok := tree.ParseAddress(id.To)
	if !ok || names.CheckPattern(match, false) != nil {
		return nil, fault.New(fault.Invalid, "%s does not know the destination %q", b.opts.Self, id.To).WithRemedy("upgrade it")
	}
	return arrival.NewIntake(b.opts.Units, b.logs, arrival.NewGate(b.trees, b.opts.CheckArrival, peer, match, to), id)
}

// Place returns the queue of the locked unit that takes a dead letter back to one of the broker's addresses.
func (b *Broker) Place(tx *queue.Tx, address string) (*queue.Queue, error) {
	match, broker, ok := tree.ParseAddress(address)
	if !ok {
		return b.groups.Place(tx.ReadTx, strings.TrimPrefix(address, group.Address))
	}
	if name := b.trees.Load().SendQueue(match, broker); name.Via != "" {
		return tx.Queue(name), nil
	}
	return nil, fault.New(fault.NotFound, "the network file no longer has node %s", broker).WithRemedy("purge its dead letters")
}

// UnitOf returns the unit that has the dead letters for one of the broker's addresses.
func (b *Broker) UnitOf(address string) (string, error) {
	if match, _, ok := tree.ParseAddress(address); ok {
		return b.trees.Load().Entry(match).Unit, nil
	}
	unit, err := b.groups.Unit(strings.TrimPrefix(address, group.Address))
	if err != nil {
		return "", err
	}
	return unit.Name(), nil
}
