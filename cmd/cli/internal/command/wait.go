package command

import (
	"context"
	"time"
)

// finishTimeout is how long an interrupted command waits for the confirmations that are under way.
const finishTimeout = 5 * time.Second

// WithGrace returns a context that ends finishTimeout after ctx does.
func WithGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	late, cancel := context.WithCancel(context.WithoutCancel(ctx))
	unwatch := context.AfterFunc(ctx, func() { time.AfterFunc(finishTimeout, cancel) })
	return late, func() {
		unwatch()
		cancel()
	}
}
