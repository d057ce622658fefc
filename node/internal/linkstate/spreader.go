package linkstate

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/wake"
)

var sendAdverts = call.Method[[]advert, call.None]{Name: "links", Direct: true}

const (
	advertsPerCall = 256
	retryAfter     = time.Second
	// A hub rests for longer between rounds, so that its spokes coming and going cost it time in proportion to their number.
	restPerNeighbour = 2 * time.Millisecond
)

// A Spreader keeps a State current, and passes each new advert on to the neighbours.
type Spreader struct {
	state        *State
	channelState func(peer string) channel.State
	calls        *call.Exchange
	changed      wake.Signal
	newRoutes    wake.Signal

	mu   sync.Mutex // guards sent and its values; taken before the State's lock
	sent map[string]*progress
}

// progress is how much a neighbour has been sent in its current session.
type progress struct {
	serial  uint64
	sending bool
}

// NewSpreader returns a spreader that takes adverts at once, and sends them once it runs.
func NewSpreader(state *State, channelState func(peer string) channel.State, calls *call.Exchange) *Spreader {
	s := &Spreader{
		state: state, channelState: channelState, calls: calls,
		changed: wake.New(), newRoutes: wake.New(), sent: map[string]*progress{},
	}
	sendAdverts.Handle(calls, func(_ context.Context, _ call.Caller, adverts []advert) (call.None, error) {
		if state.merge(adverts) {
			s.Changed()
		}
		return call.None{}, nil
	})
	return s
}

// Changed says that the state of a channel, or the network file, has changed. It never blocks.
func (s *Spreader) Changed() { s.changed.Notify() }

// NewRoutes is notified whenever the routes have been computed again.
func (s *Spreader) NewRoutes() wake.Signal { return s.newRoutes }

// NewSession has a neighbour sent every advert again, since it may have restarted.
func (s *Spreader) NewSession(peer string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sent, peer)
	s.Changed()
}

// Run works until ctx ends.
func (s *Spreader) Run(ctx context.Context) {
	var senders sync.WaitGroup
	defer senders.Wait()
	for {
		neighbours := s.state.Routes().Network.Neighbours(s.state.self)
		s.state.update(s.down(neighbours))
		s.newRoutes.Notify()
		for _, peer := range neighbours {
			if s.channelState(peer) != channel.Up {
				continue
			}
			if p := s.startSending(peer); p != nil {
				senders.Go(func() { s.send(ctx, peer, p) })
			}
		}
		wake.Sleep(ctx, time.Duration(len(neighbours))*restPerNeighbour)
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
		}
	}
}

// down returns the neighbours that cannot be reached. An idle on-demand channel counts as usable.
func (s *Spreader) down(neighbours []string) (down []string) {
	for _, peer := range neighbours {
		if state := s.channelState(peer); state == channel.Down || state == channel.Paused {
			down = append(down, peer)
		}
	}
	return down
}

// startSending returns nil if the neighbour has every advert, or is being sent some.
func (s *Spreader) startSending(peer string) *progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sent[peer] == nil {
		s.sent[peer] = &progress{}
	}
	p := s.sent[peer]
	if p.sending || p.serial == s.state.latestSerial() {
		return nil
	}
	p.sending = true
	return p
}

func (s *Spreader) send(ctx context.Context, peer string, p *progress) {
	adverts, serial := s.state.since(p.serial) // only the sender changes p.serial
	for part := range slices.Chunk(adverts, advertsPerCall) {
		if _, err := sendAdverts.Call(ctx, s.calls.To(peer), part); err != nil {
			wake.Sleep(ctx, retryAfter)
			serial = p.serial
			break
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p.serial, p.sending = serial, false
	if serial != s.state.latestSerial() {
		s.Changed()
	}
}
