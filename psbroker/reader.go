package psbroker

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/queue"
)

// A reader is anyone who wants the publications that match some patterns. It has a position in each log that may
// hold some.
type reader struct {
	patterns  map[string]*join // guarded by Broker.mu
	positions atomic.Pointer[[]*position]
	missed    atomic.Int64 // messages removed unread, which it has not been told of
	wake      wake.Signal  // of a plain subscriber

	// The rest is for durable readers.
	name    string // under which its positions are stored
	title   string // names it in a sentence
	remedy  string // for when it holds up a log
	peer    string // set for a neighbour, which is never sent what came from it
	take    takeFunc
	held    atomic.Bool  // it takes nothing for now
	dropped atomic.Int64 // like missed, since the start
}

// A takeFunc appends a publication to the reader's queue, and returns that queue if it is known. With spill, the log
// wants to be rid of the publication.
type takeFunc func(tx *queue.Tx, l *Log, e *message.Entry, h *message.Header, spill bool) (*queue.Queue, outcome)

type outcome uint8

const (
	taken    outcome = iota
	deferred         // it would be taken with spill
	noRoom
)

// gets reports whether the reader may have what came from a broker, or from this node if that is "".
func (r *reader) gets(cameFrom string) bool { return r.peer == "" || r.peer != cameFrom }

func (r *reader) durable() bool { return r.take != nil }

func (r *reader) places() []*position {
	if positions := r.positions.Load(); positions != nil {
		return *positions
	}
	return nil
}

// marks hold, for each epoch, the number of the last publication that came as history.
type marks map[uint64]uint64

// A join is where the history of some patterns meets their live traffic. Its reader waits until it has the marks.
type join struct{ marks atomic.Pointer[marks] }

// fromStart is the join of patterns that a wipe has lost. They begin with the oldest publication in each log.
var fromStart = new(join)

func (j *join) hasHad(m queue.Logged) bool {
	if j == nil {
		return false
	}
	had := j.marks.Load()
	epoch, number := m.Number()
	return had != nil && number <= (*had)[epoch]
}

// A position is a reader's place in one log. A reader that is not behind has no cursor: it is at the log's tail, and
// costs nothing until a publication matches. Only behind may be read without the unit's lock.
type position struct {
	reader    *reader
	log       *Log
	behind    atomic.Bool
	at, until queue.Cursor // while it is behind, what it wants lies between these
	counted   uint64       // the last removal that it was counted for, so that overlapping patterns count it once

	// The rest is for durable readers.
	stored   bool         // it has a note
	fresh    bool         // there may be something to copy
	stalled  queue.Lanes  // whose next publication found no room
	deferred queue.Lanes  // those of the stalled lanes that could spill
	full     *queue.Queue // where it found none
	fullHeld int64        // the messages there at that time
}

func (p *position) admits(w want, m queue.Logged) bool {
	return (w.since == nil || !w.since.Passed(m.Place())) && !w.join.hasHad(m) &&
		(p.reader.peer == "" || p.reader.gets(m.Entry().For))
}

func (p *position) wants(m queue.Logged) bool {
	for _, branch := range p.log.trie.match(m.Topic()) {
		if w, ok := branch.wants[p]; ok && p.admits(w, m) {
			return true
		}
	}
	return false
}

// owe records that the reader wants the publication at the log's tail.
func (p *position) owe(place queue.Place) {
	if !p.behind.Load() {
		p.at, p.until = p.log.tail, p.log.tail
		p.fallBehind()
	}
	p.until.Pass(place)
	p.fresh = p.fresh || p.stalled&place.Lane() == 0
}

func (p *position) fallBehind() {
	p.behind.Store(true)
	if p.reader.durable() {
		p.log.owed[p] = struct{}{}
		p.log.wake.Notify()
	} else {
		p.reader.wake.Notify()
	}
}

// needs reports whether the reader has yet to come to a publication that it admits.
func (p *position) needs(place queue.Place) bool {
	return p.behind.Load() && !p.at.Passed(place) && p.until.Passed(place)
}

// stuck reports whether a durable reader is taking nothing, as opposed to being about to or able to.
func (p *position) stuck() bool { return p.stalled&^p.deferred != 0 || p.reader.held.Load() }

// stuckIn is stuck for one lane. A neighbour's lanes do not wait for each other.
func (p *position) stuckIn(lane queue.Lanes) bool {
	return p.stuck() && (p.reader.peer == "" || p.stalled&^p.deferred&lane != 0)
}

// catchUp puts the reader at the tail.
func (p *position) catchUp(tx *queue.Tx) {
	p.behind.Store(false)
	p.stalled, p.full = 0, nil
	delete(p.log.owed, p)
	if p.stored {
		queue.PositionTable.Delete(tx.Notes(false), p.note())
		p.stored = false
	}
}

func (p *position) note() string { return p.log.key(p.reader.name) }

func (p *position) store(tx *queue.Tx) {
	queue.PositionTable.Set(tx.Notes(false), p.note(), p.at)
	p.stored = true
}

// position returns r's position in the log, making or restoring it if need be.
func (l *Log) position(tx *queue.Tx, r *reader) *position {
	if p := l.positions[r]; p != nil {
		return p
	}
	p := &position{reader: r, log: l}
	l.positions[r] = p
	r.positions.Store(new(append(slices.Clip(r.places()), p)))
	if !r.durable() {
		return p
	}
	l.durable++
	if at, found := queue.PositionTable.Get(tx.Notes(false), p.note()); found {
		p.at, p.until, p.stored, p.fresh = at, l.tail, true, true
		p.fallBehind()
	}
	return p
}

// forgetStrangers removes the stored positions of readers that went while the node was stopped.
func (l *Log) forgetStrangers(tx *queue.Tx) {
	known := map[string]bool{}
	for p := range l.owed {
		known[p.note()] = true
	}
	for _, note := range queue.PositionTable.Keys(tx.Notes(false), l.key("")) {
		if !known[note] && !tx.Full() {
			at, _ := queue.PositionTable.Get(tx.Notes(false), note)
			l.reportAbandoned(strings.TrimPrefix(note, l.key("")), at, l.tail)
			queue.PositionTable.Delete(tx.Notes(false), note)
		}
	}
}

// abandon tells of the backlog of a durable reader that has left the network file. Call it before its patterns go.
// Broker.mu must be held.
func (r *reader) abandon() {
	for _, p := range r.places() {
		if p.log.broker.started { // until then the tail must wait for the other readers
			p.log.atEnd(func(*queue.Tx) {})
		}
		p.log.unit.ViewIfOpen(func(*queue.ReadTx) { // a stopped unit tells at the next start
			if p.behind.Load() {
				p.log.reportAbandoned(r.title, p.at, p.until)
			}
		})
	}
}

// reportAbandoned cannot give an exact count, because after a restart the reader's patterns may be unknown.
func (l *Log) reportAbandoned(reader string, at, until queue.Cursor) {
	if n := at.Distance(&until); n > 0 {
		l.broker.host.Event(event.Event{Kind: event.Purged, Queue: l.id.Match, Text: fmt.Sprintf(
			"%s is gone, so %s no longer keeps the up to %d publications that it had not had", reader, l.queue, n)})
	}
}

func (l *Log) mayHold(pattern string) bool {
	return l.id.Match == "**" || names.Overlap(l.id.Match, pattern)
}

// register changes r's patterns in the log. In a running log, added ones begin after what is confirmed by now.
// Broker.mu must be held.
func (l *Log) register(r *reader, add map[string]*join, remove []string) {
	var added []string
	for pattern := range add {
		if l.mayHold(pattern) {
			added = append(added, pattern)
		}
	}
	if len(added) == 0 && !slices.ContainsFunc(remove, l.mayHold) {
		return
	}
	change := func(tx *queue.Tx, since *queue.Cursor) {
		p := l.position(tx, r)
		for _, pattern := range remove {
			l.trie.remove(pattern, p)
		}
		rewind := false
		for _, pattern := range added {
			w := want{since, add[pattern]}
			if w.join == fromStart && since != nil {
				w.since, rewind = nil, true
			}
			l.trie.add(pattern, p, w)
		}
		if rewind {
			p.at, p.until = queue.Cursor{}, l.tail
			p.fallBehind()
			p.store(tx)
		}
		if rewind || len(remove) > 0 && r.durable() && p.behind.Load() {
			p.stalled, p.fresh = 0, true
			l.reconsiderRetention()
		}
	}
	if l.broker.started && (*l.broker.logs.Load())[l.id] == l {
		l.atEnd(func(tx *queue.Tx) { change(tx, new(l.tail)) })
	} else {
		l.unit.UpdateIfOpen(func(tx *queue.Tx) { change(tx, nil) }) // a stopped unit has no readers
	}
}

// setPatterns adds patterns that r lacks and removes ones that it has. Broker.mu must be held.
func (b *Broker) setPatterns(r *reader, add map[string]*join, remove []string) {
	if len(add)+len(remove) == 0 {
		return
	}
	if r.patterns == nil {
		r.patterns = map[string]*join{}
	}
	b.readers[r] = struct{}{}
	for _, pattern := range remove {
		delete(r.patterns, pattern)
		b.count(r, pattern, -1)
	}
	for pattern, j := range add {
		r.patterns[pattern] = j
		b.count(r, pattern, 1)
	}
	for _, l := range *b.logs.Load() {
		l.register(r, add, remove)
	}
}

// replacePatterns makes patterns the whole of r's, and returns those that are new. Broker.mu must be held.
func (b *Broker) replacePatterns(r *reader, patterns []string, j *join) (added []string) {
	add, keep := map[string]*join{}, make(map[string]bool, len(patterns))
	for _, pattern := range patterns {
		if _, has := r.patterns[pattern]; !has && !keep[pattern] {
			add[pattern], added = j, append(added, pattern)
		}
		keep[pattern] = true
	}
	var remove []string
	for pattern := range r.patterns {
		if !keep[pattern] {
			remove = append(remove, pattern)
		}
	}
	b.setPatterns(r, add, remove)
	return added
}

// detach ends a reader for good. Broker.mu must be held.
func (b *Broker) detach(r *reader) {
	b.replacePatterns(r, nil, nil)
	delete(b.readers, r)
	for _, p := range r.places() {
		p.log.unit.UpdateIfOpen(func(tx *queue.Tx) { // the next start forgets what a stopped unit keeps
			p.catchUp(tx)
			delete(p.log.positions, r)
			if r.durable() {
				p.log.durable--
			}
		})
	}
	r.positions.Store(nil)
}

// checkPatterns returns a subscription's patterns in order and each once. Broker.mu must be held.
func (b *Broker) checkPatterns(patterns []string) ([]string, error) {
	patterns = slices.Compact(slices.Sorted(slices.Values(patterns)))
	if len(patterns) > MaxPatterns {
		return nil, fault.New(fault.Invalid, "a subscription may have %d patterns, not %d", MaxPatterns, len(patterns)).
			WithRemedy("use wildcards or a second one")
	}
	for _, pattern := range patterns {
		if err := names.CheckPattern(pattern, b.network().StrictNames); err != nil {
			return nil, fault.New(fault.Invalid, "%v", err)
		}
	}
	return patterns, b.checkRoomFor(patterns)
}

func (b *Broker) checkRoomFor(patterns []string) error {
	unknown := 0
	for _, pattern := range patterns {
		if b.wanted[pattern] == 0 {
			unknown++
		}
	}
	if unknown > 0 && len(b.wanted)+unknown > MaxNodePatterns {
		return fault.New(fault.Full, "%s knows %d different patterns and the limit is %d",
			b.self, len(b.wanted), MaxNodePatterns).WithRemedy("use wildcards, or close some subscriptions")
	}
	return nil
}

func matchesAny(patterns []string, topic string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return names.MatchTopic(pattern, topic) })
}

func listPatterns(patterns []string) string { return "[" + strings.Join(patterns, ", ") + "]" }

// behind reports whether any log holds something that the reader has yet to take.
func (r *reader) behind() bool {
	return slices.ContainsFunc(r.places(), func(p *position) bool { return p.behind.Load() })
}
