package flow

import (
	"fmt"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/channel/internal/pack"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/transfer"
)

const (
	tick = time.Second
	// closeAfter is long, because the first message of a closed flow waits a round trip for the marks.
	closeAfter     = 10 * time.Minute
	minReopenDelay = 2 * time.Second
	maxReopenDelay = 30 * time.Second
)

// A Sender is the sending half of a session.
type Sender struct {
	loop   Loop
	wire   wire
	packer *pack.Packer
	peer   string

	chunkBytes int
	flows      []*outflow // in the order in which they came
	offers     []*outflow // those of them that are offers
	bySource   map[Source]*outflow
	byNumber   map[uint64]*outflow // those that the peer knows
	last       uint64
	scheduler  scheduler
	uploads    transfer.Uploads

	usedAt      time.Time
	ticking     bool
	drainedSent bool // the peer was told that nothing is left, and no flow has opened since
	stopped     bool
}

type phase uint8

const (
	closed   phase = iota // waiting to be opened
	opening               // waiting for the marks
	resuming              // dropping what the marks cover
	open
)

// An outflow is one flow at its sender.
type outflow struct {
	*Sender
	source   Source
	deltas   DeltaSource // the source, if it is one
	offer    OfferSource // likewise
	name     queue.FlowID
	priority uint8 // for the scheduler
	attempt

	delivered      []delivery
	unread         int64
	unsent, ready  bool   // as the scheduler knows it
	busy           bool   // a job has the source
	reportedReason string // what the source was told of being blocked
	usedAt         time.Time
	reopenDelay    time.Duration // set from an eviction until the next progress
	reopenAt       time.Time
}

// An attempt is what lasts from one Open of a flow to its end.
type attempt struct {
	phase  phase
	number uint64
	epochs []uint64
	marks  []queue.Mark

	credit    senderCredit
	exhausted bool        // the source gave nothing, and will say when it has more
	batch     frame.Frame // what is left of the batch that is being sent
	batches   uint64

	sent, acked, removed uint64 // the last message that was read, that the peer has, and that the source was told of
	withdrawals          []withdrawal

	// The backlog that a flow opens with counts as unsent until the peer has stored it. So after an outage, priority 9
	// is stored first and priority 0 last. Later messages count only until they are sent, or a trickle of them would
	// stop every lower priority.
	caughtUp   bool
	backlogEnd uint64

	blocked    string
	blockedSeq uint64 // the message that the peer is waiting to store

	bodies  []*outBody // messages with a spooled body that are not acknowledged, in order
	asked   []*outBody // those whose body the peer has asked for, in order
	unasked int
}

// A withdrawal is a message that was sent, and that the peer is to pass over.
type withdrawal struct {
	seq    uint64
	reason string
}

// NewSender returns a sender to peer. Call Configure and Start before anything else.
func NewSender(loop Loop, link Link, packer *pack.Packer, peer string) *Sender {
	return &Sender{
		loop: loop, wire: wire{link: link}, packer: packer, peer: peer, usedAt: loop.Now(),
		bySource: map[Source]*outflow{}, byNumber: map[uint64]*outflow{}, uploads: transfer.Uploads{},
	}
}

// Configure sets the size of the largest piece, and whether everything below priority 9 is held.
func (s *Sender) Configure(chunkBytes int, hold bool) {
	s.chunkBytes, s.scheduler.hold = chunkBytes, hold
	for _, f := range s.flows {
		f.step()
	}
}

// Start takes every flow that holds messages for the peer.
func (s *Sender) Start(sources []Source) {
	for _, source := range sources {
		s.Sendable(source)
	}
	s.keepTicking()
}

// Sendable says that a flow has more to read.
func (s *Sender) Sendable(source Source) {
	f := s.bySource[source]
	if f == nil {
		if s.stopped || source.Held() == 0 {
			return
		}
		f = s.addFlow(source)
	}
	f.unread, f.exhausted = source.Unread(), false
	f.step()
}

func (s *Sender) addFlow(source Source) *outflow {
	f := &outflow{Sender: s, source: source, name: source.ID(), priority: source.ID().Priority, usedAt: s.loop.Now()}
	f.deltas, _ = source.(DeltaSource)
	if offer, ok := source.(OfferSource); ok {
		f.offer, f.priority, s.offers = offer, background, append(s.offers, f)
	}
	s.flows, s.bySource[source] = append(s.flows, f), f
	s.keepTicking()
	return f
}

// Stop ends every flow. Each is detached once its job has finished.
func (s *Sender) Stop() {
	s.stopped = true
	for _, f := range s.flows {
		f.endAttempt()
		f.step()
	}
}

// IdleSince returns when the last message moved, or the present time if any is unsent or unacknowledged.
func (s *Sender) IdleSince() time.Time {
	if slices.ContainsFunc(s.flows, func(f *outflow) bool { return !f.idle() }) {
		return s.loop.Now()
	}
	return s.usedAt
}

// Handle takes a frame from the peer's Receiver. An error ends the session.
func (s *Sender) Handle(in *frame.Frame) error {
	f := s.byNumber[in.Flow]
	switch {
	case in.Flow > s.last:
		return frame.Violation("it speaks of flow %d, which was never opened", in.Flow)
	case f == nil:
		return nil // it crossed a Close
	case in.Kind != frame.Mark && in.Seq > f.sent:
		return frame.Violation("it speaks of message %d where %d was the last sent", in.Seq, f.sent)
	}
	if err := f.handle(in); err != nil {
		return err
	}
	f.step()
	return nil
}

func (f *outflow) handle(in *frame.Frame) error {
	switch in.Kind {
	case frame.Mark:
		if f.phase != opening || len(f.marks) == len(f.epochs) || f.epochs[len(f.marks)] != in.Epoch || in.Seq > maxSeq {
			return frame.Violation("it sent a mark that was not asked for")
		}
		f.marks = append(f.marks, queue.Mark{Position: queue.Position{Epoch: in.Epoch, Seq: in.Seq}, ID: in.Text})
	case frame.Opened:
		if f.phase != opening || len(f.marks) != len(f.epochs) {
			return frame.Violation("it opened a flow twice, or without its marks")
		}
		f.resume()
	case frame.Ack:
		f.credit.limit = max(f.credit.limit, in.Limit)
		if in.Seq > f.acked {
			f.acked, f.reopenDelay = in.Seq, 0
			f.dropAckedBodies()
			f.noteActivity()
		}
	case frame.Blocked:
		f.blocked, f.blockedSeq = frame.Line(in.Text), in.Seq
		f.dropRemovedBlocker()
	case frame.Refuse:
		if len(f.withdrawals) > maxWindow/entryCost*2 {
			return frame.Violation("it refuses more messages than it can hold")
		}
		f.abandon(in.Seq, fmt.Sprintf("refused by %s: %s", f.peer, frame.Line(in.Text)))
	case frame.Bases:
		f.makeDelta(in)
	case frame.Fetch, frame.FetchDelta:
		return f.fetch(in)
	case frame.Evict:
		f.endAttempt()
		f.blocked = frame.Line(in.Text)
		f.backOffReopen()
	}
	return nil
}

func (f *outflow) noteActivity() {
	f.usedAt = f.loop.Now()
	f.Sender.usedAt = f.usedAt
}

func (f *outflow) idle() bool { return f.phase == open && f.unread == 0 && f.acked == f.sent }

// step starts the job that is due, unless one is running, and brings the scheduler and the peer up to date.
func (f *outflow) step() {
	switch {
	case f.busy:
	case f.removed < f.acked:
		f.removeAcked()
	case f.stopped:
		f.source.Detach()
	case len(f.withdrawals) > 0:
		f.commitWithdrawals()
	case f.phase == closed && !f.loop.Now().Before(f.reopenAt):
		f.open()
	}
	if f.stopped {
		f.scheduler.set(f, false, false)
		return
	}
	moving := f.phase != closed && f.blocked == ""
	held := f.scheduler.hold && f.priority != urgent
	chunks, cutting := f.nextBody() != nil, len(f.batch.Data) > 0
	if !f.caughtUp && f.phase == open && f.unread == 0 {
		f.caughtUp, f.backlogEnd = true, f.sent
	}
	f.scheduler.set(f, moving && (f.phase != open || f.unread > 0 || cutting || chunks || f.unasked > 0 || f.acked < f.backlogEnd),
		cutting || moving && (chunks || f.readable()))
	if moving && !held {
		if want, due := f.credit.ask(f.wantedWindow()); due {
			f.send(want)
		}
	}
	reason := f.blocked
	if reason == "" && held && f.unsent {
		reason = fmt.Sprintf("the bandwidth of the channel to %s is 0 now, which holds everything below priority 9", f.peer)
	}
	if reason != f.reportedReason && f.phase != resuming {
		f.reportedReason = reason
		f.source.SetBlocked(reason)
	}
}

func (f *outflow) removeAcked() {
	seq, delivered := f.acked, f.delivered
	f.removed, f.delivered = seq, nil
	f.run(func() {
		for _, d := range delivered {
			f.deltas.Delivered(d.header, d.savedBytes)
		}
		f.source.Ack(seq)
	}, func() {})
}

func (f *outflow) readable() bool {
	return f.phase == open && f.unread > 0 && !f.exhausted && f.credit.left() >= max(f.credit.next, entryCost)
}

// wantedWindow is 0 after an eviction, so that a flow which is still stuck does not send its backlog again and again.
func (f *outflow) wantedWindow() int64 {
	if f.reopenDelay > 0 || f.scheduler.hold && f.priority != urgent {
		return 0
	}
	return f.credit.wantedWindow(f.unread)
}

func (f *outflow) send(out frame.Frame) {
	out.Flow = f.number
	f.wire.control(out)
}

// run starts a job. then is left out if the attempt has ended meanwhile.
func (f *outflow) run(work, then func()) {
	number := f.number
	f.busy = true
	f.loop.Go(work, func() {
		f.busy = false
		if f.number == number && number != 0 {
			then()
		}
		f.step()
	})
}

func (f *outflow) open() {
	if len(f.byNumber) >= maxFlows && !f.closeOneFlow() {
		f.blocked = fmt.Sprintf("%d other flows to %s are open, which is the limit", maxFlows, f.peer)
		f.reopenAt = f.loop.Now().Add(tick / 2)
		return
	}
	epochs := f.source.Epochs()
	if len(epochs) > frame.MaxEpochs { // only the oldest can have been sent, and the receiver drops repeats anyway
		epochs = append(epochs[:frame.MaxEpochs-1], epochs[len(epochs)-1])
	}
	f.last++
	f.attempt = attempt{phase: opening, number: f.last, epochs: epochs, credit: senderCredit{limit: baseCredit}}
	f.byNumber[f.number], f.drainedSent = f, false
	kind := frame.Open
	if f.offer != nil {
		kind = frame.Offer
	}
	f.send(frame.Frame{Kind: kind, Name: f.name, Epochs: epochs})
}

// closeOneFlow closes a flow that is idle or blocked, if there is one.
func (s *Sender) closeOneFlow() bool {
	var stuck *outflow
	for _, f := range s.flows {
		switch {
		case f.busy:
		case f.idle():
			f.close()
			return true
		case stuck == nil && f.phase != closed && f.blocked != "":
			stuck = f
		}
	}
	if stuck != nil {
		stuck.send(frame.Frame{Kind: frame.Close})
		stuck.endAttempt()
		stuck.backOffReopen()
		stuck.step()
	}
	return stuck != nil
}

// backOffReopen keeps a closed flow closed for a while, and longer each time.
func (f *outflow) backOffReopen() {
	f.reopenDelay = min(max(2*f.reopenDelay, minReopenDelay), maxReopenDelay)
	f.reopenAt = f.loop.Now().Add(f.reopenDelay)
}

func (f *outflow) resume() {
	marks := f.marks
	f.phase, f.epochs, f.marks = resuming, nil, nil
	f.reportedReason = "" // Resume clears it
	f.run(func() { f.source.Resume(marks) }, func() { f.phase, f.unread = open, f.source.Unread() })
}

// endAttempt ends the attempt. What the peer has acknowledged is still to be removed.
func (f *outflow) endAttempt() {
	delete(f.byNumber, f.number)
	for _, b := range f.asked {
		f.uploads.Leave(b.upload)
	}
	f.attempt = attempt{sent: f.acked, acked: f.acked, removed: f.removed, blocked: f.blocked}
}

// close forgets a flow that has no job.
func (f *outflow) close() {
	if f.phase != closed {
		f.send(frame.Frame{Kind: frame.Close})
	}
	f.endAttempt()
	f.scheduler.set(f, false, false)
	f.source.Detach()
	delete(f.bySource, f.source)
	same := func(other *outflow) bool { return other == f }
	f.flows, f.offers = slices.DeleteFunc(f.flows, same), slices.DeleteFunc(f.offers, same)
}

// abandon has a message that was sent dead-lettered, if it is still there, and then passed over by the peer.
func (f *outflow) abandon(seq uint64, reason string) {
	f.withdrawals = append(f.withdrawals, withdrawal{seq, reason})
	f.withdraw(seq)
}

// dropRemovedBlocker withdraws the message that the peer is waiting to store, if that has expired or was purged.
func (f *outflow) dropRemovedBlocker() {
	if seq := f.blockedSeq; seq > f.acked && !f.source.Holds(seq) {
		f.blockedSeq = 0
		f.abandon(seq, "")
	}
}

// commitWithdrawals tells the peer only after the commit: once its mark has passed a message, a crash here must not bring
// that message back, because it would then be taken for delivered.
func (f *outflow) commitWithdrawals() {
	withdrawals := f.withdrawals
	f.withdrawals = nil
	var err error
	f.run(func() {
		results := make(chan error, len(withdrawals))
		for _, l := range withdrawals {
			f.source.Abandon(l.seq, l.reason, func(err error) { results <- err })
		}
		for range withdrawals {
			if failed := <-results; failed != nil {
				err = failed
			}
		}
	}, func() {
		if err != nil {
			f.send(frame.Frame{Kind: frame.Close}) // the messages are still there, so the flow starts afresh
			f.endAttempt()
			f.blocked = err.Error()
			f.backOffReopen()
			return
		}
		for _, l := range withdrawals {
			f.send(frame.Frame{Kind: frame.Gone, Seq: l.seq})
		}
	})
}

// keepTicking runs the timer, which a session without flows does not need.
func (s *Sender) keepTicking() {
	if !s.ticking {
		s.ticking = true
		s.loop.After(tick, s.tick)
	}
}

func (s *Sender) tick() {
	if s.stopped {
		return
	}
	now := s.loop.Now()
	for _, f := range slices.Clone(s.flows) {
		if s.bySource[f.source] == f { // an earlier one may have taken its place
			f.tick(now)
		}
	}
	if !s.drainedSent && !slices.ContainsFunc(s.flows, func(f *outflow) bool { return f.source.Held() > 0 }) {
		s.drainedSent = true
		s.wire.control(frame.Frame{Kind: frame.Drained})
	}
	s.ticking = false
	if len(s.flows) > 0 {
		s.keepTicking()
	}
}

func (f *outflow) tick(now time.Time) {
	if !f.idle() {
		f.unread, f.exhausted = f.source.Unread(), false // a purge or a pause gives no notice
		f.dropRemovedBlocker()
		f.dropRemovedBodies()
	}
	// A paused queue is idle and yet holds messages. It stays, so that the peer keeps their parts.
	unused := f.idle() && now.Sub(f.usedAt) > closeAfter || f.phase == closed || f.phase == opening && f.blocked != ""
	if (unused || f.offer != nil) && !f.busy && f.removed == f.acked && f.source.Held() == 0 {
		f.close()
		return
	}
	if f.phase == open {
		if f.unread == 0 {
			f.credit.next = 0
		}
		if want, due := f.credit.returnUnused(f.wantedWindow()); due {
			f.send(want)
		}
		f.credit.used, f.credit.usedBefore = 0, f.credit.used
	}
	f.step()
}
