package faults

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// An outcome is what a client was told about a put or an acknowledgement.
type outcome int

const (
	unknown   outcome = iota // it may or may not have happened
	confirmed                // it must have happened
	refused                  // it must not have happened
)

// A label names a message: the nth of one producer's stream.
type label struct {
	stream string
	n      int
}

func (l label) String() string { return fmt.Sprint(l.stream, "_", l.n) }

// A put is one attempt to send a message.
type put struct {
	label
	// places must each get it once, or, if it was not confirmed, none of them. A place is a queue, a cluster, an inbox
	// or a consumer group.
	places  []string
	ordered bool // its stream is promised to stay in order
	members int  // of a group
	outcome outcome
	// shortLived says that it may expire, which a receipt must then report.
	shortLived bool
	// transaction is the label of the first put in its transaction, if it has one. They are stored all or none.
	transaction label
}

// A delivery is one sight of a message by a consumer. Each queue has one consumer, which settles a delivery before it
// takes the next.
type delivery struct {
	label
	place        string
	queue        string // differs from place for the member of a cluster
	whole        bool   // the content was read to its end
	members      int    // how many were read
	damage       string // what was wrong with the content
	fetched      bool   // Receive downloaded the body, so the consumer has not seen the deliveries at which that failed
	ack          outcome
	began, ended time.Time
}

// A gap is a time of which a node knows nothing, because it was restored from a backup made at its start.
type gap struct {
	node     string
	from, to time.Time
}

func (g gap) covers(d delivery) bool {
	return strings.HasSuffix(d.queue, "@"+g.node) && d.ended.After(g.from) && d.began.Before(g.to)
}

// A history is all that clients did and saw. Deliveries of one queue are in the order in which they were made.
type history struct {
	mu         sync.Mutex
	puts       []put
	deliveries []delivery
	expiries   []label // as receipts reported them
	gaps       []gap
}

func (h *history) addPut(p put) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.puts = append(h.puts, p)
}

func (h *history) addDelivery(d delivery) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.deliveries = append(h.deliveries, d)
}

func (h *history) addGap(g gap) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.gaps = append(h.gaps, g)
}

func (h *history) addExpiry(l label) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.expiries = append(h.expiries, l)
}

// A breach is a kind of broken promise.
type breach string

const (
	lost        breach = "lost"
	repeated    breach = "repeated"
	disordered  breach = "out of order"
	split       breach = "split"
	damaged     breach = "damaged"
	phantom     breach = "never put"
	stuck       breach = "not drained"
	unequal     breach = "replicas differ"
	unconfirmed breach = "answered without a majority"
	misrecorded breach = "audit trail"
	falseAlarm  breach = "alarm" // a node crashed, or reported damage or a reset, though no fault gives it cause
)

type violation struct {
	breach
	text string
}

func (v violation) String() string { return fmt.Sprint(v.breach, ": ", v.text) }

// check returns the promises that the history breaks, given that the network has drained.
func (h *history) check() (found []violation) {
	h.mu.Lock()
	defer h.mu.Unlock()
	report := func(b breach, format string, args ...any) {
		found = append(found, violation{b, fmt.Sprintf(format, args...)})
	}
	puts := map[label]*put{}
	for i := range h.puts {
		puts[h.puts[i].label] = &h.puts[i]
	}
	type copyAt struct {
		label
		place string
	}
	type fate struct {
		queue       string
		read, acked bool
	}
	fates := map[copyAt]fate{}
	stored := map[label]bool{}    // transactions of which a put was delivered
	newest := map[[2]string]int{} // by stream and place
	for _, d := range h.deliveries {
		p := puts[d.label]
		if p == nil || p.outcome == refused || !slices.Contains(p.places, d.place) {
			report(phantom, "%s was delivered at %s, but its put was refused or not for there", d.label, d.queue)
			continue
		}
		if p.transaction != (label{}) {
			stored[p.transaction] = true
		}
		before, again := fates[copyAt{d.label, d.place}]
		switch {
		case again && before.queue != d.queue:
			report(repeated, "%s is in both %s and %s", d.label, before.queue, d.queue)
		case before.acked:
			report(repeated, "%s was delivered at %s after a confirmed acknowledgement", d.label, d.queue)
		case !again && p.ordered: // a retry may come after later messages
			lane := [2]string{d.stream, d.place}
			if d.n < newest[lane] && !d.fetched {
				report(disordered, "%s came after number %d at %s", d.label, newest[lane], d.queue)
			}
			newest[lane] = max(newest[lane], d.n)
		}
		if d.damage != "" {
			report(damaged, "%s at %s: %s", d.label, d.queue, d.damage)
		} else if d.whole && d.members != p.members {
			report(split, "%s has %d of its %d members at %s", d.label, d.members, p.members, d.queue)
		}
		remembered := d.ack == confirmed && !slices.ContainsFunc(h.gaps, func(g gap) bool { return g.covers(d) })
		fates[copyAt{d.label, d.place}] = fate{d.queue, before.read || d.whole && d.ack != refused, before.acked || remembered}
	}
	expired := map[label]bool{}
	for _, l := range h.expiries {
		expired[l] = true
		if p := puts[l]; p == nil || !p.shortLived {
			report(lost, "%s expired, though it had no lifetime that could end", l)
		}
	}
	for _, p := range h.puts {
		var missing []string
		seen := stored[p.transaction]
		for _, place := range p.places {
			f, ok := fates[copyAt{p.label, place}]
			seen = seen || ok
			if !f.read {
				missing = append(missing, place)
			}
		}
		if len(missing) > 0 && (p.outcome == confirmed || seen) && !expired[p.label] {
			report(lost, "%s was stored, and never consumed at %v", p.label, missing)
		}
	}
	return found
}
