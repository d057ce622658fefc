// Package cluster picks the member of a cluster queue that gets a message. A Chooser applies one cluster's policy, and
// does no I/O. The Balancer tells the choosers which members are up, full or behind.
package cluster

import (
	"math"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/postroad-mq/postroad/internal/plan"
)

// State says whether a member can take messages. A higher one is worse.
type State int

const (
	Up State = iota
	Full
	Down
	Paused // an operator has paused this node's send queue for it
	Barred // its queue does not accept messages from this node
)

func (s State) String() string { return [...]string{"up", "full", "down", "paused", "barred"}[s] }

// A Member is what the sending node knows about one queue of a cluster.
type Member struct {
	plan.Member
	State   State
	Backlog int64 // messages in the queue or on their way to it
	Chosen  int64

	credit float64
	seed   uint64
}

// Chooser applies a cluster's policy. Its owner keeps each member's State and Backlog current.
type Chooser struct {
	Policy  plan.Policy
	Members []Member
}

// New returns a chooser for c. Members that an earlier one had keep their counts.
func New(c *plan.Cluster, earlier *Chooser) *Chooser {
	ch := &Chooser{Policy: c.Policy}
	for _, m := range c.Members {
		member := Member{Member: m, seed: xxhash.Sum64String(m.Queue.String())}
		if earlier != nil {
			if i := slices.IndexFunc(earlier.Members, func(e Member) bool { return e.Queue == m.Queue }); i >= 0 {
				member.Backlog, member.Chosen = earlier.Members[i].Backlog, earlier.Members[i].Chosen
			}
		}
		ch.Members = append(ch.Members, member)
	}
	return ch
}

// Best returns the best state that any member is in.
func (c *Chooser) Best() State {
	best := Barred
	for i := range c.Members {
		best = min(best, c.Members[i].State)
	}
	return best
}

// Choose returns the index of the member for a message, among those in the best state.
// A group counts as its members and goes to one.
func (c *Chooser) Choose(key string, messages, bytes int64) int {
	var chosen int
	switch {
	case c.Policy == plan.Failover:
		chosen = c.highest(func(*Member) float64 { return 0 })
	case c.Policy == plan.LeastBacklog:
		chosen = c.highest(func(m *Member) float64 { return -float64(m.Backlog+1) / float64(m.Weight) })
	case c.Policy == plan.ByKey && key != "":
		chosen = c.highest(func(m *Member) float64 { return m.rendezvous(key) })
	case c.Policy == plan.ByBytes:
		chosen = c.inTurn(float64(max(bytes, 1)))
	default:
		chosen = c.inTurn(1)
	}
	c.Members[chosen].Chosen += messages
	c.Members[chosen].Backlog += messages
	return chosen
}

// highest returns the first member with the highest score.
func (c *Chooser) highest(score func(*Member) float64) int {
	state, best, top := c.Best(), 0, math.Inf(-1)
	for i := range c.Members {
		if m := &c.Members[i]; m.State == state {
			if s := score(m); s > top {
				best, top = i, s
			}
		}
	}
	return best
}

// inTurn is smooth weighted round robin: every member earns by its weight, and the richest pays for the message.
// A member that is passed over earns nothing meanwhile, so it comes back to its share and not to a flood.
func (c *Chooser) inTurn(cost float64) int {
	var earned float64
	chosen := c.highest(func(m *Member) float64 {
		m.credit += cost * float64(m.Weight)
		earned += cost * float64(m.Weight)
		return m.credit
	})
	c.Members[chosen].credit -= earned
	return chosen
}

// rendezvous scores a member for a key. Scores do not depend on the other members, so when one comes or goes only
// its own keys move. Nodes must agree on them, so the formula never changes.
func (m *Member) rendezvous(key string) float64 {
	var digest xxhash.Digest
	digest.ResetWithSeed(m.seed)
	_, _ = digest.WriteString(key) // it cannot fail
	uniform := (float64(digest.Sum64()>>12) + 0.5) / (1 << 52)
	return -float64(m.Weight) / math.Log(uniform)
}
