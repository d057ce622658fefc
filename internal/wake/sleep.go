package wake

import (
	"context"
	"time"
)

// Sleep waits for d, and reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool { return Signal(nil).Wait(ctx, d) }

// Wait waits for a notification, but no longer than d. It reports false if ctx ends first.
func (s Signal) Wait(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-s:
	case <-time.After(d):
	}
	return true
}
