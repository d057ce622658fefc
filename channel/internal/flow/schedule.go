package flow

import (
	"slices"

	"github.com/postroad-mq/postroad/internal/message"
)

const (
	urgent     = message.MaxPriority
	background = 0
)

// A scheduler chooses the flow that sends the next piece.
//
// While any of priority 9 is unsent, nothing else goes. Priority 0 goes only when nothing else is unsent. The others
// share by bytes, each with twice the share of the one below. Flows of one priority take turns.
type scheduler struct {
	classes [message.MaxPriority + 1]class
	clock   uint64 // the turn of the class that sent last
	hold    bool   // only priority 9 may go
}

type class struct {
	ready  []*outflow // those that can send now
	unsent int        // flows that have more, even if they are waiting for an answer
	turn   uint64     // bytes sent, divided by the share
}

// set records a flow's condition.
func (s *scheduler) set(f *outflow, unsent, ready bool) {
	c := &s.classes[f.priority]
	switch {
	case unsent && !f.unsent:
		c.unsent++
	case !unsent && f.unsent:
		c.unsent--
	}
	switch {
	case ready && !f.ready:
		c.ready, c.turn = append(c.ready, f), max(c.turn, s.clock) // idle time earns nothing
	case !ready && f.ready:
		i := slices.Index(c.ready, f)
		c.ready = slices.Delete(c.ready, i, i+1)
	}
	f.unsent, f.ready = unsent, ready
}

// next returns the flow whose turn it is, or nil.
func (s *scheduler) next() *outflow {
	best := &s.classes[urgent]
	if len(best.ready) == 0 && best.unsent == 0 && !s.hold {
		unsent := 0
		for p := urgent - 1; p > background; p-- {
			c := &s.classes[p]
			unsent += c.unsent
			if len(c.ready) > 0 && (len(best.ready) == 0 || c.turn < best.turn) {
				best = c
			}
		}
		if len(best.ready) == 0 && unsent == 0 {
			best = &s.classes[background]
		}
	}
	if len(best.ready) == 0 {
		return nil
	}
	return best.ready[0]
}

// charge counts a piece of the flow that next returned, and moves it to the back of its class.
func (s *scheduler) charge(f *outflow, bytes int) {
	p := f.priority
	c := &s.classes[p]
	if p != urgent && p != background {
		s.clock = c.turn
		c.turn += uint64(bytes) << (urgent - 1 - p)
	}
	if f.ready && len(c.ready) > 1 {
		c.ready = append(c.ready[1:], f)
	}
}
