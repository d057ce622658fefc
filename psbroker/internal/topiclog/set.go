package topiclog

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/psbroker/internal/stores"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/psbroker/internal/worker"
	"github.com/postroad-mq/postroad/queue"
)

// maxLogs is twice the entries that a network file may have.
const maxLogs = 2000

// A Set is the logs of one node, and their readers. It is safe for concurrent use.
type Set struct {
	units   stores.Units
	trees   *tree.Current
	workers *worker.Pool
	record  func(event.Event)

	logs atomic.Pointer[map[ID]*Log] // replaced under mu, and read with units locked

	mu      sync.Mutex // guards what follows and the readers' patterns; taken before a unit's lock
	started bool
	readers map[*Reader]struct{}
}

// NewSet returns a set with no logs. record may be called with a unit locked.
func NewSet(units stores.Units, trees *tree.Current, workers *worker.Pool, record func(event.Event)) *Set {
	s := &Set{units: units, trees: trees, workers: workers, record: record, readers: map[*Reader]struct{}{}}
	s.logs.Store(&map[ID]*Log{})
	return s
}

// Restore opens the stored logs. It also makes those of the units that hold prepared messages, which Commit cannot do.
func (s *Set) Restore() error {
	var ids []ID
	for _, unit := range s.units.All() {
		for _, q := range stores.Queues(unit) {
			if q.Name().Kind == queue.Topic {
				ids = append(ids, ID{unit.Name(), q.Name().Queue})
			}
			for _, entry := range s.trees.Load().Network.Topics {
				if q.Name().Kind == queue.Prepared && entry.Unit == unit.Name() {
					ids = append(ids, ID{entry.Unit, entry.Match})
				}
			}
		}
	}
	for _, id := range ids {
		if _, err := s.Open(id); err != nil {
			return err
		}
	}
	return nil
}

// Start sets the logs going. Every durable reader must have its patterns by then, or it loses its place.
func (s *Set) Start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started = true
	for _, l := range s.all() {
		s.start(l)
	}
}

func (s *Set) start(l *Log) {
	l.running = true
	l.Unit().UpdateIfOpen(l.positions.deleteOrphans)
	s.workers.Go(func() { l.run(s.workers.Context()) })
	s.workers.Go(func() { l.publishWhenDue(s.workers.Context()) })
}

// Reconfigure gives each log its settings from the current network file.
func (s *Set) Reconfigure() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, l := range s.all() {
		l.store.entry.Store(s.trees.Load().Entry(id.Match))
		l.Unit().ViewIfOpen(func(*queue.ReadTx) {
			for _, p := range l.positions.byReader {
				p.limits = nil
			}
		})
		l.store.wake.Notify()
	}
}

func (s *Set) all() map[ID]*Log { return *s.logs.Load() }

// Find returns a log, or nil if there is none. It takes no lock.
func (s *Set) Find(id ID) *Log { return s.all()[id] }

// Open returns a log, and makes it if need be. A log outlives its entry, for the sake of its history and its readers.
func (s *Set) Open(id ID) (*Log, error) {
	if l := s.Find(id); l != nil {
		return l, nil
	}
	unit, err := s.units.Get(id.Unit)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.Find(id); l != nil {
		return l, nil
	}
	if t := s.trees.Load(); len(s.all()) >= maxLogs && s.started && t.Network.Topic(id.Match).Match != id.Match {
		return nil, fault.New(fault.Full, "%s has logs for %d topics entries and makes none for %q, which its network file lacks",
			t.Self, len(s.all()), id.Match).WithRemedy("reload the same file everywhere")
	}
	l, err := open(id, unit, s.trees, s.record)
	if err != nil {
		return nil, err
	}
	for r := range s.readers {
		l.changePatterns(r, r.patterns, nil)
	}
	logs := maps.Clone(s.all())
	logs[id] = l
	s.logs.Store(&logs)
	if s.started {
		s.start(l)
	}
	return l, nil
}

// ForTopic returns the log that takes this node's publications on a topic.
func (s *Set) ForTopic(topic string) (*Log, error) {
	t := s.trees.Load()
	if err := names.CheckTopic(topic, t.Network.StrictNames); err != nil {
		return nil, fault.New(fault.Invalid, "%v", err)
	}
	if err := t.CheckPublisher(t.Self, topic); err != nil {
		return nil, err
	}
	entry := t.Network.Topic(topic)
	return s.Open(ID{entry.Unit, entry.Match})
}

// Commit publishes a message that was prepared in tx's unit, if there is room.
func (s *Set) Commit(tx *queue.Tx, e *message.Entry, h *message.Header) error {
	t := s.trees.Load()
	if err := t.CheckPublisher(t.Self, h.Topic); err != nil {
		return err
	}
	// No log can be made with a unit locked, so after a reload it goes to one that this unit has for its topic.
	entry := t.Network.Topic(h.Topic)
	var l *Log
	for id, other := range s.all() {
		if other.Unit() == tx.Unit() && names.MatchTopic(id.Match, h.Topic) && (l == nil || id.Match == entry.Match) {
			l = other
		}
	}
	if l == nil {
		return fault.New(fault.Conflict, "topic %s has moved from unit %s to %s since the message was prepared",
			h.Topic, tx.Unit().Name(), entry.Unit).WithRemedy("roll it back, and publish it again")
	}
	load := queue.LoadOf(h, len(e.Record))
	q, err := l.Choose(tx, h, load)
	if err == nil {
		err = tx.Admit(q, load, queue.StepTransit)
	}
	if err == nil {
		l.Publish(tx, e, h)
	}
	return err
}

// Change adds patterns that r lacks, and removes ones that it has. Once the logs are running, added patterns begin
// after what is confirmed by now.
func (s *Set) Change(r *Reader, add map[string]*Join, remove []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readers[r] = struct{}{}
	for _, pattern := range remove {
		delete(r.patterns, pattern)
	}
	maps.Copy(r.patterns, add)
	for _, l := range s.all() {
		l.changePatterns(r, add, remove)
	}
}

// changePatterns is Set.Change for one log. Set.mu must be held.
func (l *Log) changePatterns(r *Reader, add map[string]*Join, remove []string) {
	var added []string
	for pattern := range add {
		if l.store.id.MayHold(pattern) {
			added = append(added, pattern)
		}
	}
	if len(added) == 0 && !slices.ContainsFunc(remove, l.store.id.MayHold) {
		return
	}
	ps := l.positions
	change := func(tx *queue.Tx, since *queue.Cursor) {
		p, rewind := ps.of(tx.ReadTx, l, r), false
		for _, pattern := range remove {
			ps.trie.remove(pattern, p)
		}
		for _, pattern := range added {
			w := want{since, add[pattern]}
			if w.join == FromStart && since != nil {
				w.since, rewind = nil, true
			}
			ps.trie.add(pattern, p, w)
		}
		if rewind {
			ps.fallBehind(p, queue.Cursor{})
			p.store(tx)
		}
		if rewind || len(remove) > 0 && r.durable() && p.behind.Load() {
			p.retry()
			ps.invalidateCount(p)
			l.retention.restart()
		}
	}
	if l.running {
		l.atEnd(func(tx *queue.Tx) { change(tx, new(ps.tail)) })
	} else {
		l.Unit().UpdateIfOpen(func(tx *queue.Tx) { change(tx, nil) })
	}
}

// Abandon deals with the backlog of a durable reader that has left the network file. Call it before its patterns go.
// A neighbour's send queues get a window of it, for the operator to move or purge. An event tells of the rest.
func (s *Set) Abandon(r *Reader) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range r.allPositions() {
		if p.log.running { // until then the tail must wait for the other readers
			p.log.atEnd(func(*queue.Tx) {})
		}
		if r.peer != "" {
			p.fillWindow()
		}
		p.log.Unit().ViewIfOpen(func(*queue.ReadTx) { // a stopped unit tells at the next start
			if p.behind.Load() {
				p.log.positions.reportAbandoned(r.Title, p.at, p.until)
			}
		})
	}
}

// Remove ends a reader that has no patterns left.
func (s *Set) Remove(r *Reader) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.readers, r)
	for _, p := range r.allPositions() {
		p.log.Unit().UpdateIfOpen(func(tx *queue.Tx) { p.log.positions.remove(tx, p) }) // or else at the next start
	}
	r.positions.Store(nil)
}
