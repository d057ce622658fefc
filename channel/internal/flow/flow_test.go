package flow

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/channel/internal/frame"
	"github.com/postroad-mq/postroad/channel/internal/pack"
	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/message"
)

// backlog returns a lane with n messages of this size, and room for them at the receiver.
func (s *simulation) backlog(priority uint8, n int, size int64) *lane {
	l := s.addLane(priority)
	s.unit.makeRoom(l.name, n)
	for range n {
		s.put(l, message.Header{Size: size})
	}
	return l
}

func (s *simulation) settle(ticks int) {
	for range ticks {
		for s.pass(tick); s.step(); {
		}
	}
}

func TestPrioritiesShareByBytes(t *testing.T) {
	var s scheduler
	sent := map[*outflow]int{}
	add := func(priority uint8) *outflow {
		f := &outflow{}
		f.priority = priority
		s.set(f, true, true)
		return f
	}
	flows := []*outflow{add(0), add(1), add(2), add(4), add(4), add(8)}
	for range 100_000 {
		f := s.next()
		bytes := 1000 + 500*int(f.priority)
		sent[f] += bytes
		s.charge(f, bytes)
	}
	for i, want := range []float64{0, 1, 2, 4, 4, 128} {
		if got := float64(sent[flows[i]]) / float64(sent[flows[1]]); math.Abs(got-want) > want/100 {
			t.Errorf("a flow of priority %d has %.2f shares, want %.0f", flows[i].priority, got, want)
		}
	}
}

func TestNineGoesFirstAndZeroLast(t *testing.T) {
	for seed := range uint64(20) {
		s := newSimulation(t, seed)
		low, middle, high := s.backlog(0, 50, 3000), s.backlog(4, 50, 3000), s.backlog(9, 50, 3000)
		for s.connect(); s.step(); {
			s.assert(middle.next == 0 || high.next == 50, "priority 4 went before all of 9")
			s.assert(low.next == 0 || middle.next == 50, "priority 0 went before all of 4")
		}
		s.assert(low.Held() == 0, "priority 0 did not go")
	}
}

func TestASmallUrgentMessageNeedsNoRoomForPieces(t *testing.T) {
	s := newSimulation(t, 1)
	l := s.backlog(9, 1, 100)
	s.connect()
	s.out.depth, s.out.pieces = 1000, make([][]byte, 1000)
	for i := range s.out.pieces {
		s.out.pieces[i] = (&frame.Frame{Kind: frame.Chunk, Body: 99}).AppendHead(nil)
	}
	for l.next == 0 {
		s.sending.step()
		s.receiving.step()
		for _, way := range []*simLink{s.out, s.back} {
			if len(way.control) > 0 {
				s.assert(s.deliver(takeAt(&way.control, 0)) == nil, "a frame was refused")
			}
		}
		s.sender.Pump()
	}
	s.assert(slices.ContainsFunc(s.out.control, func(b []byte) bool { return frame.Kind(b[0]) == frame.Batch }), "it is not a control frame")
}

func TestStuckFlowsGiveUpTheirMemory(t *testing.T) {
	s := newSimulation(t, 1)
	for range 8 {
		l := s.backlog(9, 4, 100_000)
		s.unit.room[l.name] = 0
	}
	s.connect()
	s.settle(1)
	s.drain(s.backlog(1, 5, message.MaxInline))
	s.assert(s.frames[frame.Evict] > 0, "no flow was evicted")
	for _, l := range s.lanes {
		s.unit.makeRoom(l.name, 4)
	}
	s.drain(s.lanes...)
}

func TestMoreFlowsThanMayBeOpen(t *testing.T) {
	s := newSimulation(t, 1)
	for range maxFlows {
		s.unit.room[s.backlog(4, 1, 10).name] = 0
	}
	s.connect()
	s.settle(1)
	s.drain(s.backlog(4, 1, 10), s.backlog(4, 1, 10))
	s.assert(len(s.receiver.flows) <= maxFlows, "%d flows are open", len(s.receiver.flows))
	s.assert(!slices.ContainsFunc(s.lanes[:maxFlows], func(l *lane) bool { return l.blocked == "" }), "a flow waits without a reason")
}

func TestAnIdleFlowClosesAndItsTimerStops(t *testing.T) {
	s := newSimulation(t, 1)
	l := s.backlog(4, 1, 10)
	s.connect()
	s.settle(int(closeAfter/tick) + 3)
	s.assert(!l.attached && len(s.receiver.flows) == 0 && len(s.sending.timers)+len(s.receiving.timers) == 0, "the session is not at rest")
	s.unit.makeRoom(l.name, 1)
	s.put(l, message.Header{})
	s.drain(l)
}

func TestManyBodiesMoveAtOnce(t *testing.T) {
	s := newSimulation(t, 1)
	l := s.backlog(4, 0, 0)
	s.unit.makeRoom(l.name, 200)
	for i := range int64(200) {
		s.put(l, message.Header{Spooled: true, Size: 10_000 + i})
	}
	most := 0
	for s.connect(); s.step(); {
		most = max(most, s.receiver.parts)
	}
	s.assert(l.Held() == 0 && most == maxFlowParts, "%d are left, and at most %d moved at once", l.Held(), most)
}

func TestAPurgedMessageStopsBlockingItsFlow(t *testing.T) {
	s := newSimulation(t, 1)
	l := s.backlog(4, 3, 10)
	s.unit.room[l.name] = 0
	s.connect()
	s.settle(1)
	s.assert(strings.Contains(l.blocked, "full"), "blocked by %q", l.blocked)
	for i := range l.slots {
		l.slots[i].done = true
	}
	s.settle(5)
	s.assert(l.blocked == "" && len(s.receiver.flows[1].items) == 0, "the receiver still holds purged messages")
}

// FuzzFrames slips frames into a session that is under way. They may end it, but must leave nothing behind.
func FuzzFrames(f *testing.F) {
	record, _ := message.Encode(&message.Header{Priority: 4, ID: "x", Spooled: true, Size: 5, Hash: message.Hash{1}}, nil)
	entry := message.AppendEntry([]byte{7, 100}, &message.Entry{Record: record})
	for _, seed := range []frame.Frame{
		{Kind: frame.Open, Flow: 9, Epochs: []uint64{1, 2}}, {Kind: frame.Want, Flow: 1, Window: 1 << 40, Need: 1 << 18, Returned: 9},
		{Kind: frame.Batch, Flow: 1, Number: 1, Cost: int64(len(entry)) + entryCost, Size: int64(len(entry)) + 1, Data: append(entry, 0)},
		{Kind: frame.Chunk, Body: 1, Offset: 3, Data: []byte("abc\x00")}, {Kind: frame.Gone, Flow: 1, Seq: 2},
		{Kind: frame.Close, Flow: 1}, {Kind: frame.Drained}, {Kind: frame.Mark, Flow: 1}, {Kind: frame.Opened, Flow: 1},
		{Kind: frame.Ack, Flow: 1, Seq: 2, Limit: 1 << 50}, {Kind: frame.Blocked, Flow: 1, Seq: 1, Text: "x"},
		{Kind: frame.Refuse, Flow: 1, Seq: 1}, {Kind: frame.Fetch, Flow: 1, Seq: 2, Body: 5}, {Kind: frame.Evict, Flow: 1},
	} {
		for _, after := range []uint8{0, 25, 60} {
			f.Add(after, binenc.AppendBytes(nil, append(seed.AppendHead(nil), seed.Data...)))
		}
	}
	f.Fuzz(func(t *testing.T, after uint8, frames []byte) {
		s := newSimulation(t, 1)
		s.forged = true
		l := s.backlog(4, 1, 100)
		s.unit.makeRoom(l.name, 3)
		for _, size := range []int64{5000, 40_000, 5000} {
			s.put(l, message.Header{Spooled: true, Size: size})
		}
		for i := range l.slots {
			l.slots[i].excused, l.slots[i].undeliverable = true, true // a peer that lies can lose its own messages
		}
		s.connect()
		in := binenc.NewReader(slices.Clone(frames))
		for s.broken == nil && in.Len() > 0 {
			for range after {
				s.step()
			}
			if b := in.Bytes(); s.broken == nil && len(b) <= pack.MaxBlockBytes {
				s.broken = s.deliver(b)
			}
			after = 5
		}
		s.settle(2)
		s.stopSender()
		s.stopReceiver()
	})
}
