package psbroker

import (
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/queue"
)

// maxRecent bounds the notes that a log also keeps in memory, at about 40 bytes each. Retention asks about every
// publication that it removes, and a look in the store would cost as much as the publication did.
const maxRecent = 200_000

var topicSeed = maphash.MakeSeed()

type latestState struct {
	recent       map[uint64]queue.Latest // persistent notes, by the hash of their topic
	hasTransient bool
	superseded   bool         // something was published since the sweep of kept publications began
	sweep        queue.Cursor // how far that has come
	sweeping     bool
	sweepNow     bool // it goes on without a rest while it finds mostly stale ones
}

func (l *Log) latest(tx *queue.ReadTx, topic string, transient bool) (at queue.Latest, ok bool) {
	if at, ok := l.recent[maphash.String(topicSeed, topic)]; ok && !transient {
		return at, true
	}
	return queue.LatestTable.Get(tx.Notes(transient), l.key(topic))
}

// setLatest notes where a topic's latest publication lies. A transient publication has a transient note, so after a
// restart the latest persistent one counts again.
//
// It does not read the old note, since that would slow every publication. sweepKept clears up instead.
func (l *Log) setLatest(tx *queue.Tx, h *message.Header, at queue.Latest) {
	var keep time.Duration
	if h.TTL > 0 {
		keep = h.TTL + time.Second
	}
	note := l.key(h.Topic)
	queue.LatestTable.SetFor(tx.Notes(h.Transient), note, at, keep)
	if !h.Transient {
		l.remember(h.Topic, at)
	}
	if at.Kept {
		return
	}
	if l.hasTransient && !h.Transient {
		queue.LatestTable.Delete(tx.Notes(true), note)
	}
	l.superseded, l.hasTransient = true, l.hasTransient || h.Transient
}

func (l *Log) remember(topic string, at queue.Latest) {
	l.recent[maphash.String(topicSeed, topic)] = at
	if len(l.recent) > maxRecent {
		for other := range l.recent {
			delete(l.recent, other)
			break
		}
	}
}

func (l *Log) isLatest(tx *queue.ReadTx, m queue.Logged, kept bool) bool {
	at, ok := l.latest(tx, m.Topic(), m.Place().Lane()&queue.TransientLanes != 0)
	return ok && at == queue.Latest{Kept: kept, Place: m.Place()}
}

// keepIfLatest copies a publication that retention has come to, if it is its topic's latest. It is moved, not left in
// place, because one record would keep its whole segment on disk.
func (l *Log) keepIfLatest(tx *queue.Tx, m queue.Logged) {
	if !l.isLatest(tx.ReadTx, m, false) {
		return
	}
	e, h := m.Entry(), new(message.Header)
	m.Header(h)
	if h.Transient && tx.Admit(l.kept, queue.LoadOf(h, len(e.Record)), queue.StepTransit) != nil {
		queue.LatestTable.Delete(tx.Notes(true), l.key(h.Topic))
		return
	}
	l.setLatest(tx, h, queue.Latest{Kept: true, Place: tx.NextPlace(l.kept, h)})
	tx.Append(l.kept, &e, h)
}

// sweepKept looks at the next few kept publications, and removes those that are no longer the latest.
func (l *Log) sweepKept(tx *queue.Tx) {
	if !l.sweeping {
		l.sweep, l.sweeping, l.superseded = queue.Cursor{}, l.superseded, false
	}
	l.sweepNow = l.sweeping
	if !l.sweeping {
		return
	}
	live := 0
	l.sweeping = !tx.Scan(l.kept, queue.Span{At: &l.sweep}, func(m queue.Logged) queue.Verdict {
		if live == 1000 || tx.Full() {
			return queue.Stop
		}
		if l.isLatest(tx.ReadTx, m, true) {
			live++
		} else {
			tx.Drop(m)
		}
		return queue.Pass
	})
	l.sweepNow = l.sweeping && live < 1000
}

// latestOf returns a topic's latest publication, unless that lies in the log at or after end.
func (l *Log) latestOf(tx *queue.ReadTx, topic string, end *queue.Cursor) (queue.Logged, bool) {
	at, ok := l.latest(tx, topic, true)
	if !ok {
		at, ok = l.latest(tx, topic, false)
	}
	switch {
	case ok && at.Kept:
		return tx.At(l.kept, at.Place)
	case ok && end.Passed(at.Place):
		return tx.At(l.queue, at.Place)
	}
	return queue.Logged{}, false
}

// topicsPerTurn bounds how long a walk through the topics holds the lock.
const topicsPerTurn = 256

// topicsAfter returns, in order, the next few topics that begin like one of the patterns. None means the end.
func (l *Log) topicsAfter(tx *queue.ReadTx, prefixes []string, after string) (topics []string) {
	base := l.key("")
	for _, prefix := range prefixes {
		if after > prefix && !strings.HasPrefix(after, prefix) {
			continue
		}
		for _, transient := range [...]bool{false, true} {
			for _, note := range queue.LatestTable.KeysFrom(tx.Notes(transient), base+prefix, base+after+"\x00", topicsPerTurn) {
				topics = append(topics, note[len(base):])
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
