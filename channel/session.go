package channel

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/channel/internal/flow"
	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/channel/internal/link"
	"github.com/postroad-mq/postroad/internal/admin"
	"github.com/postroad-mq/postroad/internal/pki"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/queue"
)

// answerBacklog is how many frames may wait for the sending loop before the peer is no longer read.
const answerBacklog = 64

// A session drives the state machines of one link. Each direction has its own goroutine, so reading the store never
// holds up what arrives. Anything that waits for a commit runs as a job, on neither.
type session struct {
	*handshake
	peer   string
	began  time.Time
	digest atomic.Pointer[string] // of the peer's network file

	store      *store
	cancelJobs context.CancelFunc // of those that may take long

	sending, receiving *loop
	sender             *flow.Sender
	receiver           *flow.Receiver
	calls              *calls
	answers            chan *frame.Frame // from the peer's receiver, for the sender

	grownMu sync.Mutex               // guards grown
	grown   map[flow.Source]struct{} // flows with new messages that the sender has yet to hear of

	ended chan struct{} // closed when no flow is attached and no intake is in use

	interrupted []admin.Transfer // the bodies that were partly sent; set before ended is closed
}

func (m *Manager) newSession(peer string, history *peerHistory, h *handshake) *session {
	ctx, cancel := context.WithCancel(context.Background())
	s := &session{
		store: m.newStore(ctx, peer, history, &h.exchange), cancelJobs: cancel,
		handshake: h, peer: peer, began: time.Now(), sending: newLoop(), receiving: newLoop(),
		answers: make(chan *frame.Frame, answerBacklog), grown: map[flow.Source]struct{}{}, ended: make(chan struct{}),
	}
	s.digest.Store(&h.theirs.Digest)
	s.sender = flow.NewSender(s.sending, h.link, h.out, peer)
	s.receiver = flow.NewReceiver(s.receiving, h.link, h.in, s.store, m.budget, m.opts.Self)
	s.calls = newCalls(h, s.sending.wake, func(ctx context.Context, name string, request []byte) ([]byte, error) {
		reply, err := m.opts.Host.Answer(ctx, peer, name, request)
		// A reload ends a revoked peer's session only a moment later. Until then it must learn nothing new.
		if peer != m.opts.Self && slices.Contains(m.network.Load().Revoked, pki.Serial(h.link.PeerCertificate())) {
			return nil, errNotUp(peer)
		}
		return reply, err
	})
	return s
}

// run returns when the link has ended and the store is no longer used. Call configure first.
func (s *session) run(flows []*queue.Flow) {
	var receiving sync.WaitGroup
	receiving.Go(s.receive)
	s.send(flows)
	receiving.Wait()
	close(s.ended)
	s.calls.stop()
}

func (s *session) send(flows []*queue.Flow) {
	defer s.sending.finishJobs()
	defer s.sender.Stop()
	defer s.cancelJobs()
	sources := make([]flow.Source, len(flows))
	for i, f := range flows {
		sources[i] = s.store.source(f)
	}
	s.sending.runPosted()
	s.sender.Start(sources)
	for {
		if s.sender.Pump() {
			s.sending.wake.Notify()
		}
		s.calls.pump()
		select {
		case <-s.link.Done():
			s.interrupted = slices.DeleteFunc(s.sender.Transfers(), func(t admin.Transfer) bool { return t.Done == 0 })
			return
		case <-s.link.Wake():
		case <-s.sending.wake:
			s.sending.runPosted()
		case f := <-s.answers:
			s.closeOnError(s.sender.Handle(f))
		}
	}
}

func (s *session) receive() {
	defer s.receiving.finishJobs()
	defer s.receiver.Stop()
	for {
		pieces := s.link.Pieces()
		if s.receiver.Full() {
			pieces = nil
		}
		select {
		case <-s.link.Done():
			return
		case <-s.receiving.wake:
			s.receiving.runPosted()
		case f := <-s.link.Control():
			s.closeOnError(s.dispatch(f, true))
		case f := <-pieces:
			s.closeOnError(s.dispatch(f, false))
		}
	}
}

func (s *session) closeOnError(err error) {
	if err != nil {
		s.link.Close(err.Error())
	}
}

func (s *session) dispatch(raw link.Frame, control bool) error {
	if s.ending() {
		return nil
	}
	f, err := frame.Decode(raw.Data)
	if f.Data == nil {
		raw.Release()
	}
	switch {
	case err != nil:
		return err
	case f.Kind == frame.Hello, control && f.Kind == frame.Chunk, !control && f.Kind != frame.Chunk && f.Kind != frame.Batch:
		return frame.Violation("a frame of kind %d is out of place", f.Kind)
	case f.Kind.ForReceiver():
		return s.receiver.Handle(&f, raw.Release)
	case f.Kind.ForSender():
		select {
		case s.answers <- &f:
		case <-s.link.Done():
		}
	case f.Kind == frame.Digest:
		s.digest.Store(new(frame.Line(f.Text)))
	default:
		return s.calls.handle(&f)
	}
	return nil
}

func (s *session) ending() bool {
	select {
	case <-s.link.Done():
		return true
	default:
		return false
	}
}

// sendable takes no lock but its own, and posts each flow once however often it grows.
func (s *session) sendable(f flow.Source) {
	s.grownMu.Lock()
	defer s.grownMu.Unlock()
	if _, posted := s.grown[f]; posted {
		return
	}
	s.grown[f] = struct{}{}
	s.sending.Post(func() {
		s.grownMu.Lock()
		delete(s.grown, f)
		s.grownMu.Unlock()
		s.sender.Sendable(f)
	})
}

// configure applies the settings that can change while the session runs. It returns when to call it again, or the
// zero time.
func (s *session) configure(channel *plan.Channel, line plan.Bandwidth, now time.Time) (next time.Time) {
	limit, next := channel.BandwidthAt(now)
	limit = min(limit, line)
	hold := limit == 0
	if hold {
		limit = line // for priority 9
	}
	if limit == plan.NoCap {
		limit = 0
	}
	s.link.SetBandwidth(int64(limit))
	s.sending.Post(func() { s.sender.Configure(channel.ChunkSize, hold) })
	return next
}

// idleSince returns when a message last moved in either direction, or the present time if any is waiting to.
func (s *session) idleSince() time.Time {
	out, _ := askLoop(s.sending, s.link.Done(), s.sender.IdleSince)
	in, _ := askLoop(s.receiving, s.link.Done(), s.receiver.IdleSince)
	if out.After(in) {
		return out
	}
	return in
}

func (s *session) transfers() []admin.Transfer {
	rows, _ := askLoop(s.sending, s.link.Done(), s.sender.Transfers)
	in, _ := askLoop(s.receiving, s.link.Done(), s.receiver.Transfers)
	rows = append(rows, in...)
	for i := range rows {
		rows[i].Peer = s.peer
	}
	return rows
}
