// Package rollout brings pushed revisions of the network file to a node, and has the node run them.
//
// A revision takes this way:
//
//  1. The archive checks its signature and stores it. It comes from `config push`, a neighbour or a bundle.
//  2. The applier offers it to the spreader, which tells the neighbours. Those that lack it fetch a difference.
//  3. The applier checks the file against what the site allows, and applies it as a reload.
//  4. If that changes how the node connects, a trial confirms it or goes back.
//  5. The node's report travels hop by hop to the managing node, whose board keeps one for each node.
//
// The node's own network file is never written. At a start, Resume says whether that file or a revision is to run.
// Nothing here happens in a network without `managed_from`.
//
// Locks are taken in this order: applier, archive, spreader, board. None is held during a call to another node.
package rollout

import (
	"context"
	"crypto/x509"
	"log/slog"
	"sync"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

// Parts are what a rollout needs of its node.
type Parts struct {
	Unit     func() (*queue.Unit, error) // the one that stores revisions
	Channels Channels
	Calls    *call.Exchange
	Routes   call.Routes
	Identity *pki.Identity        // nil on a node with no channels and no TLS
	Network  func() *plan.Network // the one that runs
	// Apply reloads the node with a network, or changes nothing.
	Apply func(*plan.Network) error
	Event func(event.Event)
	Log   *slog.Logger
}

// Channels is the part of channel.Manager that a rollout uses.
type Channels interface {
	State(peer string) channel.State
	Wake(peer string)
	Reconnect(peer string)
	Visit(ctx context.Context, peer string, talk func(ask func(request []byte) ([]byte, error)) error) error
}

// A Rollout is one node's part in pushing the network file. It is safe for concurrent use.
type Rollout struct {
	applier  *applier
	spreader *spreader
	supplier *supplier
	fetcher  *fetcher
	ops      *operations
}

// New returns the rollout of a node that has started as Resume said.
func New(start *Start, parts Parts) *Rollout {
	self := start.self
	archive := newArchive(start, parts)
	board := newBoard(self, parts)
	supplier := newSupplier(archive, parts)
	fetcher := newFetcher(self, archive, parts)
	spreader := newSpreader(self, parts, supplier, fetcher, board)
	return &Rollout{
		applier: newApplier(start, parts, archive, spreader), spreader: spreader, supplier: supplier, fetcher: fetcher,
		ops: &operations{self: self, network: parts.Network, archive: archive, board: board},
	}
}

// Register adds the operations on revisions to mux.
func (r *Rollout) Register(mux admin.Mux) { r.ops.register(mux) }

// Run applies and spreads revisions until ctx ends.
func (r *Rollout) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { r.applier.run(ctx) })
	running.Go(func() { r.fetcher.runWhileExpired(ctx) })
	r.spreader.run(ctx)
	running.Wait()
}

// Reload reads the node's own file and its certificates again. If the file has been edited it runs from now on, until
// the next push. Otherwise a revision that runs goes on running.
func (r *Rollout) Reload() error { return r.applier.reload() }

// NewSession says that a neighbour has connected. process tells one start of it from another.
func (r *Rollout) NewSession(peer string, process uint64) { r.spreader.newSession(peer, process) }

// ChannelChanged says that the state of a channel has changed. It does not block.
func (r *Rollout) ChannelChanged(peer string) { r.spreader.channelChanged(peer) }

// AnswerVisitor serves a neighbour whose certificate has expired.
func (r *Rollout) AnswerVisitor(cert *x509.Certificate, request []byte) ([]byte, error) {
	return r.supplier.answerVisitor(cert, request)
}

// OwnFile returns the node's own network file as it was last read. Another start of the node begins from it.
func (r *Rollout) OwnFile() *plan.Network {
	r.applier.mu.Lock()
	defer r.applier.mu.Unlock()
	return r.applier.own
}
