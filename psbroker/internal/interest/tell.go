package interest

import (
	"context"
	"maps"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/wake"
)

const patternsPerCall = 2000

// tellInterest answers whether the sums agree.
var tellInterest = call.Method[news, bool]{Name: "broker.interest", Direct: true}

// news is a change to the patterns that are wanted on the caller's side.
type news struct {
	Add     []string `json:"add,omitempty"`
	Remove  []string `json:"remove,omitempty"`
	Restate bool     `json:"restate,omitempty"` // the calls from here to the first without More add every pattern
	More    bool     `json:"more,omitempty"`
	// Sum is the XOR of the hashes of all patterns. Comparing it finds a lost change, a wipe or a restore at either
	// end, and costs a connection nothing when there was none.
	Sum uint64 `json:"sum"`
	// Version keeps a call that its caller has given up from undoing a later one.
	Version version `json:"version,omitzero"`
	Resets  []Reset `json:"resets,omitempty"`
}

// A version orders the calls of one run of a broker.
type version struct {
	Run  uint64 `json:"run"`
	Call uint64 `json:"call"`
}

func (n *neighbour) keepTold() {
	channels := n.table.parts.Channels
	for {
		switch state := channels.State(n.name); {
		case n.former():
		case state == channel.Up && n.tell(n.ctx) != nil:
			wake.Sleep(n.ctx, 500*time.Millisecond)
		case state == channel.Idle && n.hasMoreToAsk():
			channels.Wake(n.name)
		}
		select {
		case <-n.wake:
		case <-n.ctx.Done():
			return
		}
	}
}

// wantedHereLocked reports whether any reader but the neighbour itself has the pattern.
func (n *neighbour) wantedHereLocked(pattern string) bool {
	readers := n.table.wanted[pattern]
	return readers > 1 || readers == 1 && !n.wants(pattern)
}

func (n *neighbour) hasMoreToAsk() bool {
	n.table.mu.Lock()
	defer n.table.mu.Unlock()
	for pattern := range n.ours.changed {
		if n.wantedHereLocked(pattern) {
			return true
		}
	}
	return false
}

// tell returns once the neighbour has stored what is wanted on this side now.
func (n *neighbour) tell(ctx context.Context) error {
	n.telling.Lock()
	defer n.telling.Unlock()
	err := n.exchange(ctx, n.unsure.Swap(false))
	if err != nil {
		n.checkAgain()
	}
	return err
}

func (n *neighbour) exchange(ctx context.Context, unsure bool) error {
	changes := n.takeNews(false)
	if !unsure && len(changes.Add)+len(changes.Remove) == 0 {
		return nil
	}
	if unsure {
		changes.Resets = n.table.resets.concerning(n.table.parts.Trees.Load(), n.name)
	}
	if n.untold.Load() {
		if mayWithdraw, err := n.introduce(ctx, changes.Resets); !mayWithdraw {
			return err
		}
	}
	agreed, err := n.send(ctx, changes)
	if err != nil || agreed {
		return err
	}
	agreed, err = n.send(ctx, n.takeNews(true))
	if err == nil && !agreed {
		return fault.New(fault.Conflict, "%s did not store the patterns that it was sent", n.name)
	}
	return err
}

// takeNews returns what has changed since it was last called or, with restate, everything.
func (n *neighbour) takeNews(restate bool) news {
	n.table.mu.Lock()
	defer n.table.mu.Unlock()
	all, patterns := news{Restate: restate, Sum: n.ours.sum}, maps.Keys(n.ours.changed)
	if restate {
		patterns = maps.Keys(n.table.wanted)
	}
	for pattern := range patterns {
		if n.wantedHereLocked(pattern) {
			all.Add = append(all.Add, pattern)
		} else if !restate {
			all.Remove = append(all.Remove, pattern)
		}
	}
	n.ours.changed = set{}
	return all
}

// send sends news in parts, and reports whether the sums agree at the end.
func (n *neighbour) send(ctx context.Context, rest news) (agreed bool, err error) {
	for more := true; more && err == nil; rest.Restate, rest.Resets = false, nil {
		part := rest
		part.Add = rest.Add[:min(len(rest.Add), patternsPerCall)]
		part.Remove = rest.Remove[:min(len(rest.Remove), patternsPerCall-len(part.Add))]
		rest.Add, rest.Remove = rest.Add[len(part.Add):], rest.Remove[len(part.Remove):]
		more = len(rest.Add)+len(rest.Remove) > 0
		n.told.Call++
		part.More, part.Version = more, n.told
		agreed, err = tellInterest.Call(ctx, n.table.parts.Calls.To(n.name), part)
	}
	return agreed, err
}
