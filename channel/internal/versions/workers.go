package versions

import (
	"context"
	"sync"

	"github.com/postroad-mq/postroad/internal/message"
)

// maxWorkers bounds memory: making a delta takes up to about 50 MiB.
const maxWorkers = 2

// workers limits how many deltas are made or applied at once. Work on one target takes turns, so that it is done once
// and the others find its result.
type workers struct {
	slots chan struct{}

	mu   sync.Mutex // guards busy
	busy map[message.Hash]chan struct{}
}

func newWorkers() *workers {
	return &workers{slots: make(chan struct{}, maxWorkers), busy: map[message.Hash]chan struct{}{}}
}

// begin waits for the target's turn and for a slot. Unless it fails, call end afterwards.
func (w *workers) begin(ctx context.Context, target message.Hash) (end func(), err error) {
	mine := make(chan struct{})
	for other := w.claim(target, mine); other != nil; other = w.claim(target, mine) {
		select {
		case <-other:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	endTurn := func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.busy, target)
		close(mine)
	}
	select {
	case w.slots <- struct{}{}:
		return func() {
			<-w.slots
			endTurn()
		}, nil
	case <-ctx.Done():
		endTurn()
		return nil, ctx.Err()
	}
}

// claim takes the target's turn, or returns a channel that is closed when the present one ends.
func (w *workers) claim(target message.Hash, mine chan struct{}) (other chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	other = w.busy[target]
	if other == nil {
		w.busy[target] = mine
	}
	return other
}
