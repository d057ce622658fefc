package topiclog

import (
	"slices"
	"sync/atomic"

	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/queue"
)

// A Reader is anyone who wants the publications that match some patterns. It has a position in each log that may hold
// some. Set changes its patterns.
type Reader struct {
	Durable             // zero for a plain subscriber
	wake    wake.Signal // of a plain subscriber
	peer    string      // of a neighbour, which is never sent what came from it

	patterns  map[string]*Join // written under Set.mu
	positions atomic.Pointer[[]*position]
	held      atomic.Bool
	missed    atomic.Int64 // messages removed unread, which it has not been told of
	dropped   atomic.Int64 // the same, since the node started
}

// Durable describes a reader whose position is stored, and whose backlog is kept.
type Durable struct {
	Name   string // under which its positions are stored
	Title  string // names it in a sentence
	Remedy string // for when it holds up a log
	Target Target
}

// NewPlainReader returns a reader that calls Read, and is woken when there is something to read or it has missed some.
func NewPlainReader(wake wake.Signal) *Reader {
	return &Reader{wake: wake, patterns: map[string]*Join{}}
}

// NewDurableReader returns a reader whose publications are copied to a target.
func NewDurableReader(d Durable) *Reader { return &Reader{Durable: d, patterns: map[string]*Join{}} }

func (r *Reader) durable() bool { return r.Target != nil }

// Gets reports whether the reader may have what came from a broker, or from this node if that is "".
func (r *Reader) Gets(cameFrom string) bool { return r.peer == "" || r.peer != cameFrom }

// Patterns returns the reader's patterns, each with its join. The caller must not change the map, and must hold
// whatever lock its owner holds to call Set.Change.
func (r *Reader) Patterns() map[string]*Join { return r.patterns }

func (r *Reader) allPositions() []*position {
	if all := r.positions.Load(); all != nil {
		return *all
	}
	return nil
}

// Units returns the units of the logs that the reader reads. One may come twice.
func (r *Reader) Units() (units []*queue.Unit) {
	for _, p := range r.allPositions() {
		units = append(units, p.log.Unit())
	}
	return units
}

// Behind reports whether any log may hold something that the reader has yet to take.
func (r *Reader) Behind() bool {
	return slices.ContainsFunc(r.allPositions(), func(p *position) bool { return p.behind.Load() })
}

// Hold stops or restarts the copying to a durable reader's target. It does not block.
func (r *Reader) Hold(held bool) {
	if r.held.Swap(held) && !held {
		for _, p := range r.allPositions() {
			p.log.store.wake.Notify()
		}
	}
}

// Miss adds to the messages that the reader will be told it has missed.
func (r *Reader) Miss(messages int64) { r.missed.Add(messages) }

// TakeMissed returns how many messages the reader has missed since the last call.
func (r *Reader) TakeMissed() int64 { return r.missed.Swap(0) }

// Dropped returns how many messages `when_full: drop_oldest` has cost a durable reader since the node started.
func (r *Reader) Dropped() int64 { return r.dropped.Load() }

// Lag returns how many messages a durable reader has yet to take from the logs. It reads none; see Set.Settle.
func (r *Reader) Lag() (messages int64) {
	for _, p := range r.allPositions() {
		p.log.Unit().ViewIfOpen(func(*queue.ReadTx) { messages += max(p.backlog.Messages, 0) })
	}
	return messages
}

// Refresh returns once the reader has been told of every confirmed publication.
func (r *Reader) Refresh() {
	for _, p := range r.allPositions() {
		p.log.atEnd(func(*queue.Tx) {})
	}
}

// SkipToEnd gives up a durable reader's backlog.
func (r *Reader) SkipToEnd() {
	for _, p := range r.allPositions() {
		p.log.atEnd(func(tx *queue.Tx) {
			if p.behind.Load() {
				p.log.positions.catchUp(tx, p)
				p.log.retention.restart()
			}
		})
	}
}

// Supply copies some of a durable reader's backlog to its target now. It reports whether no more can be copied.
func (r *Reader) Supply() (finished bool) {
	finished = true
	for _, p := range r.allPositions() {
		p.log.atEnd(func(tx *queue.Tx) {
			if p.behind.Load() && !r.held.Load() {
				p.retry()
				finished = p.log.pump.copy(tx, p, p.log.pump.window()) && finished
			}
		})
	}
	return finished
}

// Marks hold, for each epoch, the number of the last publication that came as history.
type Marks map[uint64]uint64

// A Join is where the history of some patterns meets their live traffic. Its reader must read nothing from the logs
// until SetMarks has said what the history held.
type Join struct{ marks atomic.Pointer[Marks] }

// FromStart is the join of patterns that a wipe has lost. They begin with the oldest publication in each log.
var FromStart = new(Join)

// SetMarks has the reader pass over the publications that came as the history of a join. The marks must not change.
func (r *Reader) SetMarks(j *Join, marks Marks) {
	j.marks.Store(&marks)
	for _, p := range r.allPositions() {
		p.log.Unit().ViewIfOpen(func(*queue.ReadTx) { p.log.positions.invalidateCount(p) })
	}
}

func (j *Join) hasHad(m queue.Logged) bool {
	if j == nil {
		return false
	}
	had := j.marks.Load()
	epoch, number := m.Number()
	return had != nil && number <= (*had)[epoch]
}
