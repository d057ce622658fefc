package transfer

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/admin"
)

// After a failure that may pass, an inbox or outbox waits this long, doubling each time.
const (
	firstFolderRetry = 250 * time.Millisecond
	lastFolderRetry  = 10 * time.Second
)

// A worker is the goroutines of an inbox or an outbox, and what stands in its way.
type worker struct {
	problem atomic.Pointer[admin.Problem]
	stop    context.CancelFunc
	wg      sync.WaitGroup
}

func (w *worker) start(runs ...func(context.Context)) {
	ctx, stop := context.WithCancel(context.Background())
	w.stop = stop
	for _, run := range runs {
		w.wg.Go(func() { run(ctx) })
	}
}

// Close returns when the work has stopped. What is unfinished stays in its queue or folder.
func (w *worker) Close() {
	w.stop()
	w.wg.Wait()
}

// Problems says what blocks the work.
func (w *worker) Problems() []admin.Problem {
	if p := w.problem.Load(); p != nil {
		return []admin.Problem{*p}
	}
	return nil
}
