package native

import (
	"context"
	"slices"
	"sync"

	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/internal/wire"
	"github.com/postroad-mq/postroad/node/internal/gateway/memory"
)

const (
	// maxBacklogBytes is more than a client's window. So while the memory budget lasts, only a client that ignores
	// the window stalls its reader.
	maxBacklogBytes = wire.MaxWindowBytes + wire.MaxFrameBytes
	// backlogStep is how much a backlog may always hold, and how much more it reserves at a time.
	backlogStep = 256 << 10
	// keepBacklogBytes is the largest buffer that is used again.
	keepBacklogBytes = 4 << 20
)

// A backlog passes numbered requests from a connection's reader to its worker, many at a time.
type backlog struct {
	mu       sync.Mutex // guards frames, account and reserved
	frames   []byte
	account  *memory.Account
	reserved int // for frames

	unannounced   bool // the reader has added frames since it last woke the worker
	working       int  // reserved for the frames that the worker has
	filled, taken wake.Signal
}

func newBacklog(account *memory.Account) *backlog {
	return &backlog{account: account, filled: wake.New(), taken: wake.New()}
}

// add copies a frame. The worker may not see it until announce is called.
func (b *backlog) add(ctx context.Context, t wire.Type, payload []byte) error {
	for !b.tryAdd(t, payload) {
		b.announce()
		select {
		case <-b.taken:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	b.unannounced = true
	return nil
}

func (b *backlog) tryAdd(t wire.Type, payload []byte) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	start := len(b.frames)
	if start > backlogStep+b.reserved {
		more := start - b.reserved
		if start > maxBacklogBytes || !b.account.TryReserve(more) {
			return false
		}
		b.reserved += more
	}
	if len(payload) > cap(b.frames)-start {
		b.frames = slices.Grow(b.frames, start+len(payload)) // append would copy a large buffer four times to double it
	}
	b.frames = append(wire.Begin(b.frames, t), payload...)
	wire.End(b.frames[start:])
	return true
}

// announce wakes the worker if there is anything new for it.
func (b *backlog) announce() {
	if b.unannounced {
		b.unannounced = false
		b.filled.Notify()
	}
}

// take waits for frames, and takes used back for refilling. It reports false once ctx has ended.
func (b *backlog) take(ctx context.Context, used []byte) ([]byte, bool) {
	if cap(used) > keepBacklogBytes {
		used = nil
	}
	b.mu.Lock()
	b.account.Release(b.working)
	b.mu.Unlock()
	select {
	case <-b.filled:
	case <-ctx.Done():
		return nil, false
	}
	b.mu.Lock()
	frames := b.frames
	b.frames, b.working, b.reserved = used[:0], b.reserved, 0
	b.mu.Unlock()
	b.taken.Notify()
	return frames, true
}
