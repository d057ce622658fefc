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
	backlogAsk   = 512 << 10 // the most that a backlog asks for; a flow gets more only by using what it has
)

// A Budget is the memory that a node lends to all its incoming flows. It is safe for concurrent use.
type Budget struct {
	total int64

	mu   sync.Mutex // guards used, here and in every account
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

// nearlyFull reports whether flows that make no progress should give their memory up.
func (a *account) nearlyFull() bool {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	return a.free() < max(a.budget.total/6, maxEntryCost)
}

// resize changes a loan, and returns its new size. That is the largest of: keep; need, if so much is available; and
// want, up to a third of what is available.
func (a *account) resize(borrowed, keep, need, want int64) int64 {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	available := a.free() + borrowed
	size := max(keep, min(want, available/3))
	if need <= available {
		size = max(size, need)
	}
	a.used += size - borrowed
	a.budget.used += size - borrowed
	return size
}

// A receiverCredit is the receiver's count of one flow's credit. It keeps freed <= received <= limit.
type receiverCredit struct {
	limit, received, freed int64
	window, need           int64 // what the sender asks for: beyond the base, and as a limit
	borrowed               int64 // from the budget
}

// spend counts credit that the sender has used or returned.
func (g *receiverCredit) spend(cost int64) error {
	if cost > g.limit-g.received {
		return frame.Violation("it used %d bytes of credit where %d were left", cost, g.limit-g.received)
	}
	g.received += cost
	return nil
}

// renew raises the limit as far as the budget allows, and reports whether the sender's next message has to wait for
// memory. A flow that is stuck gets nothing new.
func (g *receiverCredit) renew(a *account, stuck bool) (noMemory bool) {
	var need, want int64
	if !stuck {
		want = min(g.window, maxWindow)
		if g.need-g.freed <= maxEntryCost { // a larger one waits until what is before it has been stored
			need = g.need - g.freed - baseCredit
		}
	}
	g.borrowed = a.resize(g.borrowed, max(g.limit-g.freed-baseCredit, 0), need, want)
	g.limit = g.freed + baseCredit + g.borrowed
	return g.borrowed < need && g.freed == g.received // until then, the bodies of earlier messages must keep coming
}

func (g *receiverCredit) release(a *account) { g.borrowed = a.resize(g.borrowed, 0, 0, 0) }

// A senderCredit is the sender's count of one flow's credit. It keeps spent <= limit.
type senderCredit struct {
	limit, spent     int64
	next             int64 // the cost of a message that was found not to fit
	window, need     int64 // what was last asked for
	used, usedBefore int64 // in this tick and the one before
}

func (a *senderCredit) left() int64 { return a.limit - a.spent }

func (a *senderCredit) spend(cost int64) {
	a.spent += cost
	a.used += cost
}

// wantedWindow covers the start of a backlog and about a second of recent traffic, so steady traffic never waits for credit.
func (a *senderCredit) wantedWindow(unread int64) int64 {
	wanted := min(2*unread, backlogAsk) + max(a.used, a.usedBefore)
	if wanted <= baseCredit/2 {
		return 0
	}
	return min(int64(1)<<bits.Len64(uint64(wanted-1)), maxWindow)
}

// ask returns a request for more, if one is due.
func (a *senderCredit) ask(wanted int64) (frame.Frame, bool) {
	need := a.need
	if a.next > max(a.left(), baseCredit) {
		need = a.spent + a.next
	}
	if wanted <= a.window && need == a.need {
		return frame.Frame{}, false
	}
	a.window, a.need = max(wanted, a.window), need
	return frame.Frame{Kind: frame.Want, Window: a.window, Need: a.need}, true
}

// returnUnused returns credit that has not been used lately, if there is enough of it.
func (a *senderCredit) returnUnused(wanted int64) (frame.Frame, bool) {
	spare := a.left() - max(baseCredit+wanted, a.next)
	if wanted*2 >= a.window && spare <= wanted {
		return frame.Frame{}, false
	}
	spare = max(spare, 0)
	a.window, a.spent = wanted, a.spent+spare
	return frame.Frame{Kind: frame.Want, Window: a.window, Need: a.need, Returned: spare}, true
}
