package custody

import (
	"slices"
	"time"
)

const (
	// probeGap is the least time between probes, except behind a resend.
	probeGap = 200 * time.Millisecond
	// An unanswered probe is followed by another after firstWait, and each further wait is twice as long.
	firstWait, longestWait = 2 * time.Second, 10 * time.Minute
	// keptWait is the time between probes while all copies are confirmed and kept.
	keptWait = time.Hour

	// One review resends at most so much, and the next waits for the answer behind it. So a probe that has overtaken a
	// backlog on another route cannot double that backlog at once.
	windowMessages, windowBytes = 2048, 16 << 20

	// MaxResends is how often a copy is sent in vain, with a probe right behind it that does arrive, before the origin
	// concludes that something on the way drops it.
	MaxResends = 3
)

// A Verdict says what to do with a copy.
type Verdict int

const (
	Stop    Verdict = iota // leave it, and end the review
	Keep                   // it has arrived, and `keep` holds it
	Release                // it has arrived: remove it
	Resend                 // it was lost: send it again, and keep the copy
	GiveUp                 // it is dropped on the way each time: dead-letter it
)

// A Stream is an origin's side of one stream. Times are those of a clock that never goes back.
type Stream struct {
	Record
	Keep time.Duration // how long a copy is kept after it has arrived

	sent      int64         // the serial of the latest probe
	heard     int64         // and of the latest that was answered
	sentFloor int64         // the Floor of the latest probe
	sentAt    time.Duration // when that was sent
	wait      time.Duration // for its answer
	urgent    bool          // the next probe is due at once
	resentAt  int64         // the serial of the first probe behind the latest resend

	// The copies that were last resent are those below resentEnd, and inVain is how often running that has not helped.
	resentEnd int64
	inVain    int

	review review
}

// A review is one pass over the copies, after an answer.
type review struct {
	end             int64 // of the answer
	mayResend       bool  // the probe went behind all that was resent
	rightBehind     bool  // and no probe went between
	open            bool  // a copy that is not confirmed has been met, so Floor stays
	messages, bytes int64 // resent
	resentEnd       int64
	inVain          bool
}

// NewStream returns a stream that goes on from its stored record. firstSerial must be random and below 2^60, so that
// answers to the probes of an earlier start do not count.
func NewStream(r Record, firstSerial int64) *Stream {
	return &Stream{Record: r, sent: firstSerial, heard: firstSerial, urgent: true}
}

// Hurry makes a probe due at once. Call it when a node on the way has started anew, or the way has changed.
func (s *Stream) Hurry() { s.urgent, s.wait, s.resentEnd, s.inVain = true, 0, 0, 0 }

// ProbeIn returns how long it is until a probe is due. end is one more than the highest number handed over.
func (s *Stream) ProbeIn(now time.Duration, end int64) time.Duration {
	wait := keptWait
	switch {
	case s.urgent:
		return 0
	case s.heard < s.sent:
		wait = s.wait
	case s.Floor < end:
		wait = probeGap
	}
	return max(s.sentAt+wait-now, 0)
}

// NextProbe returns the probe to send now.
func (s *Stream) NextProbe(now time.Duration, end int64) Probe {
	s.sent++
	s.sentAt, s.sentFloor, s.urgent = now, s.Floor, false
	s.wait = min(max(2*s.wait, firstWait), longestWait)
	return Probe{Serial: s.sent, End: end, Floor: s.Floor, Confirmed: slices.Clone(s.Confirmed)}
}

// LastProbe is for a stream that has no copies left. It returns a probe that lets the destination forget the numbers
// below end, and reports whether that would free anything there. The probe has no serial, and gets no answer.
func (s *Stream) LastProbe(end int64) (Probe, bool) {
	return Probe{End: end, Floor: end}, end/BlockNumbers > s.sentFloor/BlockNumbers
}

// Hear takes an answer and begins a review. It reports false for an answer that a later one has overtaken.
func (s *Stream) Hear(a Answer) bool {
	if a.Serial <= s.heard || a.Serial > s.sent {
		return false
	}
	if !a.Arrived.Covers(s.Confirmed) { // the destination has forgotten some, so kept copies count again
		s.Floor, s.holds, s.resentEnd, s.inVain = 0, nil, 0, 0
	}
	s.heard, s.wait, s.Confirmed = a.Serial, 0, a.Arrived
	s.review = review{end: a.End, mayResend: a.Serial >= s.resentAt, rightBehind: a.Serial == s.resentAt}
	return true
}

// Judge decides about the next copy of a review.
func (s *Stream) Judge(number, bytes int64) Verdict {
	r := &s.review
	if s.Confirmed.Has(number) {
		if !r.open {
			s.Floor = number + 1
		}
		if s.Keep > 0 {
			return Keep
		}
		return Release
	}
	if !r.open {
		s.Floor, r.open = number, true
		r.inVain = r.rightBehind && number < s.resentEnd
	}
	switch {
	case number >= r.end || !r.mayResend || r.messages >= windowMessages || r.bytes >= windowBytes:
		return Stop
	case r.inVain && s.inVain+1 >= MaxResends && number < s.resentEnd:
		return GiveUp
	}
	r.messages, r.bytes, r.resentEnd = r.messages+1, r.bytes+bytes, number+1
	return Resend
}

// Reviewed ends a review, and returns how many copies it had resent.
func (s *Stream) Reviewed(now time.Duration) (resent int64) {
	r := &s.review
	if !r.open {
		s.Floor = max(s.Floor, r.end)
	}
	if s.Keep > 0 {
		s.hold(now, s.Keep)
	}
	if r.inVain {
		s.inVain = (s.inVain + 1) % MaxResends
	} else if r.rightBehind {
		s.inVain = 0
	}
	if r.messages > 0 {
		s.resentAt, s.resentEnd, s.urgent = s.sent+1, r.resentEnd, true
	}
	return r.messages
}
