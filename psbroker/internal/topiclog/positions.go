package topiclog

import (
	"iter"
	"slices"
	"strings"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/queue"
)

// positions are the places of all the readers in one log.
type positions struct {
	*storage
	tail     queue.Cursor // the readers have been told of everything before it
	trie     trie
	byReader map[*Reader]*position
	durable  int                    // how many of those are of durable readers
	behind   map[*position]struct{} // the durable ones that are behind
	visit    uint64
	counting counting
}

func newPositions(s *storage, tail queue.Cursor) *positions {
	return &positions{storage: s, tail: tail, byReader: map[*Reader]*position{}, behind: map[*position]struct{}{}}
}

// of returns r's position in l, and makes or restores it if need be.
func (ps *positions) of(tx *queue.ReadTx, l *Log, r *Reader) *position {
	if p := ps.byReader[r]; p != nil {
		return p
	}
	p := &position{reader: r, log: l}
	ps.byReader[r] = p
	r.positions.Store(new(append(slices.Clip(r.allPositions()), p)))
	if !r.durable() {
		return p
	}
	ps.durable++
	if at, found := queue.PositionTable.Get(tx.Notes(false), p.key()); found {
		ps.fallBehind(p, at)
		p.stored = true
		ps.invalidateCount(p)
	}
	return p
}

func (ps *positions) remove(tx *queue.Tx, p *position) {
	ps.catchUp(tx, p)
	delete(ps.byReader, p.reader)
	if p.reader.durable() {
		ps.durable--
	}
}

// matching yields, once each, the positions with a pattern that matches a topic. Walks must not be nested.
func (ps *positions) matching(topic string) iter.Seq[*position] {
	return func(yield func(*position) bool) {
		ps.walk(topic, func(*position, want) bool { return true }, yield)
	}
}

// wanting is matching for the positions that want a publication, wherever they are.
func (ps *positions) wanting(m queue.Logged) iter.Seq[*position] {
	return func(yield func(*position) bool) {
		cameFrom, known := "", false // only a neighbour makes it worth decoding
		ps.walk(m.Topic(), func(p *position, w want) bool {
			if p.reader.peer != "" && !known {
				cameFrom, known = m.Entry().For, true
			}
			return w.admits(m) && p.reader.Gets(cameFrom)
		}, yield)
	}
}

// needing is wanting for the positions that have yet to come to the publication.
func (ps *positions) needing(m queue.Logged) iter.Seq[*position] {
	return func(yield func(*position) bool) {
		for p := range ps.wanting(m) {
			if p.ahead(m.Place()) && !yield(p) {
				return
			}
		}
	}
}

func (ps *positions) walk(topic string, accept func(*position, want) bool, yield func(*position) bool) {
	ps.visit++
	for _, branch := range ps.trie.match(topic) {
		for p, w := range branch.wants {
			if p.visit == ps.visit || !accept(p, w) {
				continue
			}
			p.visit = ps.visit
			if !yield(p) {
				return
			}
		}
	}
}

// wants is wanting for one position, and takes no longer for there being others.
func (ps *positions) wants(p *position, m queue.Logged) bool {
	for _, branch := range ps.trie.match(m.Topic()) {
		if w, ok := branch.wants[p]; ok && w.admits(m) {
			return p.reader.peer == "" || p.reader.Gets(m.Entry().For)
		}
	}
	return false
}

// announce tells the readers that want the publication at the tail, and reports whether one of them is stuck.
func (ps *positions) announce(m queue.Logged) (stuck bool) {
	place := m.Place()
	for p := range ps.wanting(m) {
		if !p.behind.Load() {
			ps.fallBehind(p, ps.tail)
		}
		p.until.Pass(place)
		if p.reader.durable() {
			p.backlog.add(m)
			p.copyable = p.copyable || p.stalled&place.Lane() == 0
			stuck = stuck || p.stuck()
		}
	}
	return stuck
}

// storeTail writes the tail. A durable reader without a stored position is at the stored tail, so those that are
// behind are stored with it.
func (ps *positions) storeTail(tx *queue.Tx) {
	queue.TailTable.Set(tx.Notes(false), ps.key(""), ps.tail)
	for p := range ps.behind {
		if !p.stored {
			p.store(tx)
		}
	}
}

// fallBehind records that the reader may want what lies between at and the tail.
func (ps *positions) fallBehind(p *position, at queue.Cursor) {
	p.at, p.until = at, ps.tail
	p.behind.Store(true)
	if !p.reader.durable() {
		p.reader.wake.Notify()
		return
	}
	p.retry()
	ps.behind[p] = struct{}{}
	ps.wake.Notify()
}

// catchUp puts the reader at the tail.
func (ps *positions) catchUp(tx *queue.Tx, p *position) {
	p.behind.Store(false)
	p.stalled, p.full, p.backlog, p.recounted = 0, nil, Backlog{}, Backlog{}
	delete(ps.behind, p)
	if p.stored {
		queue.PositionTable.Delete(tx.Notes(false), p.key())
		p.stored = false
	}
}

// moved stores a durable reader's position after a scan that began at before.
func (ps *positions) moved(tx *queue.Tx, p *position, before queue.Cursor) {
	if p.at.Reached(&p.until) {
		ps.catchUp(tx, p)
	} else if p.at != before {
		p.store(tx)
	}
}

// earliest returns a cursor that no durable reader is behind.
func (ps *positions) earliest() queue.Cursor {
	at := ps.tail
	for p := range ps.behind {
		at.Lower(&p.at)
	}
	return at
}

// deleteOrphans removes the stored positions of readers that went while the node was stopped.
func (ps *positions) deleteOrphans(tx *queue.Tx) {
	known := map[string]bool{}
	for p := range ps.behind {
		known[p.key()] = true
	}
	for _, key := range queue.PositionTable.Keys(tx.Notes(false), ps.key("")) {
		if !known[key] && !tx.Full() {
			at, _ := queue.PositionTable.Get(tx.Notes(false), key)
			ps.reportAbandoned(strings.TrimPrefix(key, ps.key("")), at, ps.tail)
			queue.PositionTable.Delete(tx.Notes(false), key)
		}
	}
}

// reportAbandoned cannot give an exact count, because after a restart the reader's patterns may be unknown.
func (ps *positions) reportAbandoned(reader string, at, until queue.Cursor) {
	if n := at.Distance(&until); n > 0 {
		ps.event(event.Purged, "%s is gone, so %s no longer keeps the up to %d publications that it had not had", reader, ps.queue, n)
	}
}
