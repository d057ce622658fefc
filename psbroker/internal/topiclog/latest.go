package topiclog

import (
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/queue"
)

const (
	// maxCachedTopics bounds the rows that are also kept in memory, at about 40 bytes each. Retention asks about every
	// publication that it removes, and a look in the store would cost as much as the publication did.
	maxCachedTopics = 200_000
	// topicsPerTurn bounds how long a walk through the topics holds the lock.
	topicsPerTurn = 256
	// keptPerSweep is how many kept publications that are still the latest a sweep looks at in a second.
	keptPerSweep = 1000
)

var topicSeed = maphash.MakeSeed()

// latest knows where each topic's latest publication lies, and keeps that one when retention comes to it.
type latest struct {
	*storage
	cached       map[uint64]queue.Latest // persistent rows, by the hash of their topic
	hasTransient bool

	// A sweep removes the kept publications that are no longer the latest.
	changed  bool         // something was published since the last sweep began
	sweeping bool         // one is under way
	swept    queue.Cursor // how far it has come
	sweepNow bool         // it goes on in the next turn, not the next second
}

func newLatest(s *storage) *latest {
	return &latest{storage: s, cached: map[uint64]queue.Latest{}, changed: true}
}

func (l *latest) get(tx *queue.ReadTx, topic string, transient bool) (at queue.Latest, ok bool) {
	if at, ok := l.cached[maphash.String(topicSeed, topic)]; ok && !transient {
		return at, true
	}
	return queue.LatestTable.Get(tx.Notes(transient), l.key(topic))
}

// set records where a topic's latest publication lies. A transient publication has a transient row, so after a
// restart the latest persistent one counts again.
//
// It does not read the old row, since that would slow every publication. The sweep clears up instead.
func (l *latest) set(tx *queue.Tx, h *message.Header, at queue.Latest) {
	var keep time.Duration
	if h.TTL > 0 {
		keep = h.TTL + time.Second
	}
	key := l.key(h.Topic)
	queue.LatestTable.SetFor(tx.Notes(h.Transient), key, at, keep)
	if !h.Transient {
		l.cache(h.Topic, at)
	}
	if at.Kept {
		return
	}
	if l.hasTransient && !h.Transient {
		queue.LatestTable.Delete(tx.Notes(true), key)
	}
	l.changed, l.hasTransient = true, l.hasTransient || h.Transient
}

func (l *latest) cache(topic string, at queue.Latest) {
	l.cached[maphash.String(topicSeed, topic)] = at
	if len(l.cached) > maxCachedTopics {
		for other := range l.cached {
			delete(l.cached, other)
			break
		}
	}
}

// is reports whether m is its topic's latest. kept says that m lies among the kept publications, not in the log.
func (l *latest) is(tx *queue.ReadTx, m queue.Logged, kept bool) bool {
	at, ok := l.get(tx, m.Topic(), isTransient(m.Place()))
	return ok && at == queue.Latest{Kept: kept, Place: m.Place()}
}

// forget leaves m's topic without a latest publication, if that is m.
func (l *latest) forget(tx *queue.Tx, m queue.Logged, kept bool) {
	if l.is(tx.ReadTx, m, kept) {
		queue.LatestTable.Delete(tx.Notes(isTransient(m.Place())), l.key(m.Topic()))
		delete(l.cached, maphash.String(topicSeed, m.Topic()))
	}
}

// keep copies a publication that retention has come to, if it is its topic's latest. It is not left in place, because
// one record would keep its whole segment on disk.
func (l *latest) keep(tx *queue.Tx, m queue.Logged) {
	if !l.is(tx.ReadTx, m, false) {
		return
	}
	e, h := m.Entry(), new(message.Header)
	m.Header(h)
	if h.Transient && tx.Admit(l.kept, queue.LoadOf(h, len(e.Record)), queue.StepTransit) != nil {
		queue.LatestTable.Delete(tx.Notes(true), l.key(h.Topic))
		return
	}
	l.set(tx, h, queue.Latest{Kept: true, Place: tx.NextPlace(l.kept, h)})
	tx.Append(l.kept, &e, h)
}

func (l *latest) resumeSweep() {
	if !l.sweeping {
		l.swept, l.sweeping, l.changed = queue.Cursor{}, l.changed, false
	}
	l.sweepNow = l.sweeping
}

// sweep looks at the next few kept publications, and reports whether the rest can wait. It goes on at once while it
// finds mostly stale ones.
func (l *latest) sweep(tx *queue.Tx) bool {
	if !l.sweepNow {
		return true
	}
	live := 0
	l.sweeping = !tx.Scan(l.kept, queue.Span{At: &l.swept}, func(m queue.Logged) queue.Verdict {
		switch {
		case live == keptPerSweep || tx.Full():
			return queue.Stop
		case l.is(tx.ReadTx, m, true):
			live++
		default:
			tx.Drop(m)
		}
		return queue.Pass
	})
	l.sweepNow = l.sweeping && live < keptPerSweep
	return !l.sweepNow
}

// find returns a topic's latest publication, unless that lies in the log at or after end.
func (l *latest) find(tx *queue.ReadTx, topic string, end *queue.Cursor) (queue.Logged, bool) {
	at, ok := l.get(tx, topic, true)
	if !ok {
		at, ok = l.get(tx, topic, false)
	}
	switch {
	case ok && at.Kept:
		return tx.At(l.kept, at.Place)
	case ok && end.Passed(at.Place):
		return tx.At(l.queue, at.Place)
	}
	return queue.Logged{}, false
}

// walk visits the latest publications of the next few topics after *after that match the patterns, in order, and moves
// *after past each for which visit returns true. It reports whether no topic was left.
func (l *latest) walk(tx *queue.ReadTx, patterns []string, after *string, end *queue.Cursor, visit func(queue.Logged) bool) bool {
	topics := l.topicsAfter(tx, prefixesOf(patterns), *after)
	for _, topic := range topics {
		if MatchesAny(patterns, topic) {
			if m, ok := l.find(tx, topic, end); ok && !visit(m) {
				break
			}
		}
		*after = topic
	}
	return len(topics) == 0
}

// topicsAfter returns, in order, the next few topics that begin with one of the prefixes.
func (l *latest) topicsAfter(tx *queue.ReadTx, prefixes []string, after string) (topics []string) {
	base := l.key("")
	for _, prefix := range prefixes {
		if after > prefix && !strings.HasPrefix(after, prefix) {
			continue
		}
		for _, transient := range [...]bool{false, true} {
			for _, key := range queue.LatestTable.KeysFrom(tx.Notes(transient), base+prefix, base+after+"\x00", topicsPerTurn) {
				topics = append(topics, key[len(base):])
			}
		}
		if len(topics) > 0 {
			break
		}
	}
	slices.Sort(topics)
	topics = slices.Compact(topics)
	return topics[:min(len(topics), topicsPerTurn)]
}

// prefixesOf returns what the topics that match the patterns begin with: in order, and none the start of another.
func prefixesOf(patterns []string) (prefixes []string) {
	var all []string
	for _, pattern := range patterns {
		literal, _, _ := strings.Cut(pattern, "*")
		all = append(all, strings.TrimSuffix(literal, "."))
	}
	slices.Sort(all)
	for _, prefix := range all {
		if n := len(prefixes); n == 0 || !strings.HasPrefix(prefix, prefixes[n-1]) {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

// MatchesAny reports whether a topic matches one of the patterns.
func MatchesAny(patterns []string, topic string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return names.MatchTopic(pattern, topic) })
}
