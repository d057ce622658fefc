package node

import (
	"context"
	"fmt"
	"time"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/wake"
)

// A node whose units fail again and again waits longer each time before it reopens them.
const (
	minReopenPause = 100 * time.Millisecond
	maxReopenPause = 10 * time.Second
)

// reopenAfterFailures replaces the instance whenever a unit that failed would work again. Nothing less is safe: a Tx
// has no rollback, so whatever the broker, channels and sessions remember of that unit may never have been committed.
func (n *Node) reopenAfterFailures(ctx context.Context, opts Options) {
	var pause time.Duration
	for {
		old, started := n.current(), time.Now()
		var cause error
		select {
		case <-ctx.Done():
			return
		case cause = <-old.units.Recovered():
		}
		if time.Since(started) > maxReopenPause {
			pause = 0
		}
		if !wake.Sleep(ctx, pause) {
			return
		}
		if err := old.close(); err != nil {
			old.log.Warn("the node did not close cleanly before it reopened", "error", err)
		}
		network := old.router.View().Network
		if network.Node(n.name).Client == "" {
			opts.ClientAddress = old.listeners.clientAddress() // the same port, if it was picked freely
		}
		for {
			pause = min(max(2*pause, minReopenPause), maxReopenPause)
			fresh, err := startInstance(network, n.name, opts, nil)
			if err == nil {
				fresh.events.Record(event.Event{Kind: event.UnitReopened, Text: fmt.Sprintf("reopened after a failure of %v", cause)})
				n.mu.Lock()
				n.running = fresh
				n.mu.Unlock()
				break
			}
			old.log.Error("the node did not reopen, and tries again", "error", err)
			if !wake.Sleep(ctx, pause) {
				return
			}
		}
	}
}
