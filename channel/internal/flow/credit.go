package flow

import (
	"math/bits"
	"sync"

	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/internal/message"
)

// Credit is counted in cost: an entry's bytes before compression, plus entryCost. Both ends count from 0 when a flow
// opens, and the sender never passes the limit that the receiver has named.
const (
	entryCost    = 512 // about what the receiver needs to hold a decoded message
	maxEntryCost = message.MaxEntryBytes + 64 + entryCost
	baseCredit   = 16 << 10 // every open flow has this much, outside the budget
	maxWindow    = 8 << 20
	backlogAsk   = 512 << 10 // asked for a backlog alone; more must be earned by using it
)

// A Budget is the memory that a node lends to all its incoming flows. It is safe for concurrent use.
type Budget struct {
	total int64

	mu   sync.Mutex
	used int64
}

// NewBudget returns a budget of so many bytes.
func NewBudget(bytes int64) *Budget { return &Budget{total: bytes} }

// An account is one session's part of a budget. It gets at most half, so that no peer can starve the others.
type account struct {
	budget *Budget
	used   int64
}

func (a *account) free() int64 { return min(a.budget.total-a.budget.used, a.budget.total/2-a.used) }

// tight reports whether flows that make no progress should give their memory up.
func (a *account) tight() bool {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	return a.free() < max(a.budget.total/6, maxEntryCost)
}

// resize changes a loan of drawn bytes, and returns its new size. That is at least keep; need if there is so much;
// and as much of want as leaves twice as much for others.
func (a *account) resize(drawn, keep, need, want int64) int64 {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	available := a.free() + drawn
	size := max(keep, min(want, available/3))
	if need <= available {
		size = max(size, need)
	}
	a.used += size - drawn
	a.budget.used += size - drawn
	return size
}

// A grant is the receiver's count of one flow's credit. It keeps freed <= received <= limit.
type grant struct {
	limit, received, freed int64
	window, need           int64 // what the sender asks for: beyond the base, and as a limit
	drawn                  int64 // from the budget
}

// spend counts credit that the sender has used or returned.
func (g *grant) spend(cost int64) error {
	if cost > g.limit-g.received {
		return frame.Violation("it used %d bytes of credit where %d were left", cost, g.limit-g.received)
	}
	g.received += cost
	return nil
}

// renew raises the limit as far as the budget allows, and reports whether the sender's next message has to wait for
// memory. A flow that is stuck gets nothing new.
func (g *grant) renew(a *account, stuck bool) (starved bool) {
	var need, want int64
	if !stuck {
		want = min(g.window, maxWindow)
		if g.need-g.freed <= maxEntryCost { // a larger one waits until what is before it has been stored
			need = g.need - g.freed - baseCredit
		}
	}
	g.drawn = a.resize(g.drawn, max(g.limit-g.freed-baseCredit, 0), need, want)
	g.limit = g.freed + baseCredit + g.drawn
	return g.drawn < need && g.freed == g.received // until then, the bodies of earlier messages must keep coming
}

func (g *grant) release(a *account) { g.drawn = a.resize(g.drawn, 0, 0, 0) }

// An allowance is the sender's count of one flow's credit. It keeps spent <= limit.
type allowance struct {
	limit, spent     int64
	next             int64 // the cost of a message that was found not to fit
	window, need     int64 // what was last asked for
	used, usedBefore int64 // in this tick and the one before
}

func (a *allowance) left() int64 { return a.limit - a.spent }

func (a *allowance) spend(cost int64) {
	a.spent += cost
	a.used += cost
}

// wish covers the start of a backlog and about a second of recent traffic, so steady traffic never waits for credit.
func (a *allowance) wish(unread int64) int64 {
	wish := min(2*unread, backlogAsk) + max(a.used, a.usedBefore)
	if wish <= baseCredit/2 {
		return 0
	}
	return min(int64(1)<<bits.Len64(uint64(wish-1)), maxWindow)
}

// ask returns a request for more, if one is due.
func (a *allowance) ask(wish int64) (frame.Frame, bool) {
	need := a.need
	if a.next > max(a.left(), baseCredit) {
		need = a.spent + a.next
	}
	if wish <= a.window && need == a.need {
		return frame.Frame{}, false
	}
	a.window, a.need = max(wish, a.window), need
	return frame.Frame{Kind: frame.Want, Window: a.window, Need: a.need}, true
}

// giveBack returns credit that has not been used lately, if there is enough of it.
func (a *allowance) giveBack(wish int64) (frame.Frame, bool) {
	spare := a.left() - max(baseCredit+wish, a.next)
	if wish*2 >= a.window && spare <= wish {
		return frame.Frame{}, false
	}
	spare = max(spare, 0)
	a.window, a.spent = wish, a.spent+spare
	return frame.Frame{Kind: frame.Want, Window: a.window, Need: a.need, Returned: spare}, true
}
