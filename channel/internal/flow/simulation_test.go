package flow

import (
	"bytes"
	"flag"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/channel/internal/pack"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

var (
	schedules = flag.Int("schedules", 200, "how many seeded schedules the simulation runs")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first schedule")
)

// TestSimulation runs the real Sender and Receiver over modelled stores and a modelled link. The seed decides the
// order of every frame, job and timer, and when links are cut and nodes crash, are wiped, restored or cloned.
func TestSimulation(t *testing.T) {
	seen := map[frame.Kind]int{}
	for i := range uint64(*schedules) {
		for kind, n := range simulate(t, *firstSeed+i).frames {
			seen[kind] += n
		}
	}
	for kind := frame.Open; kind <= frame.FetchDelta && *schedules >= 100; kind++ {
		if (kind.ForSender() || kind.ForReceiver()) && seen[kind] == 0 && kind != frame.Close {
			t.Errorf("no schedule sent a frame of kind %d", kind)
		}
	}
}

// In this schedule a large message finds no memory while an earlier body of its flow is still arriving.
func TestWaitingForMemoryHoldsUpNoEarlierBody(t *testing.T) { simulate(t, 3527) }

func TestASeedAlwaysGivesTheSameRun(t *testing.T) {
	for seed := range uint64(10) {
		if a, b := simulate(t, seed), simulate(t, seed); a.trace != b.trace {
			t.Errorf("seed %d sent other frames the second time", seed)
		}
	}
}

// A simLoop is a Loop that runs nothing until the simulation says so.
type simLoop struct {
	sim    *simulation
	jobs   []func() // in any order
	posted []func() // in order
	timers []timer
	open   int // jobs whose second half has not run
}

type timer struct {
	at time.Time
	f  func()
}

func (l *simLoop) Now() time.Time { return l.sim.now }
func (l *simLoop) Post(f func())  { l.posted = append(l.posted, f) }

func (l *simLoop) After(d time.Duration, f func()) {
	l.timers = append(l.timers, timer{l.sim.now.Add(d), f})
}

func (l *simLoop) Go(work, then func()) {
	l.open++
	l.jobs = append(l.jobs, func() {
		work()
		l.Post(func() { l.open--; then() })
	})
}

func (l *simLoop) step() bool {
	switch {
	case len(l.jobs) > 0 && (len(l.posted) == 0 || l.sim.rng.IntN(2) == 0):
		takeAt(&l.jobs, l.sim.rng.IntN(len(l.jobs)))()
	case len(l.posted) > 0:
		takeAt(&l.posted, 0)()
	default:
		return false
	}
	return true
}

func (l *simLoop) ring() {
	l.timers = slices.DeleteFunc(l.timers, func(t timer) bool {
		if !t.at.After(l.sim.now) {
			l.Post(t.f)
		}
		return !t.at.After(l.sim.now)
	})
}

func takeAt[T any](list *[]T, i int) T {
	v := (*list)[i]
	*list = slices.Delete(*list, i, i+1)
	return v
}

// A simLink is one direction of a link. It holds the frames that are in flight.
type simLink struct {
	sim             *simulation
	control, pieces [][]byte
	room, depth     int
}

func (l *simLink) offer(held int) int {
	if held >= l.depth {
		return 0
	}
	return l.room
}

func (l *simLink) Room() int                   { return l.offer(len(l.pieces)) }
func (l *simLink) ControlRoom() int            { return l.offer(len(l.control)) }
func (l *simLink) SendPiece(parts ...[]byte)   { l.pieces = append(l.pieces, l.sim.note(parts)) }
func (l *simLink) SendControl(parts ...[]byte) { l.control = append(l.control, l.sim.note(parts)) }

type simulation struct {
	t         testing.TB
	seed      uint64
	rng       *rand.Rand
	now       time.Time
	faulty    bool  // the disk may fail a write
	sendsLess bool  // there are deltas and offers
	forged    bool  // the test sends frames of its own
	broken    error // why that has ended the session
	trace     uint32
	frames    map[frame.Kind]int

	lanes      []*lane
	offers     []*offer
	bodies     map[message.Hash][]byte
	openBodies int
	unit       *unit
	budget     *Budget

	sender             *Sender
	receiver           *Receiver
	sending, receiving *simLoop
	out, back          *simLink

	fates map[string]*fate
	last  map[queue.FlowID]int // the index of the last to arrive, since repeats were last allowed

	backup      []lane
	backupMarks map[markKey]queue.Mark
}

func newSimulation(t testing.TB, seed uint64) *simulation {
	s := &simulation{
		t: t, seed: seed, rng: rand.New(rand.NewPCG(seed, 1)), now: time.Unix(1e9, 0), frames: map[frame.Kind]int{},
		bodies: map[message.Hash][]byte{}, fates: map[string]*fate{}, last: map[queue.FlowID]int{}, budget: NewBudget(1 << 20),
	}
	s.unit = newUnit(s, map[markKey]queue.Mark{})
	return s
}

func (s *simulation) assert(ok bool, format string, args ...any) {
	if !ok {
		s.t.Helper()
		s.t.Fatalf("seed %d: %s", s.seed, fmt.Sprintf(format, args...))
	}
}

func (s *simulation) note(parts [][]byte) []byte {
	b := bytes.Join(parts, nil)
	s.trace = crc32.Update(s.trace, crc32.IEEETable, b)
	s.frames[frame.Kind(b[0])]++
	return b
}

func pick[T any](s *simulation, choices ...T) T { return choices[s.rng.IntN(len(choices))] }

func (s *simulation) addLane(priority uint8) *lane {
	l := &lane{sim: s, name: queue.FlowID{To: "q" + strconv.Itoa(len(s.lanes)), Priority: priority}}
	s.lanes = append(s.lanes, l)
	return l
}

// newFate makes a message for a lane. Bodies of one size are the same body.
func (s *simulation) newFate(l *lane, h message.Header) *fate {
	f := &fate{index: len(s.fates) + 1, undeliverable: h.Type == "bad"}
	h.ID, h.Priority = strconv.Itoa(f.index), l.name.Priority
	body := make([]byte, h.Size)
	for i := 0; i < len(body); i += 61 {
		body[i] = byte(i >> 5)
	}
	if h.Spooled {
		h.Hash = blake3.Sum256(body)
		switch h.Size {
		case missingSize:
			f.undeliverable = true
		case damagedSize:
			body[0]++
			f.undeliverable = true
			fallthrough
		default:
			s.bodies[h.Hash] = body
		}
		body = nil
	}
	f.header = h
	f.record, _ = message.Encode(&h, body) // the header is small
	return f
}

// put appends a message.
func (s *simulation) put(l *lane, h message.Header) *fate {
	f := s.newFate(l, h)
	if l.epoch == 0 {
		l.epoch = s.rng.Uint64()
	}
	s.fates[f.header.ID] = f
	l.slots = append(l.slots, slot{fate: f, Position: queue.Position{Epoch: l.epoch, Seq: uint64(len(l.slots) + 1)}})
	if s.sender != nil {
		s.sender.Sendable(l)
	}
	return f
}

const missingSize, damagedSize = 3001, 3002

func (s *simulation) putAny() {
	l := pick(s, s.lanes...)
	for range pick(s, 1, 1, 1, 2, 12) {
		h := message.Header{Size: int64(s.rng.IntN(1500))}
		switch n := s.rng.IntN(100); {
		case n < 20:
			h.Spooled, h.Size = true, pick[int64](s, 1, 900, 5000, 5000, 20_000, 1+s.rng.Int64N(3000), missingSize, damagedSize)
		case n < 22:
			h.Size = pick[int64](s, 20_000, 70_000, message.MaxInline)
		}
		if s.rng.IntN(15) == 0 {
			h.Type = "bad"
		}
		s.put(l, h)
	}
}

// arrived checks a message that has reached the receiver's disk.
func (s *simulation) arrived(a arrival) {
	f := s.fates[a.id]
	if s.forged {
		return
	}
	s.assert(!f.undeliverable, "message %d should have been refused", f.index)
	if !f.excused { // a restore may bring back one that was purged
		s.assert(f.index > s.last[a.name], "message %d arrived after message %d", f.index, s.last[a.name])
		s.last[a.name] = f.index
	}
	f.delivered = true
}

func (s *simulation) connect() {
	s.offers = nil
	s.sending, s.receiving = &simLoop{sim: s}, &simLoop{sim: s}
	room := pick(s, 1<<10, 16<<10, 256<<10)
	s.out, s.back = &simLink{sim: s, room: room, depth: pick(s, 1, 4, 64)}, &simLink{sim: s}
	packer, _ := pack.New(pack.Config{Compression: pick(s, "none", "s2"), Now: s.sending.Now}) // there is no cipher
	s.sender = NewSender(s.sending, s.out, packer, "hq")
	s.receiver = NewReceiver(s.receiving, s.back, packer, s.unit, s.budget, "hq")
	s.sender.Configure(pick(s, 512, 5000, 64<<10, 64<<10), false)
	var sources []Source
	for _, l := range s.lanes {
		sources = append(sources, l)
	}
	s.sender.Start(sources)
}

// deliver hands over one frame. Once it is released its bytes are wiped, as a link would reuse them.
func (s *simulation) deliver(b []byte) error {
	f, err := frame.Decode(b)
	if err != nil {
		return err
	} else if f.Kind.ForSender() {
		return s.sender.Handle(&f)
	} else if !f.Kind.ForReceiver() {
		return nil
	}
	released := false
	return s.receiver.Handle(&f, func() {
		s.assert(!released, "a frame was released twice")
		released = true
		clear(b)
	})
}

// step does one of the things that can happen next without time passing, and reports whether there was any.
func (s *simulation) step() bool {
	if s.broken != nil {
		return false
	}
	first := s.rng.IntN(7)
	for i := range 7 {
		var b []byte
		switch (first + i) % 7 {
		case 0:
			if s.sending.step() {
				return true
			}
		case 1:
			if s.receiving.step() {
				return true
			}
		case 2:
			before := len(s.out.pieces) + len(s.out.control)
			if s.sender.Pump() || len(s.out.pieces)+len(s.out.control) > before {
				return true
			}
		case 3:
			if len(s.unit.done) > 0 {
				s.unit.commit()
				return true
			}
		case 4:
			if len(s.out.control) > 0 {
				b = takeAt(&s.out.control, 0)
			}
		case 5:
			if len(s.back.control) > 0 {
				b = takeAt(&s.back.control, 0)
			}
		case 6:
			if len(s.out.pieces) > 0 && !s.receiver.Full() {
				b = takeAt(&s.out.pieces, s.rng.IntN(len(s.out.pieces)))
			}
		}
		if b != nil {
			s.broken = s.deliver(b)
			s.assert(s.broken == nil || s.forged, "%v", s.broken)
			s.assert(s.budget.used >= 0 && s.budget.used <= s.budget.total/2, "%d bytes of the budget are lent", s.budget.used)
			return true
		}
	}
	return false
}

func (s *simulation) pass(d time.Duration) {
	s.now = s.now.Add(d)
	s.sending.ring()
	s.receiving.ring()
}

// stopSender ends the sender's half in good order, and checks that it leaves nothing behind.
func (s *simulation) stopSender() {
	for s.sender.Stop(); s.sending.open > 0; {
		s.sending.step()
	}
	s.assert(s.openBodies == 0, "%d bodies are still open", s.openBodies)
	s.assert(!slices.ContainsFunc(s.lanes, func(l *lane) bool { return l.attached || l.blocked != "" }), "a flow is still attached")
}

func (s *simulation) stopReceiver() {
	for s.receiver.Stop(); s.receiving.open > 0; {
		s.receiving.step()
	}
	s.assert(s.budget.used == 0 && s.receiver.parts == 0 && len(s.unit.reserved) == 0 && len(s.unit.pins) == 0 && !s.receiver.Full(),
		"the receiver still has %d bytes, %d parts, %d reservations and %d pins",
		s.budget.used, s.receiver.parts, len(s.unit.reserved), len(s.unit.pins))
	for _, p := range s.unit.parts {
		s.assert(!p.open, "a part is still open")
	}
}

// killSender ends the session with the sender's jobs undone, and gives it these lanes.
func (s *simulation) killSender(lanes []lane, clone bool) {
	s.stopReceiver()
	s.openBodies = 0
	for i, l := range s.lanes {
		kept := map[*fate]bool{}
		for _, slot := range lanes[i].slots {
			kept[slot.fate] = true
		}
		for _, slot := range l.slots {
			slot.excused = slot.excused || !kept[slot.fate] // it was only on the disk that is gone
		}
		*l = lanes[i]
		l.slots, l.next, l.attached, l.blocked = slices.Clone(l.slots), 0, false, ""
		l.cloned = l.cloned || clone
		if !clone {
			l.restart()
		}
	}
}

// killReceiver ends the session with the receiver's jobs undone and its open batch lost.
func (s *simulation) killReceiver(marks map[markKey]queue.Mark, keepParts bool) {
	s.stopSender()
	old := s.unit
	s.unit, s.budget = newUnit(s, maps.Clone(marks)), NewBudget(s.budget.total)
	for hash, p := range old.parts {
		if keepParts {
			p.unit, p.open, s.unit.parts[hash] = s.unit, false, p
		}
	}
}

func (s *simulation) copyLanes() (lanes []lane) {
	for _, l := range s.lanes {
		lanes = append(lanes, *l)
		lanes[len(lanes)-1].slots = slices.Clone(l.slots)
	}
	return lanes
}

func (s *simulation) fault() {
	switch n := s.rng.IntN(14); {
	case n < 2:
		s.killSender(s.copyLanes(), false)
	case n < 4:
		s.killReceiver(s.unit.saved, true)
	case n == 4: // wipe the sender
		empty := s.copyLanes()
		for i := range empty {
			empty[i].slots = nil
		}
		s.killSender(empty, false)
		s.backup = nil
	case n == 5: // wipe the receiver, which may then get again what the sender still holds
		s.killReceiver(map[markKey]queue.Mark{}, false)
		s.allowRepeats()
	case n == 6 && s.backup != nil: // restore the sender
		s.killSender(s.backup, false)
	case n == 7 && s.backupMarks != nil: // restore the receiver
		s.killReceiver(s.backupMarks, false)
		s.allowRepeats()
	case n == 8 && s.backup != nil: // resume a snapshot of the sender, whose epochs go on
		s.killSender(s.backup, true)
		s.unit.commit()
		s.allowRepeats()
		s.backupMarks = nil
	default: // cut the link
		s.stopSender()
		s.stopReceiver()
	}
	s.connect()
}

// allowRepeats also discards the sender's backup, whose restore could repeat them once more.
func (s *simulation) allowRepeats() {
	clear(s.last)
	s.backup = nil
	for _, l := range s.lanes {
		l.sync()
	}
}

func (s *simulation) disturb() {
	l := pick(s, s.lanes...)
	switch n := s.rng.IntN(100); {
	case n < 40:
		s.putAny()
	case n < 55:
		s.unit.makeRoom(l.name, pick(s, 1, 5, 50))
	case n < 75:
		s.pass(pick(s, time.Millisecond, 300*time.Millisecond, 2*time.Second))
	case n < 82 && len(l.slots) > 0: // purge or expire one
		slot := &l.slots[len(l.slots)-1-s.rng.IntN(min(len(l.slots), 15))]
		slot.done, slot.excused = true, true
	case n < 86:
		l.sync()
	case n < 89:
		s.backup, s.backupMarks = s.copyLanes(), maps.Clone(s.unit.saved)
	case n < 91:
		s.unit.unavailable = s.rng.IntN(3) == 0
	case n < 93:
		s.sender.Configure(s.sender.chunkBytes, s.rng.IntN(3) == 0)
	default:
		s.fault()
	}
}

// drain runs until the lanes are empty.
func (s *simulation) drain(lanes ...*lane) {
	began := s.now
	for steps := 0; slices.ContainsFunc(lanes, func(l *lane) bool { return l.Held() > 0 }); s.pass(250 * time.Millisecond) {
		for s.step() {
			steps++
			if steps > 1e6 {
				s.assert(false, "the two ends never come to rest")
			}
		}
		if s.now.Sub(began) > 5*time.Minute {
			s.assert(false, "the flows do not drain:%s", s.describe())
		}
	}
}

func (s *simulation) describe() (text string) {
	for _, f := range s.sender.flows {
		text += fmt.Sprintf("\n%+v holds %d: phase %d, sent %d, acked %d, unread %d, unasked %d, cutting %d, credit %+v, blocked %q",
			f.name, f.source.Held(), f.phase, f.sent, f.acked, f.unread, f.unasked, len(f.batch.Data), f.credit, f.blocked)
		if in := s.receiver.flows[f.number]; in != nil {
			text += fmt.Sprintf("\n  the receiver has %d, fetches %d, credit %+v, reason %q", len(in.items), in.fetching, in.credit, in.reason)
		}
	}
	return text
}

func simulate(t testing.TB, seed uint64) *simulation {
	s := newSimulation(t, seed)
	for range 1 + s.rng.IntN(5) {
		s.unit.makeRoom(s.addLane(pick[uint8](s, 0, 1, 4, 4, 8, 9)).name, pick(s, 0, 3, 1000))
	}
	s.faulty, s.sendsLess = true, seed%2 == 0
	s.connect()
	for range 100 {
		s.disturb()
		if s.sendsLess && s.rng.IntN(3) == 0 {
			s.disturbOffers()
		}
		for range pick(s, 0, 3, 10, 30, 100) {
			s.step()
		}
	}

	// With the faults over, a destination that stays full must hold up no other.
	s.faulty, s.unit.unavailable = false, false
	s.sender.Configure(s.sender.chunkBytes, false)
	for _, lanes := range [][]*lane{s.lanes[1:], s.lanes[:1]} {
		for _, l := range lanes {
			s.unit.makeRoom(l.name, 1e6)
		}
		s.drain(lanes...)
	}
	for id, f := range s.fates {
		s.assert(f.delivered || f.dead || f.excused, "message %s is lost", id)
	}
	for _, o := range s.offers {
		o.Detach()
	}
	for range 8 {
		for s.pass(tick); s.step(); {
		}
	}
	s.assert(s.budget.used == 0, "idle flows keep %d bytes of the budget", s.budget.used)
	s.assert(len(s.sender.offers) == 0 && len(s.unit.pins) == 0, "offers outlast their sources")
	s.stopSender()
	s.stopReceiver()
	return s
}
