package custody

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
)

var (
	schedules = flag.Int("schedules", 150, "how many schedules TestSimulation runs")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first schedule")
)

// memoryRows is a ledger in memory.
type memoryRows struct {
	floor  int64
	blocks map[int64]Block
}

func newRows() *memoryRows                          { return &memoryRows{blocks: map[int64]Block{}} }
func (m *memoryRows) Floor() int64                  { return m.floor }
func (m *memoryRows) Block(index int64) Block       { return m.blocks[index] }
func (m *memoryRows) SetBlock(index int64, b Block) { m.blocks[index] = b }
func (m *memoryRows) SetFloor(floor int64) {
	m.floor = floor
	maps.DeleteFunc(m.blocks, func(index int64, _ Block) bool { return index < floor/BlockNumbers })
}

// A packet is a message with a number, or an encoded probe or answer.
type packet struct {
	number int64
	body   []byte
}

// A relay holds packets in each direction, in order.
type relay struct{ up, down []packet }

// A site is the destination: its ledger and the messages that have entered its queue.
type site struct {
	rows  *memoryRows
	queue map[int64]bool
}

func (s site) clone() site {
	return site{&memoryRows{s.rows.floor, maps.Clone(s.rows.blocks)}, maps.Clone(s.queue)}
}

// A world is an origin and a destination with two relays between them, of which the origin uses one at a time.
type world struct {
	t      *testing.T
	random *rand.Rand
	now    time.Duration
	keep   time.Duration

	stream *Stream
	copies []int64
	end    int64
	relays [2]relay
	route  int
	site   site

	owed   map[int64]bool // put, and neither expired nor dead
	poison int64          // a number that the relays drop without a word
	dead   []int64
	resent int64
}

func newWorld(t *testing.T, seed uint64, keep time.Duration) *world {
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), keep: keep, owed: map[int64]bool{}, poison: -1}
	w.end, w.site = w.random.Int64N(3)*5_000_000, site{newRows(), map[int64]bool{}}
	w.restart(Record{Floor: w.end})
	return w
}

func (w *world) restart(r Record) {
	w.stream = NewStream(ReadRecord(new(binenc.NewReader(r.Append(nil)))), 1+w.random.Int64N(1<<60))
	w.stream.Keep = w.keep
}

func (w *world) send(p packet) { w.relays[w.route].up = append(w.relays[w.route].up, p) }

// put hands over n messages. Their numbers have gaps, as they do in a lane that other origins share.
func (w *world) put(n int) {
	for range n {
		number := w.end + w.random.Int64N(2)
		w.copies, w.end, w.owed[number] = append(w.copies, number), number+1, true
		w.send(packet{number: number})
	}
}

// tick lets time pass, and has the origin do what is due.
func (w *world) tick(d time.Duration) {
	w.now += d
	releasable, _ := slices.BinarySearch(w.copies, w.stream.ReleasableBelow(w.now, w.keep))
	w.copies = w.copies[releasable:]
	if len(w.copies) > 0 && w.stream.ProbeIn(w.now, w.end) == 0 {
		w.send(packet{body: w.stream.NextProbe(w.now, w.end).Append(nil)})
	}
}

// forward passes up to n packets from a relay to the destination.
func (w *world) forward(r *relay, n int) {
	n = min(n, len(r.up))
	ledger := Ledger{w.site.rows}
	for _, p := range r.up[:n] {
		switch {
		case p.body != nil:
			probe, err := ReadProbe(p.body)
			w.must(err)
			r.down = append(r.down, packet{body: ledger.Answer(probe).Append(nil)})
		case p.number == w.poison || ledger.Has(p.number):
		case w.site.queue[p.number]:
			w.t.Fatalf("%d entered the queue twice", p.number)
		default:
			ledger.Add(p.number)
			w.site.queue[p.number] = true
		}
	}
	r.up = r.up[n:]
}

// answer passes a relay's answers to the origin.
func (w *world) answer(r *relay) {
	for _, p := range r.down {
		a, err := ReadAnswer(p.body)
		w.must(err)
		if w.stream.Hear(a) {
			w.review()
		}
	}
	r.down = nil
}

func (w *world) review() {
	from, _ := slices.BinarySearch(w.copies, w.stream.Floor)
	left := w.copies[:from]
	for i, number := range w.copies[from:] {
		verdict := w.stream.Judge(number, 100)
		if verdict == Stop {
			left = append(left, w.copies[from+i:]...)
			break
		}
		if verdict == Keep || verdict == Resend {
			left = append(left, number)
		}
		if verdict == Resend {
			w.send(packet{number: number})
		}
		if verdict == GiveUp {
			w.dead = append(w.dead, number)
			delete(w.owed, number)
		}
	}
	w.copies = left
	resent := w.stream.Reviewed(w.now)
	w.resent += resent
	if resent > windowMessages {
		w.t.Fatalf("one review resent %d", resent)
	}
}

// expire drops one in so many of a relay's messages, and tells the origin.
func (w *world) expire(r *relay, oneIn int) {
	r.up = slices.DeleteFunc(r.up, func(p packet) bool {
		expired := p.body == nil && w.random.IntN(oneIn) == 0
		if expired {
			delete(w.owed, p.number)
		}
		return expired
	})
	w.copies = slices.DeleteFunc(w.copies, func(n int64) bool { return !w.owed[n] })
}

func (w *world) must(err error) {
	if err != nil {
		w.t.Fatal(err)
	}
}

// settle runs without faults until the origin has heard that all has arrived, and checks that it has.
func (w *world) settle() {
	for round, confirmed := 0, false; !confirmed; round++ {
		if round == 5000 {
			w.t.Fatalf("%d copies do not settle: %+v", len(w.copies), w.stream)
		}
		w.tick(time.Minute)
		for i := range w.relays {
			w.forward(&w.relays[i], len(w.relays[i].up))
			w.answer(&w.relays[i])
		}
		confirmed = len(w.copies) == 0 || w.stream.Floor >= w.end && w.stream.heard == w.stream.sent && !w.stream.urgent
	}
	for number := range w.owed {
		if !w.site.queue[number] {
			w.t.Fatalf("%d is lost", number)
		}
	}
}

// finish lets `keep` pass, and checks that neither end is left with more than a trace of the stream.
func (w *world) finish() {
	w.tick(2 * w.keep)
	if probe, wanted := w.stream.LastProbe(w.end); wanted {
		Ledger{w.site.rows}.Answer(probe)
	}
	if len(w.copies) > 0 || len(w.site.rows.blocks) > 1 || len(w.stream.holds) > 2*holdSteps {
		w.t.Fatalf("%d copies, %d blocks and %d holds are left", len(w.copies), len(w.site.rows.blocks), len(w.stream.holds))
	}
}

func TestSimulation(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+uint64(*schedules); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t, seed, time.Duration(seed%2)*1000*time.Hour)
			backup := w.site.clone()
			for range 300 {
				r := &w.relays[w.random.IntN(2)]
				switch step := w.random.IntN(40); {
				case step < 8:
					w.put(1 << w.random.IntN(10))
				case step < 18:
					w.forward(r, 1<<w.random.IntN(13))
				case step < 26:
					w.answer(r)
				case step < 34:
					w.tick(time.Millisecond << w.random.IntN(18))
				case step == 34: // destroyed, and the origin is not told
					*r = relay{}
				case step == 35:
					w.route = 1 - w.route
					w.stream.Hurry()
				case step == 36:
					w.restart(w.stream.Record)
				case step == 37:
					w.expire(r, 3)
				case step == 38:
					backup = w.site.clone()
				case w.keep > 0:
					w.site = backup.clone()
					w.stream.Hurry()
				}
			}
			w.settle()
			w.finish()
			if len(w.dead) > 0 {
				t.Fatalf("gave up %v", w.dead)
			}
		})
	}
}

func TestAbsentDestinationCausesNoResend(t *testing.T) {
	w := newWorld(t, 1, 0)
	for range 30 * 24 * 60 { // a month
		w.put(1)
		w.tick(time.Minute)
	}
	if probes := len(w.relays[0].up) - len(w.copies); probes > int(w.now/longestWait)+10 {
		t.Fatalf("%d probes wait at the relay", probes)
	}
	w.settle()
	if w.resent > 0 {
		t.Fatalf("%d were resent", w.resent)
	}
}

func TestMillionWithHolesLeavesNoState(t *testing.T) {
	w := newWorld(t, 1, 0)
	for range 10 {
		w.put(100_000)
		w.expire(&w.relays[0], 50)
		w.restart(w.stream.Record)
		w.settle()
		clear(w.owed)
		clear(w.site.queue)
		if size := len(w.stream.Append(nil)); size > 8*maxRanges {
			t.Fatalf("the record has %d bytes", size)
		}
	}
	w.finish()
}

func TestMessageThatTheWayDropsIsGivenUp(t *testing.T) {
	w := newWorld(t, 1, 0)
	w.put(10)
	w.poison = w.copies[3]
	w.settle()
	if !slices.Equal(w.dead, []int64{w.poison}) || w.resent != MaxResends {
		t.Fatalf("gave up %v after %d resends", w.dead, w.resent)
	}
}

func TestCopiesAreKeptForAsLongAsAsked(t *testing.T) {
	w := newWorld(t, 1, 24*time.Hour)
	w.put(10)
	w.settle()
	w.tick(24*time.Hour - time.Second)
	if len(w.copies) != 10 {
		t.Fatalf("%d copies are left before their time", len(w.copies))
	}
	w.tick(time.Hour)
	if len(w.copies) != 0 {
		t.Fatalf("%d copies are left after their time", len(w.copies))
	}
}

func FuzzProbe(f *testing.F) {
	f.Add(Probe{Serial: 1, End: 9000, Floor: 5}.Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		p, err := ReadProbe(b)
		if err != nil {
			return
		}
		ledger := Ledger{newRows()}
		ledger.Add(7)
		if _, err := ReadAnswer(ledger.Answer(p).Append(nil)); err != nil {
			t.Fatalf("the answer to %+v cannot be read: %v", p, err)
		}
	})
}
