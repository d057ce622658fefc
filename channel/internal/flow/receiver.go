package flow

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/channel/internal/pack"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/transfer"
)

const (
	retryEvery       = time.Second
	memoryRetryEvery = 100 * time.Millisecond
	// maxOpeningEpochs is the most marks that a session may be waiting for at once.
	maxOpeningEpochs = 16 * frame.MaxEpochs
)

// A Store is the receiver's node. It is called from jobs only.
type Store interface {
	// Intake returns where a flow is stored, or why it has to wait.
	Intake(name queue.FlowID) (Intake, error)
	// OfferIntake is Intake for an offer; see OfferSource. Its Accept is never called.
	OfferIntake(name queue.FlowID) (Intake, error)
	// DropParts removes what is left of bodies from this peer, except those that are arriving.
	DropParts()
}

// A Receiver is the receiving half of a session.
type Receiver struct {
	loop   Loop
	wire   wire
	packer *pack.Packer
	store  Store
	self   string

	account   account
	flows     map[uint64]*inflow
	last      uint64
	closing   map[queue.FlowID]int // flows that have ended and still have a job
	unclosed  int                  // the sum of closing
	opening   int                  // epochs whose marks are still to be sent
	downloads *transfer.Downloads
	parts     int  // bodies that are arriving, or about to
	dropping  bool // a job is removing leftover parts
	usedAt    time.Time
}

// An inflow is one flow at its receiver.
type inflow struct {
	*Receiver
	number uint64
	name   queue.FlowID
	offer  bool // its message is not to be stored
	epochs []uint64
	intake Intake      // nil until the marks have been sent
	deltas DeltaIntake // the intake, if it is one
	busy   bool        // a job has the intake, and the messages
	ended  bool

	credit     receiverCredit
	assemblies map[uint64]*assembly
	batches    uint64 // the number of the next batch in turn
	lastSeq    uint64

	items            []*item // in order
	spooled          int     // items with a spooled body
	fetching         int     // items whose body is arriving
	versioned        []*item // of those, the ones that may come as a delta
	reservedSlots    int     // of Receiver.parts, those that the running job may open
	lookAheadBlocked bool    // an item behind the first cannot be reserved, so looking ahead is useless
	dropped          []*item // withdrawn, and perhaps still holding room or a body
	syncing          []*commit
	acked            uint64

	reason      string // why the first item, or the flow itself, has to wait
	noMemory    bool   // the sender's next message waits for the budget
	waiting     bool   // for a wake-up or the timer
	woken       bool   // since the last job began
	failedTries int    // tries in a row that stored nothing
	timerSet    bool

	reported struct { // what the sender knows
		acked, seq uint64
		limit      int64
		reason     string
	}
}

// A commit is a run of messages that the intake has taken.
type commit struct {
	seq    uint64
	cost   int64
	synced bool
}

// NewReceiver returns a receiver at the node named self.
func NewReceiver(loop Loop, link Link, packer *pack.Packer, store Store, budget *Budget, self string) *Receiver {
	return &Receiver{
		loop: loop, wire: wire{link: link}, packer: packer, store: store, self: self, account: account{budget: budget},
		flows: map[uint64]*inflow{}, closing: map[queue.FlowID]int{}, downloads: transfer.NewDownloads(loop),
		usedAt: loop.Now(),
	}
}

// Full reports whether the disk is behind, so that no pieces should be taken for now.
func (r *Receiver) Full() bool { return r.downloads.Full() }

// Stop ends every flow. What has arrived of their bodies is kept.
func (r *Receiver) Stop() {
	for _, f := range r.inOrder() {
		f.end()
	}
}

func (r *Receiver) inOrder() (flows []*inflow) {
	for _, number := range slices.Sorted(maps.Keys(r.flows)) {
		flows = append(flows, r.flows[number])
	}
	return flows
}

// IdleSince returns when the last message moved, or the present time if any is waiting.
func (r *Receiver) IdleSince() time.Time {
	for _, f := range r.flows {
		if f.intake == nil || f.noMemory || f.credit.freed < f.credit.received {
			return r.loop.Now()
		}
	}
	return r.usedAt
}

// Handle takes a frame from the peer's Sender, and may call release once it no longer needs the frame's Data.
// An error ends the session.
func (r *Receiver) Handle(in *frame.Frame, release func()) error {
	switch in.Kind {
	case frame.Open, frame.Offer:
		return r.open(in)
	case frame.Chunk:
		r.usedAt = r.loop.Now()
		return r.addChunk(in, release)
	case frame.Drained:
		if !r.dropping {
			r.dropping = true
			r.loop.Go(r.store.DropParts, func() { r.dropping = false })
		}
		return nil
	}
	f := r.flows[in.Flow]
	if in.Flow > r.last || f != nil && f.intake == nil && in.Kind == frame.Batch {
		return frame.Violation("it speaks of flow %d, which is not open", in.Flow)
	} else if f == nil {
		return nil // it crossed an Evict, or a Close overtook it
	}
	switch in.Kind {
	case frame.Batch:
		r.usedAt = r.loop.Now()
		if err := f.addPiece(in, release); err != nil {
			return err
		}
	case frame.Want:
		if err := f.credit.spend(in.Returned); err != nil {
			return err
		}
		f.credit.freed += in.Returned
		f.credit.window, f.credit.need = in.Window, in.Need
	case frame.Delta:
		if err := f.onDelta(in); err != nil {
			return err
		}
	case frame.Gone:
		f.withdraw(in.Seq)
	case frame.Close:
		f.end()
		return nil
	}
	f.step()
	return nil
}

func (r *Receiver) open(in *frame.Frame) error {
	if in.Flow <= r.last || len(r.flows) >= maxFlows || r.unclosed >= maxFlows {
		return frame.Violation("it opens flow %d twice, or more than %d flows", in.Flow, maxFlows)
	}
	f := &inflow{
		Receiver: r, number: in.Flow, name: in.Name, offer: in.Kind == frame.Offer, epochs: in.Epochs,
		assemblies: map[uint64]*assembly{},
	}
	f.credit.limit, f.reported.limit = baseCredit, baseCredit
	r.flows[in.Flow], r.last, r.usedAt = f, in.Flow, r.loop.Now()
	r.opening += len(f.epochs)
	if r.opening > maxOpeningEpochs {
		f.evict(fmt.Sprintf("%s is opening too many flows at once", r.self))
	}
	f.step()
	return nil
}

func (f *inflow) send(out frame.Frame) {
	out.Flow = f.number
	f.wire.control(out)
}

// step starts the job that is due, unless one is running, and brings the sender up to date.
func (f *inflow) step() {
	if !f.busy && !f.ended {
		f.startJob()
	}
	if f.ended {
		return
	}
	f.startDeltas()
	if f.intake != nil {
		f.noMemory = f.credit.renew(&f.account, f.reason != "")
	}
	if f.acked != f.reported.acked || f.credit.limit != f.reported.limit {
		f.reported.acked, f.reported.limit = f.acked, f.credit.limit
		f.send(frame.Frame{Kind: frame.Ack, Seq: f.acked, Limit: f.credit.limit})
	}
	// The details of a wait change with every message that a slow consumer takes, so those are left to the timer.
	blocked := f.reason != "" || f.noMemory
	if blocked != (f.reported.reason != "") {
		f.report()
	}
	if (blocked || f.waiting) && !f.timerSet {
		f.timerSet = true
		if f.reason != "" {
			f.loop.After(retryEvery, f.retry)
		} else {
			f.loop.After(memoryRetryEvery, f.retry)
		}
	}
}

func (f *inflow) report() {
	reason, seq := f.reason, uint64(0)
	if reason != "" && len(f.items) > 0 {
		seq = f.items[0].Seq
	} else if reason == "" && f.noMemory {
		reason = fmt.Sprintf("%s has no memory free for a message of this size; it is busy with other flows", f.self)
	}
	if reason != f.reported.reason || seq != f.reported.seq {
		f.reported.reason, f.reported.seq = reason, seq
		f.send(frame.Frame{Kind: frame.Blocked, Seq: seq, Text: frame.Line(reason)})
	}
}

func (f *inflow) retry() {
	f.timerSet = false
	if f.ended {
		return
	}
	if f.reason != "" && f.failedTries > 0 && f.credit.borrowed > 0 && f.account.nearlyFull() {
		f.evict(f.reason)
		return
	}
	f.report()
	f.waiting = false
	f.step()
}

// wake is the intake's notice that there may be room. Any goroutine may call it.
func (f *inflow) wake() {
	f.loop.Post(func() {
		again := func() {
			f.woken, f.waiting = true, false
			f.step()
		}
		if f.failedTries == 0 {
			again()
		} else { // the room is being made in other queues
			f.loop.After(time.Millisecond<<min(f.failedTries, 8), again)
		}
	})
}

// run starts a job. then is left out if the flow has ended meanwhile.
func (f *inflow) run(work, then func()) {
	f.busy, f.woken = true, false
	f.loop.Go(work, func() {
		if !f.ended {
			then() // while busy, so that nothing which it sets off starts another job
		}
		f.busy = false
		if f.ended {
			f.cleanUp()
		}
		f.step()
	})
}

// sendMarks waits for any earlier attempt at the flow, which could otherwise store messages past the marks.
func (f *inflow) sendMarks() {
	if f.closing[f.name] > 0 {
		f.waiting = true
		return
	}
	open := f.store.Intake
	if f.offer {
		open = f.store.OfferIntake
	}
	var intake Intake
	var marks []queue.Mark
	var err error
	f.run(func() {
		intake, err = open(f.name)
		if err == nil {
			done := make(chan struct{})
			intake.Marks(f.epochs, func(found []queue.Mark, failed error) {
				marks, err = found, failed
				close(done)
			})
			<-done
		}
	}, func() {
		if err != nil {
			f.reason, f.waiting = err.Error(), true
			return
		}
		f.opening -= len(f.epochs)
		f.intake, f.epochs, f.reason = intake, nil, ""
		f.deltas, _ = intake.(DeltaIntake)
		for _, m := range marks {
			f.send(frame.Frame{Kind: frame.Mark, Epoch: m.Epoch, Seq: m.Seq, Text: m.ID})
		}
		f.send(frame.Frame{Kind: frame.Opened})
	})
}

// evict ends the flow from this side. The sender opens it again later.
func (f *inflow) evict(reason string) {
	f.send(frame.Frame{Kind: frame.Evict, Text: frame.Line(reason)})
	f.end()
}

func (f *inflow) end() {
	f.ended = true
	delete(f.flows, f.number)
	f.closing[f.name]++
	f.unclosed++
	if !f.busy {
		f.cleanUp()
	}
}

// cleanUp gives back all that an ended flow holds.
func (f *inflow) cleanUp() {
	f.releaseReservedSlots()
	items := slices.Concat(f.items, f.dropped)
	f.opening -= len(f.epochs)
	f.items, f.dropped, f.assemblies, f.epochs = nil, nil, nil, nil
	finish := func() {
		for _, it := range items {
			f.releaseBody(it, it.gone)
		}
		f.credit.release(&f.account)
		f.unclosed--
		f.closing[f.name]--
		if f.closing[f.name] == 0 {
			delete(f.closing, f.name)
		}
	}
	if len(items) == 0 {
		finish()
		return
	}
	f.loop.Go(func() { f.cancel(items) }, finish)
}
