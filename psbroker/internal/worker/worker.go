// Package worker owns the goroutines of a broker.
package worker

import (
	"context"
	"sync"

	"github.com/postroad-mq/postroad/internal/fault"
)

// A Pool runs goroutines until it is closed. It is safe for concurrent use.
type Pool struct {
	node string
	ctx  context.Context
	stop context.CancelFunc

	mu      sync.Mutex // keeps Go from adding to running once Close is waiting for it
	running sync.WaitGroup
}

// NewPool returns the pool of the named node's broker.
func NewPool(node string) *Pool {
	ctx, stop := context.WithCancel(context.Background())
	return &Pool{node: node, ctx: ctx, stop: stop}
}

// Context returns a context that ends with Close.
func (p *Pool) Context() context.Context { return p.ctx }

// Go runs work, which must return once Context has ended. It reports false, and runs nothing, after Close.
func (p *Pool) Go(work func()) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return false
	}
	p.running.Go(work)
	return true
}

// Start is Go for work that can also be stopped by itself. stop returns once the work has.
func (p *Pool) Start(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(p.ctx)
	stopped := make(chan struct{})
	if !p.Go(func() { defer close(stopped); work(ctx) }) {
		close(stopped)
	}
	return func() { cancel(); <-stopped }
}

// Close ends Context, and waits for the goroutines.
func (p *Pool) Close() {
	p.mu.Lock()
	p.stop()
	p.mu.Unlock()
	p.running.Wait()
}

// Err returns the refusal for a request that comes after Close, and nil before it.
func (p *Pool) Err() error {
	if p.ctx.Err() == nil {
		return nil
	}
	return fault.New(fault.Closed, "node %s is stopping", p.node).WithRemedy("try again when it is back")
}
