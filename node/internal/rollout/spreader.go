package rollout

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/postroad-mq/postroad/channel"
	"github.com/postroad-mq/postroad/internal/call"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/revision"
	"github.com/postroad-mq/postroad/internal/wake"
)

const (
	// A new revision is offered to one neighbour after another. If thousands fetched it and reported at one moment, a hub
	// would fall behind with its heartbeats, and their channels would go down.
	offerEvery = 15 * time.Millisecond
	offerBurst = 20

	minRetryPause = 50 * time.Millisecond
	maxRetryPause = 30 * time.Second
	// handOverTime is how long a node that is about to break its channels waits for its neighbours to fetch the revision.
	handOverTime = 5 * time.Second
)

// newsCall tells a neighbour which revision the caller offers, and returns the neighbour's. Whichever end has the older
// one then fetches. Towards the managing node it also carries reports.
var newsCall = call.Method[news, news]{Name: "revision.news", Direct: true}

type news struct {
	Serial  uint64            `json:"serial"`
	Reports []revision.Report `json:"reports,omitempty"`
}

// The spreader keeps each neighbour up to date, with a goroutine for each. It needs no route and no queue.
type spreader struct {
	self     string
	parts    Parts
	supplier *supplier
	fetcher  *fetcher
	board    *board
	pace     *rate.Limiter // of offers
	added    wake.Signal   // a neighbour needs its goroutine

	mu         sync.Mutex // guards what follows, and the fields of each neighbour
	neighbours map[string]*neighbour
	unstarted  []*neighbour
	sessions   uint64 // counts those of all neighbours
	reportsTo  string // the neighbour that has had the board's reports
}

type neighbour struct {
	name string
	work wake.Signal

	session  uint64 // the value of spreader.sessions when its latest began
	process  uint64
	informed bool // in this session it has been told of the revision told
	told     uint64
	offers   uint64 // the revision that it has
	refused  uint64 // the revision of its that this node would not have
	absent   bool   // it takes no part, because of its release or its file
	dial     bool   // there is news for which an idle channel is dialled, until it has been told
}

func newSpreader(self string, parts Parts, supplier *supplier, fetcher *fetcher, board *board) *spreader {
	s := &spreader{
		self: self, parts: parts, supplier: supplier, fetcher: fetcher, board: board, added: wake.New(),
		neighbours: map[string]*neighbour{}, pace: rate.NewLimiter(rate.Every(offerEvery), offerBurst),
	}
	newsCall.Handle(parts.Calls, s.answerNews)
	return s
}

func (s *spreader) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.added:
		}
		s.mu.Lock()
		for _, n := range s.unstarted {
			running.Go(func() { s.serve(ctx, n) })
		}
		s.unstarted = nil
		s.mu.Unlock()
	}
}

// update changes what is known of a neighbour, and has its goroutine look at that.
func (s *spreader) update(peer string, change func(*neighbour)) {
	if peer == s.self || s.parts.Network().ManagedFrom == "" {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.neighbours[peer]
	if n == nil {
		n = &neighbour{name: peer, work: wake.New()}
		s.neighbours[peer], s.unstarted = n, append(s.unstarted, n)
		s.added.Notify()
	}
	change(n)
	n.work.Notify()
}

func (s *spreader) newSession(peer string, process uint64) {
	s.update(peer, func(n *neighbour) {
		if n.process != process && s.reportsTo == peer {
			s.reportsTo = "" // It has restarted, and a relay keeps reports only in memory.
		}
		s.sessions++
		n.session, n.process, n.informed, n.absent, n.offers = s.sessions, process, false, false, 0
	})
}

// channelChanged also wakes the next hop's goroutine, as the way to the managing node may be another now.
func (s *spreader) channelChanged(peer string) {
	s.update(peer, func(*neighbour) {})
	s.wakeNextHop(false)
}

func (s *spreader) wakeNextHop(dial bool) {
	if hop, ok := s.nextHop(); ok {
		s.update(hop, func(n *neighbour) { n.dial = n.dial || dial })
	}
}

// nextHop returns the neighbour that leads to the managing node.
func (s *spreader) nextHop() (string, bool) {
	if manager := s.parts.Network().ManagedFrom; manager != "" && manager != s.self {
		return s.parts.Routes.NextHop(manager)
	}
	return "", false
}

// offer makes a revision, which may be nil, the one that neighbours get, and tells those that may not know.
func (s *spreader) offer(newest *revision.Signed) {
	isNew := s.supplier.offered.Swap(newest) != newest
	for _, peer := range s.parts.Network().Neighbours(s.self) {
		s.update(peer, func(n *neighbour) { n.dial = n.dial || isNew && n.offers < newest.Serial })
	}
}

// report sends this node's report on its way. Before the first push it waits for a channel that is up anyway.
func (s *spreader) report(r revision.Report) {
	if s.board.post(r, false) {
		s.wakeNextHop(r.Received > 0)
	}
}

func (s *spreader) answerNews(_ context.Context, from call.Caller, theirs news) (news, error) {
	network := s.parts.Network()
	if err := checkManaged(network, s.self); err != nil {
		return news{}, err
	}
	for _, r := range theirs.Reports {
		// A neighbour speaks only for itself and the nodes behind it.
		_, isMember := s.member(r.Node)
		if r.Node == s.self || network.Node(r.Node) == nil && !isMember || r.Node != from.Via && !s.parts.Routes.Behind(r.Node, from.Via) {
			continue
		}
		if s.board.post(r, r.Node != from.Via) {
			s.wakeNextHop(r.Received > 0)
		}
	}
	ours := news{Serial: s.serialFor(from.Via)}
	s.update(from.Via, func(n *neighbour) { n.offers, n.absent = theirs.Serial, false })
	return ours, nil
}

func (s *spreader) member(node string) (revision.Member, bool) {
	if offered := s.supplier.offered.Load(); offered != nil {
		return offered.Member(node)
	}
	return revision.Member{}, false
}

func (s *spreader) serialFor(peer string) uint64 {
	if offered := s.supplier.offerTo(peer); offered != nil {
		return offered.Serial
	}
	return 0
}

// serve is a neighbour's goroutine. It tries again by itself only while the channel is up.
func (s *spreader) serve(ctx context.Context, n *neighbour) {
	var retry <-chan time.Time
	for pause := minRetryPause; ; {
		select {
		case <-ctx.Done():
			return
		case <-n.work:
		case <-retry:
		}
		retry = nil
		err := s.tell(ctx, n)
		if err == nil {
			err = s.fetchIfNewer(ctx, n)
		}
		if err == nil {
			pause = minRetryPause
		} else if s.parts.Channels.State(n.name) == channel.Up {
			s.parts.Log.Debug("cannot exchange revisions", "peer", n.name, "error", err)
			retry, pause = time.After(pause), min(2*pause, maxRetryPause)
		}
	}
}

// tell sends what the neighbour does not know yet.
func (s *spreader) tell(ctx context.Context, n *neighbour) error {
	for {
		ours, seen, needed := s.nextNews(n)
		if !needed {
			return nil
		}
		if seen.informed && seen.offers < ours.Serial {
			if err := s.pace.Wait(ctx); err != nil {
				return err
			}
		}
		theirs, err := newsCall.Call(ctx, s.parts.Calls.To(n.name), ours)
		absent := errors.Is(err, fault.NotFound) || errors.Is(err, fault.Denied)
		s.mu.Lock()
		if err != nil && len(ours.Reports) > 0 {
			s.reportsTo = ""
		}
		if n.session == seen.session && (err == nil || absent) {
			n.informed, n.told, n.offers, n.absent = true, ours.Serial, max(n.offers, theirs.Serial), absent
		}
		s.mu.Unlock()
		if err != nil && !absent {
			return err
		}
	}
}

// nextNews returns what to tell a neighbour now, if anything, and a copy of what was known of it. A channel that it
// dials brings the neighbour's goroutine back here when its state changes, also if a reload has ended that dial.
func (s *spreader) nextNews(n *neighbour) (ours news, seen neighbour, needed bool) {
	state := s.parts.Channels.State(n.name)
	hop, _ := s.nextHop()
	ours.Serial = s.serialFor(n.name)
	s.mu.Lock()
	defer s.mu.Unlock()
	seen = *n
	if state == channel.Idle && n.dial && !n.absent {
		s.parts.Channels.Wake(n.name)
	}
	if state != channel.Up || n.absent {
		return ours, seen, false
	}
	if hop == n.name {
		if s.reportsTo != hop {
			s.reportsTo = hop
			s.board.resendAll()
		}
		ours.Reports = s.board.takeUnsent()
	}
	needed = !n.informed || n.told != ours.Serial || len(ours.Reports) > 0
	n.dial = n.dial && needed
	return ours, seen, needed
}

func (s *spreader) fetchIfNewer(ctx context.Context, n *neighbour) error {
	s.mu.Lock()
	offers, refused := n.offers, n.refused
	s.mu.Unlock()
	if offers <= s.fetcher.archive.serial() || offers == refused {
		return nil
	}
	err := s.fetcher.fetch(ctx, n.name, func(request fetchRequest) ([]byte, error) {
		return fetchCall.Call(ctx, s.parts.Calls.To(n.name).Waking(), request)
	})
	if errors.Is(err, errRefused) {
		s.update(n.name, func(n *neighbour) { n.refused = offers })
		return nil
	}
	return err
}

// handOver waits a little for the connected neighbours to have the offered revision.
func (s *spreader) handOver(ctx context.Context) {
	peers := s.parts.Network().Neighbours(s.self)
	ctx, cancel := context.WithTimeout(ctx, handOverTime+time.Duration(len(peers))*offerEvery)
	defer cancel()
	for _, peer := range peers {
		for s.parts.Channels.State(peer) == channel.Up && s.lacksOffer(peer) && wake.Sleep(ctx, 10*time.Millisecond) {
		}
	}
}

func (s *spreader) lacksOffer(peer string) bool {
	serial := s.serialFor(peer)
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.neighbours[peer]
	return n != nil && !n.absent && n.offers < serial
}

// sessionCount returns how many sessions have begun, and that count at the start of a neighbour's latest.
func (s *spreader) sessionCount(peer string) (all, atLatest uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.neighbours[peer]; n != nil {
		atLatest = n.session
	}
	return s.sessions, atLatest
}
