package native

import (
	"context"
	"sync"

	"github.com/postroad-mq/postroad/internal/wire"
)

const (
	// maxBacklogBytes is more than a client's window, so only a client that ignores the window stalls its reader.
	maxBacklogBytes = wire.MaxWindowBytes + wire.MaxFrameBytes
	// keepBacklogBytes is the largest buffer that is used again.
	keepBacklogBytes = 4 << 20
)

// A backlog passes numbered requests from a connection's reader to its worker, many at a time.
type backlog struct {
	mu     sync.Mutex
	frames []byte

	unsignalled   bool // the reader's own
	filled, taken chan struct{}
}

func newBacklog() backlog {
	return backlog{filled: make(chan struct{}, 1), taken: make(chan struct{}, 1)}
}

// add copies a frame. The worker may not see it until signal is called.
func (b *backlog) add(ctx context.Context, t wire.Type, payload []byte) error {
	b.mu.Lock()
	for len(b.frames) > maxBacklogBytes {
		b.mu.Unlock()
		b.signal()
		select {
		case <-b.taken:
		case <-ctx.Done():
			return ctx.Err()
		}
		b.mu.Lock()
	}
	start := len(b.frames)
	b.frames = append(wire.Begin(b.frames, t), payload...)
	wire.End(b.frames[start:])
	b.mu.Unlock()
	b.unsignalled = true
	return nil
}

func (b *backlog) signal() {
	if b.unsignalled {
		b.unsignalled = false
		notify(b.filled)
	}
}

// take waits for frames, and takes used back for refilling. It reports false once ctx has ended.
func (b *backlog) take(ctx context.Context, used []byte) ([]byte, bool) {
	if cap(used) > keepBacklogBytes {
		used = nil
	}
	select {
	case <-b.filled:
	case <-ctx.Done():
		return nil, false
	}
	b.mu.Lock()
	frames := b.frames
	b.frames = used[:0]
	b.mu.Unlock()
	notify(b.taken)
	return frames, true
}

func notify(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
