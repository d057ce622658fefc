package rollout

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/revision"
	"github.com/postroad-mq/postroad/internal/wake"
)

// A node whose certificate has expired asks for a newer revision at first after minVisitPause, and then ever more seldom.
const (
	minVisitPause = time.Second
	maxVisitPause = 5 * time.Minute
)

// The fetcher gets revisions from neighbours, one at a time. A fetch that was cut off goes on where it stopped.
type fetcher struct {
	self    string
	parts   Parts
	archive *archive

	turn    chan struct{} // held by the fetch that is under way; guards partial
	partial partial
}

// partial is the pieces that have come so far.
type partial struct {
	peer string
	base *revision.Signed
	of   packing
	data []byte
}

// errRefused wraps the reason why a fetched revision was not taken. Fetching it again would not help.
var errRefused = errors.New("refused")

func newFetcher(self string, archive *archive, parts Parts) *fetcher {
	return &fetcher{self: self, parts: parts, archive: archive, turn: make(chan struct{}, 1)}
}

// fetch gets a neighbour's revision, if that is newer than this node's.
func (f *fetcher) fetch(ctx context.Context, peer string, ask func(fetchRequest) ([]byte, error)) error {
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	base := f.archive.newest.Load()
	if f.partial.peer != peer || f.partial.base != base {
		f.partial = partial{peer: peer, base: base}
	}
	from := origin{peer: peer, name: peer}
	for len(f.partial.data) == 0 || len(f.partial.data) < f.partial.of.size {
		request := fetchRequest{Offset: len(f.partial.data)}
		if base != nil {
			request.Serial, request.Hash = base.Serial, base.Hash
		}
		reply, err := ask(request)
		if err != nil || len(reply) == 0 {
			return err
		}
		if err := f.partial.add(reply); errors.Is(err, fault.Invalid) {
			return errors.Join(errRefused, f.archive.refuse(from, err))
		} else if err != nil {
			return err
		}
	}
	whole := f.partial
	f.partial = partial{}
	if !whole.of.isDifference {
		base = nil
	}
	s, err := revision.Unpack(whole.data, base)
	if err != nil {
		return errors.Join(errRefused, f.archive.refuse(from, err))
	}
	err = f.archive.accept(ctx, s, from)
	if errors.Is(err, fault.Denied) || errors.Is(err, fault.Conflict) {
		return errors.Join(errRefused, err)
	}
	return err
}

// add appends a piece. After an error, the next fetch starts afresh.
func (p *partial) add(reply []byte) error {
	next, err := decodePiece(reply)
	had := p.data
	p.data = nil
	switch {
	case err != nil:
		return err
	case len(had) > 0 && next.of != p.of:
		return errors.New("a newer revision has come meanwhile")
	case len(next.data) == 0 || len(next.data) != min(pieceBytes, next.of.size-len(had)):
		return fault.New(fault.Invalid, "a piece of the revision has the wrong size")
	}
	p.of, p.data = next.of, append(had, next.data...)
	return nil
}

// runWhileExpired visits the neighbours whenever the node's certificate has expired, as it then has no channels.
func (f *fetcher) runWhileExpired(ctx context.Context) {
	pause := minVisitPause
	for wake.Sleep(ctx, pause) {
		network := f.parts.Network()
		if network.ManagedFrom == "" || f.parts.Identity == nil || !errors.Is(f.parts.Identity.Check(time.Now()), pki.ErrExpired) {
			pause = minVisitPause
			continue
		}
		pause = min(2*pause, maxVisitPause)
		for _, c := range network.ChannelsOf(f.self) {
			if len(c.LinesFrom(f.self)) == 0 {
				continue
			}
			if err := f.visit(ctx, c.Peer(f.self)); err != nil && ctx.Err() == nil {
				f.parts.Log.Warn("cannot ask for a new certificate", "peer", c.Peer(f.self), "error", err)
			}
		}
	}
}

func (f *fetcher) visit(ctx context.Context, peer string) error {
	return f.parts.Channels.Visit(ctx, peer, func(ask func([]byte) ([]byte, error)) error {
		return f.fetch(ctx, peer, func(request fetchRequest) ([]byte, error) {
			encoded, err := json.Marshal(request)
			if err != nil {
				return nil, err
			}
			return ask(encoded)
		})
	})
}
