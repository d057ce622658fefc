// Package memory is the one budget for what all gateways hold in memory on behalf of their clients: large frames that
// are still arriving, open transactions, and requests that wait for the store.
//
// A connection that needs more than is free waits its turn. While one waits, connections that hold memory and have
// stalled are ended, the longest stalled first.
package memory

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
)

const (
	// NodeBytes is the size of a node's budget.
	NodeBytes = 128 << 20
	// FreeBytes is what each account may hold outside the budget, so that small messages never wait.
	FreeBytes = 64 << 10

	// An account has stalled once it has waited stallTime for its next progressBytes, or for more memory.
	stallTime     = 3 * time.Second
	progressBytes = 32 << 10

	maxWait    = time.Minute
	checkEvery = 100 * time.Millisecond // for stalled accounts, while one waits
)

var (
	// ErrStalled is why a connection is ended when others need its memory.
	ErrStalled = fault.New(fault.Full, "the client stalled within a large message or transaction while others waited "+
		"for the node's memory, and that was not stored").WithRemedy("connect again, and send it without a pause")
	errNoMemory = fault.New(fault.Full, "other clients' large messages have filled the node's memory for %s", maxWait).
			WithRemedy("try again")
)

// A Budget is safe for concurrent use.
type Budget struct {
	size int

	mu      sync.Mutex // guards the rest, and the accounts' charged and evicted
	used    int
	holders map[*Account]struct{} // the accounts that are charged
	waiting []*request            // oldest first
}

type request struct {
	account *Account
	bytes   int // to be charged in all
	granted chan struct{}
}

// NewBudget returns a budget of size bytes. One account alone may hold more, so that any permitted message fits.
func NewBudget(size int) *Budget { return &Budget{size: size, holders: map[*Account]struct{}{}} }

// An Account is one connection's part of a budget. It is for one goroutine at a time.
type Account struct {
	budget *Budget
	evict  func()
	held   int

	charged int
	evicted bool

	moved  int                       // bytes read since the last progress
	waited time.Duration             // for those bytes
	since  atomic.Pointer[time.Time] // during a wait, when the stall would have begun; otherwise nil
}

// Open returns an empty account. evict must end its connection without blocking; the owner then calls Close.
func (b *Budget) Open(evict func()) *Account { return &Account{budget: b, evict: evict} }

// Reserve adds n bytes to the account, and waits for them if it must.
func (a *Account) Reserve(ctx context.Context, n int) error {
	if a.held+n > FreeBytes {
		if err := a.await(ctx, a.held+n); err != nil {
			return err
		}
	}
	a.held += n
	return nil
}

// TryReserve is for memory that only makes a connection faster. It never waits, and leaves half of the budget alone.
func (a *Account) TryReserve(n int) bool {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) > 0 || b.used+n > b.size/2 {
		return false
	}
	a.held += n
	b.charge(a, a.held)
	return true
}

// Release takes n bytes off the account.
func (a *Account) Release(n int) {
	a.held -= n
	if n == 0 || a.charged == 0 {
		return
	}
	b, charge := a.budget, a.held
	if charge <= FreeBytes {
		charge = 0
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.charge(a, charge)
	b.grant()
}

// Close releases everything.
func (a *Account) Close() { a.Release(a.held) }

// Read reads from the account's client, and notes how long that keeps the node waiting.
func (a *Account) Read(client io.Reader, p []byte) (int, error) {
	if a.charged == 0 {
		return client.Read(p)
	}
	since := time.Now().Add(-a.waited)
	a.since.Store(&since)
	n, err := client.Read(p)
	a.since.Store(nil)
	a.moved, a.waited = a.moved+n, time.Since(since)
	if a.moved >= progressBytes {
		a.moved, a.waited = 0, 0
	}
	return n, err
}

// await returns nil once the account is charged with bytes.
func (a *Account) await(ctx context.Context, bytes int) error {
	b, r := a.budget, &request{account: a, bytes: bytes, granted: make(chan struct{})}
	b.mu.Lock()
	if a.charged == 0 {
		a.moved, a.waited = 0, 0
		b.waiting = append(b.waiting, r)
	} else { // It goes first, because it cannot free what it has until it gets more.
		b.waiting = slices.Insert(b.waiting, 0, r)
	}
	b.grant()
	granted := a.charged == bytes
	b.mu.Unlock()
	if granted {
		return nil
	}

	a.since.Store(new(time.Now()))
	defer a.since.Store(nil)
	ctx, cancel := context.WithTimeoutCause(ctx, maxWait, errNoMemory)
	defer cancel()
	for ticks := time.Tick(checkEvery); ; {
		select {
		case <-r.granted:
			return nil
		case <-ticks:
			b.evictFor(r)
		case <-ctx.Done():
			return b.withdraw(r, context.Cause(ctx))
		}
	}
}

// withdraw returns cause, or nil if the request has been granted meanwhile.
func (b *Budget) withdraw(r *request, cause error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	at := slices.Index(b.waiting, r)
	if at < 0 {
		return nil
	}
	b.waiting = slices.Delete(b.waiting, at, at+1)
	b.grant()
	return cause
}

// grant serves the waiting requests in order, for as long as they fit. The caller holds mu.
func (b *Budget) grant() {
	for len(b.waiting) > 0 {
		r := b.waiting[0]
		if others := b.used - r.account.charged; others > 0 && others+r.bytes > b.size {
			return
		}
		b.charge(r.account, r.bytes)
		b.waiting = slices.Delete(b.waiting, 0, 1)
		close(r.granted)
	}
}

// charge sets what an account takes from the budget. The caller holds mu.
func (b *Budget) charge(a *Account, bytes int) {
	b.used += bytes - a.charged
	a.charged = bytes
	if bytes == 0 {
		delete(b.holders, a)
	} else {
		b.holders[a] = struct{}{}
	}
}

// evictFor ends as many stalled accounts as the waiting requests need. Only the first in line does that work.
func (b *Budget) evictFor(first *request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) == 0 || b.waiting[0] != first {
		return
	}
	missing := b.used - b.size
	for _, r := range b.waiting {
		missing += r.bytes - r.account.charged
	}
	type stall struct {
		account *Account
		lasted  time.Duration
	}
	var stalls []stall
	for a := range b.holders {
		if since := a.since.Load(); a.evicted {
			missing -= a.charged
		} else if since != nil && time.Since(*since) >= stallTime && a != first.account {
			stalls = append(stalls, stall{a, time.Since(*since)})
		}
	}
	slices.SortFunc(stalls, func(x, y stall) int { return cmp.Compare(y.lasted, x.lasted) })
	for _, s := range stalls {
		if missing <= 0 {
			return
		}
		missing -= s.account.charged
		s.account.evicted = true
		s.account.evict()
	}
}
