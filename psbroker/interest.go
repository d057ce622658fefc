package psbroker

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
)

const patternsPerCall = 2000

// interest is a change to the patterns that are wanted on the caller's side.
type interest struct {
	Add     []string `json:"add,omitempty"`
	Remove  []string `json:"remove,omitempty"`
	Restate bool     `json:"restate,omitempty"` // the calls from here to the first without More add every pattern
	More    bool     `json:"more,omitempty"`
	// Sum is the XOR of the hashes of all patterns. Comparing it finds a lost change, a wipe or a restore at either
	// end, and costs a connection nothing when there was none.
	Sum uint64 `json:"sum"`
	// Version keeps a call that its caller has given up from undoing a later one.
	Version version `json:"version,omitzero"`
}

// A version orders the calls of one run of a broker.
type version struct {
	Run  uint64 `json:"run"`
	Call uint64 `json:"call"`
}

// count records that r has gained or lost a pattern, and so which neighbours have news. Broker.mu must be held.
func (b *Broker) count(r *reader, pattern string, delta int) {
	before := b.wanted[pattern]
	b.wanted[pattern] = before + delta
	if before+delta == 0 {
		delete(b.wanted, pattern)
	}
	fewer := min(before, before+delta)
	if fewer > 1 {
		return
	}
	hash := xxhash.Sum64String(pattern)
	for n := range each[*neighbour](&b.neighbours) {
		if _, own := n.reader.patterns[pattern]; &n.reader == r || fewer == 1 && !own {
			continue
		}
		n.sum ^= hash
		if _, pending := n.changed[pattern]; pending {
			delete(n.changed, pattern)
		} else if b.started {
			n.changed[pattern] = struct{}{}
		}
		n.wake.Notify()
	}
}

// wantedHere reports whether any reader but the neighbour itself has the pattern. Broker.mu must be held.
func (n *neighbour) wantedHere(pattern string) bool {
	_, own := n.reader.patterns[pattern]
	readers := n.broker.wanted[pattern]
	return readers > 1 || readers == 1 && !own
}

// Changed says that the state of the channel to peer has changed. It does not block.
func (b *Broker) Changed(peer string) {
	if n := lookup[neighbour](&b.neighbours, peer); n != nil {
		n.unsure.Store(true)
		n.wake.Notify()
	}
}

// startNeighbours sets the new ones going. Broker.mu must be held.
func (b *Broker) startNeighbours() {
	for n := range each[*neighbour](&b.neighbours) {
		n.started = n.started || b.spawn(n.keepTold)
	}
}

func (n *neighbour) keepTold() {
	for {
		switch state := n.broker.host.State(n.name); {
		case n.former():
		case state == channel.Up && n.tell(n.ctx) != nil:
			pause(n.ctx, 500*time.Millisecond)
		case state == channel.Idle && n.hasMoreToAsk():
			n.broker.host.Wake(n.name)
		}
		select {
		case <-n.wake:
		case <-n.ctx.Done():
			return
		}
	}
}

func (n *neighbour) hasMoreToAsk() bool {
	n.broker.mu.Lock()
	defer n.broker.mu.Unlock()
	for pattern := range n.changed {
		if n.wantedHere(pattern) {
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
		n.unsure.Store(true)
		n.wake.Notify()
	}
	return err
}

func (n *neighbour) exchange(ctx context.Context, unsure bool) error {
	news := n.news(false)
	if !unsure && len(news.Add)+len(news.Remove) == 0 {
		return nil
	}
	if n.untold.Load() {
		if mayWithdraw, err := n.introduce(ctx); !mayWithdraw {
			return err
		}
	}
	agreed, err := n.send(ctx, news)
	if err == nil && !agreed {
		agreed, err = n.send(ctx, n.news(true))
		if err == nil && !agreed {
			err = fault.New(fault.Conflict, "%s did not store the patterns that it was sent", n.name)
		}
	}
	return err
}

// news returns what has changed since it was last called or, with restate, everything.
func (n *neighbour) news(restate bool) interest {
	n.broker.mu.Lock()
	defer n.broker.mu.Unlock()
	news, patterns := interest{Restate: restate, Sum: n.sum}, maps.Keys(n.changed)
	if restate {
		patterns = maps.Keys(n.broker.wanted)
	}
	for pattern := range patterns {
		if n.wantedHere(pattern) {
			news.Add = append(news.Add, pattern)
		} else if !restate {
			news.Remove = append(news.Remove, pattern)
		}
	}
	n.changed = set{}
	return news
}

// send sends news in parts, and reports whether the sums agree at the end.
func (n *neighbour) send(ctx context.Context, news interest) (agreed bool, err error) {
	for more := true; more && err == nil; news.Restate = false {
		part := news
		part.Add = news.Add[:min(len(news.Add), patternsPerCall)]
		part.Remove = news.Remove[:min(len(news.Remove), patternsPerCall-len(part.Add))]
		news.Add, news.Remove = news.Add[len(part.Add):], news.Remove[len(part.Remove):]
		more = len(news.Add)+len(news.Remove) > 0
		n.told.Call++
		part.More, part.Version = more, n.told
		agreed, err = call[bool](ctx, n, callInterest, part)
	}
	return agreed, err
}

// hear takes the neighbour's news, and reports whether the sums agree.
func (n *neighbour) hear(ctx context.Context, news interest) (agreed bool, err error) {
	for _, pattern := range news.Add {
		if err := names.CheckPattern(pattern, false); err != nil {
			return false, fault.New(fault.Invalid, "%v", err)
		}
	}
	agreed, err = n.applyNews(news)
	if err != nil {
		return false, err
	}
	if home, err := n.broker.host.Unit(plan.DefaultUnit); err == nil {
		_ = home.Sync(ctx) // see updateHome
	}
	return agreed, nil
}

func (n *neighbour) applyNews(news interest) (agreed bool, err error) {
	b := n.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	if n.ctx.Err() != nil {
		return false, b.errStopping()
	}
	if err := b.checkRoomFor(news.Add); err != nil {
		return false, err
	}
	if news.Version.Run == n.heard.Run && news.Version.Call < n.heard.Call {
		return false, nil
	}
	n.heard = news.Version
	if news.Restate {
		n.stale = maps.Clone(n.said)
	}
	for _, pattern := range news.Add {
		delete(n.stale, pattern)
	}
	var begin *join
	if n.stale != nil && n.unheard.Load() {
		begin = fromStart
	}
	n.change(news.Add, news.Remove, begin)
	if news.More {
		return false, nil
	}
	// This may be another call after a restatement that was cut short, so what is stale goes only if the sums say so.
	stale, sum := slices.Collect(maps.Keys(n.stale)), n.saidSum
	for _, pattern := range stale {
		sum ^= xxhash.Sum64String(pattern)
	}
	n.stale = nil
	if sum != news.Sum {
		return false, nil
	}
	n.change(nil, stale, nil)
	if n.unheard.Load() {
		n.firstHeard()
	}
	return n.saidSum == news.Sum, nil
}
