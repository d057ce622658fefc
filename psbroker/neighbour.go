package psbroker

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

const (
	interestNotes   = "interest/" // then the neighbour, a slash and the pattern
	patternsPerCall = 2000
	notesPerTurn    = 500
)

type set = map[string]struct{}

// A neighbour is another broker as a durable reader of what is wanted on its side, and as the one who must be told
// what is wanted on this side.
type neighbour struct {
	name   string
	broker *Broker
	reader reader
	ctx    context.Context
	stop   context.CancelFunc

	// Guarded by Broker.mu.
	said      set    // the patterns that it has asked for
	saidSum   uint64 // see interest.Sum
	stale     set    // those of them that a restatement has not yet repeated
	fixed     set    // the patterns of the `subscriptions` on its side
	sum       uint64 // of the patterns that are wanted on this side
	changed   set    // those that have come or gone since it was last told
	reachedAt time.Time
	heard     version // of the last news that was applied
	started   bool

	// Both are set from a start with an empty store, which may be a wipe; see wipe.go.
	unheard, untold atomic.Bool

	unsure  atomic.Bool // it may hold something else than it was told
	wake    bell
	telling sync.Mutex
	told    version // guarded by telling
	rounds  rounds
}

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

// neighbour returns the named one, making it if need be. Broker.mu must be held.
func (b *Broker) neighbour(name string) *neighbour {
	if n := lookup[neighbour](&b.neighbours, name); n != nil {
		return n
	}
	n := &neighbour{name: name, broker: b, said: set{}, changed: set{}, wake: newBell(), told: version{Run: rand.Uint64()}}
	n.ctx, n.stop = context.WithCancel(b.ctx)
	r := &n.reader
	r.name, r.peer, r.take = "broker/"+name, name, n.take
	r.title, r.remedy = "the broker at "+name, "bring its channel up or let its subscribers catch up"
	for pattern := range b.wanted {
		n.sum ^= xxhash.Sum64String(pattern)
	}
	b.home(func(stored notes) {
		n.unheard.Store(stored.Get(unheardNotes+name) != nil)
		n.untold.Store(stored.Get(untoldNotes+name) != nil)
	})
	b.neighbours.Store(name, n)
	return n
}

func (n *neighbour) former() bool { return !n.broker.tree.Load().adjacent(n.name) }

// address returns the send queue for the neighbour's share of a log, and readies e for the way there.
func (n *neighbour) address(match string, e *message.Entry) queue.Name {
	share := n.broker.tree.Load().share(match, n.name)
	if share.Via != n.name {
		e.For = n.broker.self
	}
	return share
}

func (n *neighbour) take(tx *queue.Tx, l *Log, e *message.Entry, h *message.Header, spill bool) (*queue.Queue, outcome) {
	share := n.address(l.id.Match, e)
	if share.Via == "" {
		return nil, noRoom // it is about to be dropped
	}
	q := tx.Queue(share)
	if !spill && windowFull(tx, q, l.window(), h) {
		return q, deferred
	}
	switch err := tx.Admit(q, queue.LoadOf(h, len(e.Record)), queue.StepTransit); {
	case err == nil:
		tx.Append(q, e, h)
	case queue.Temporary(err):
		return q, noRoom
	default:
		tx.DeadLetter(e, h, share.Queue, "refused: "+err.Error())
	}
	return q, taken
}

// Awaiting returns the name of a neighbour's send queue into which a publication of q has yet to be copied, or "".
// The unit must be locked.
func (b *Broker) Awaiting(q *queue.Queue, m queue.Logged) string {
	l := (*b.logs.Load())[logID{q.Unit().Name(), q.Name().Queue}]
	if l == nil || l.queue != q {
		return ""
	}
	for _, branch := range l.trie.match(m.Topic()) {
		for p, w := range branch.wants {
			if p.reader.peer != "" && (!l.tail.Passed(m.Place()) || p.needs(m.Place())) && p.admits(w, m) {
				return b.tree.Load().share(l.id.Match, p.reader.peer).Queue
			}
		}
	}
	return ""
}

func (b *Broker) restoreNeighbours() {
	var all []string
	b.home(func(stored notes) { all = stored.Names(interestNotes, "", -1) })
	for _, note := range all {
		name, pattern, _ := strings.Cut(note[len(interestNotes):], "/")
		n := b.neighbour(name)
		n.said[pattern], n.saidSum = struct{}{}, n.saidSum^xxhash.Sum64String(pattern)
	}
	for n := range each[*neighbour](&b.neighbours) {
		n.setFixed(nil)
	}
}

// dropNeighbour forgets a broker. Broker.mu must be held.
func (b *Broker) dropNeighbour(n *neighbour) {
	n.stop()
	b.neighbours.Delete(n.name)
	n.change(nil, slices.Collect(maps.Keys(n.said)), nil)
	n.clear(&n.unheard, unheardNotes)
	n.clear(&n.untold, untoldNotes)
	b.detach(&n.reader)
}

func (n *neighbour) setFixed(patterns []string) {
	n.fixed = set{}
	for _, pattern := range patterns {
		n.fixed[pattern] = struct{}{}
	}
	n.broker.replacePatterns(&n.reader, slices.AppendSeq(patterns, maps.Keys(n.said)), nil)
}

// change applies and stores what the neighbour says. Added patterns begin at j. Broker.mu must be held.
func (n *neighbour) change(add, remove []string, j *join) {
	var touched []string
	toggle := func(pattern string, wanted bool) {
		if _, had := n.said[pattern]; had == wanted {
			return
		}
		if delete(n.said, pattern); wanted {
			n.said[pattern] = struct{}{}
		}
		n.saidSum, touched = n.saidSum^xxhash.Sum64String(pattern), append(touched, pattern)
	}
	for _, pattern := range remove {
		toggle(pattern, false)
	}
	for _, pattern := range add {
		toggle(pattern, true)
	}
	slices.Sort(touched)
	touched = slices.Compact(touched)

	gained, lost := map[string]*join{}, []string(nil)
	for _, pattern := range touched {
		_, said := n.said[pattern]
		_, fixed := n.fixed[pattern]
		if _, has := n.reader.patterns[pattern]; said && !has {
			gained[pattern] = j
		} else if has && !said && !fixed {
			lost = append(lost, pattern)
		}
	}
	n.broker.setPatterns(&n.reader, gained, lost)

	for part := range slices.Chunk(touched, notesPerTurn) {
		n.broker.home(func(stored notes) {
			for _, pattern := range part {
				note := interestNotes + n.name + "/" + pattern
				if _, said := n.said[pattern]; said {
					stored.Set(note, nil, 0)
				} else {
					stored.Delete(note)
				}
			}
		})
	}
}

// count records that r has gained or lost a pattern, and so which neighbours have news. Broker.mu must be held.
func (b *Broker) count(r *reader, pattern string, delta int) {
	before := b.wanted[pattern]
	if b.wanted[pattern] = before + delta; before+delta == 0 {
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
		n.wake.ring()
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
		n.wake.ring()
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
		n.wake.ring()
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
		if agreed, err = n.send(ctx, n.news(true)); err == nil && !agreed {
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
	if agreed, err = n.applyNews(news); err != nil {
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
	if n.heard = news.Version; news.Restate {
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
	if n.stale = nil; sum != news.Sum {
		return false, nil
	}
	n.change(nil, stale, nil)
	if n.unheard.Load() {
		n.firstHeard()
	}
	return n.saidSum == news.Sum, nil
}
