package plan

import (
	"fmt"
	"time"
)

// The system queues. Units other than the default have DeadQueue(unit).
const (
	SysDead    = "sys.dead"
	SysEvents  = "sys.events"
	SysReplies = "sys.replies" // for requests that name no queue of their own
)

// Queue is a local queue, or a remote one: another name for an address.
type Queue struct {
	Name   string
	Remote Address // The next step as written; Network.Resolve follows it to the end.
	Unit   string  // For a remote queue, that of its final destination.

	MaxMessages   int64
	MaxBytes      int64
	Rate          float64
	Retries       int // After the first delivery.
	RetryDelay    time.Duration
	MaxRetryDelay time.Duration
	AckTimeout    time.Duration
	Ordered       bool
	Delta         bool `json:",omitzero"` // See Network.WantsDeltas.
	// DeadLetterExpired is `on_expiry: dead_letter`.
	DeadLetterExpired bool
	AcceptFrom        []string // For Network.MatchNode.

	Custody Custody       `json:",omitzero"`
	Audit   bool          `json:",omitzero"` // byte messages are recorded too
	Expect  []Expectation `json:",omitzero"`

	Inbox  *Inbox // Only on a local queue.
	Outbox *Outbox
}

// Custody has the origin of a message keep a copy until the queue has it.
type Custody struct {
	On   bool
	Keep time.Duration // and for so long after that
}

// CustodyOf returns the custody of the local queue at a, which is off if there is no such queue.
func (n *Network) CustodyOf(a Address) Custody {
	if q := n.Queue(a); q != nil && !q.IsRemote() && q.Custody.On {
		return q.Custody
	}
	return Custody{}
}

// NewQueue returns a local queue with every default.
func NewQueue(name string) *Queue {
	return &Queue{
		Name:          name,
		Unit:          DefaultUnit,
		Retries:       16,
		RetryDelay:    time.Second,
		MaxRetryDelay: 10 * time.Minute,
		AckTimeout:    30 * time.Second,
		AcceptFrom:    []string{"*"},
	}
}

// IsRemote reports whether q only names another queue or a cluster.
func (q *Queue) IsRemote() bool { return q.Remote.Queue != "" }

// DeadQueue returns the name of a unit's dead-letter queue.
func DeadQueue(unit string) string {
	if unit == DefaultUnit {
		return SysDead
	}
	return SysDead + "." + unit
}

func systemQueues(units []*Unit) []*Queue {
	queues := []*Queue{NewQueue(SysEvents), NewQueue(SysReplies)}
	for _, unit := range units {
		dead := NewQueue(DeadQueue(unit.Name))
		dead.Unit = unit.Name
		queues = append(queues, dead)
	}
	sortByName(queues)
	return queues
}

// Policy is how a cluster picks a member.
type Policy string

// The cluster policies.
const (
	Weighted     Policy = "weighted"
	Failover     Policy = "failover"
	ByBytes      Policy = "bytes"
	LeastBacklog Policy = "least_backlog"
	ByKey        Policy = "key"
)

// Cluster is one name for several queues, all in one unit.
type Cluster struct {
	Name    string
	Policy  Policy
	Unit    string
	Members []Member // In file order; never empty.
}

// Member is one queue of a cluster.
type Member struct {
	Queue  Address // A local queue, with its node.
	Weight int     // At least 1.
}

// CheckUnitsKept refuses a change that moves one of the node's queues to another unit. before may be nil.
func (n *Node) CheckUnitsKept(before *Node) error {
	if before == nil {
		return nil
	}
	for _, q := range n.Queues {
		if old := before.Queue(q.Name); old != nil && !old.IsRemote() && !q.IsRemote() && old.Unit != q.Unit {
			return fmt.Errorf("queue %s would move from unit %s to %s, which a reload cannot do; "+
				"add a queue in the new unit, and use `postroad queue move`", Address{q.Name, n.Name}, old.Unit, q.Unit)
		}
	}
	return nil
}
