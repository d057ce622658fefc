package psbroker

import (
	"crypto/rand"
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/queue"
)

// The queues beside a log have its name, and one of these as Via.
const (
	viaKept    = "kept"    // each topic's latest publication, once retention has come to it
	viaDelayed = "delayed" // this node's publications that are not due
	viaFetched = "fetched" // stays empty, and holds room for bodies that are fetched as history
)

// stampBytes is the most that an epoch and a number add to a header.
const stampBytes = 24

type logID struct {
	Unit  string `json:"unit"`
	Match string `json:"match"`
}

// A Log holds the publications of one `topics` entry. The envelope's For of each names the broker that it came from.
type Log struct {
	id                   logID
	broker               *Broker
	unit                 *queue.Unit
	queue, kept, delayed *queue.Queue
	entry                atomic.Pointer[plan.Topic]
	wake                 wake.Signal
	awaitsRoom           atomic.Bool

	// The rest is guarded by the unit's lock.
	epoch     uint64 // of this node's publications; each lane adds its own number
	scratch   []byte
	trie      trie
	positions map[*reader]*position
	durable   int                    // positions of durable readers
	owed      map[*position]struct{} // those of them that are behind
	tail      queue.Cursor           // the readers have been told of everything before it
	retention
}

func entryFor(network *plan.Network, match string) *plan.Topic {
	for _, entry := range network.Topics {
		if entry.Match == match {
			return entry
		}
	}
	return plan.NewTopic(match)
}

func openLog(b *Broker, unit *queue.Unit, id logID) (*Log, error) {
	var random [8]byte
	_, _ = rand.Read(random[:]) // it cannot fail
	l := &Log{
		id: id, broker: b, unit: unit, wake: wake.New(), epoch: binary.BigEndian.Uint64(random[:]) >> 2,
		positions: map[*reader]*position{}, owed: map[*position]struct{}{},
	}
	l.configure(b.network())
	return l, unit.View(func(tx *queue.ReadTx) {
		l.queue = tx.Queue(queue.Name{Kind: queue.Topic, Queue: id.Match})
		l.kept = tx.Queue(queue.Name{Kind: queue.Topic, Queue: id.Match, Via: viaKept})
		l.delayed = tx.Queue(queue.Name{Kind: queue.Topic, Queue: id.Match, Via: viaDelayed})
		l.tail, _ = queue.TailTable.Get(tx.Notes(false), l.key("")) // a new log has none
		l.superseded, l.recent = true, map[uint64]queue.Latest{}
	})
}

func (l *Log) configure(network *plan.Network) {
	l.entry.Store(entryFor(network, l.id.Match))
	l.wake.Notify()
}

// key returns the key of one of the log's rows in a table.
func (l *Log) key(name string) string { return l.id.Match + "/" + name }

// Unit returns the unit in which to call Choose and Publish.
func (l *Log) Unit() *queue.Unit { return l.unit }

// Entry returns the log's current settings.
func (l *Log) Entry() *plan.Topic { return l.entry.Load() }

// Choose returns the queue that must admit a publication of this node, after giving up history to make room for load.
func (l *Log) Choose(tx *queue.Tx, h *message.Header, load queue.Load) (*queue.Queue, error) {
	if h.Delay > 0 {
		return l.delayed, l.checkSize(h)
	}
	return l.queue, l.makeRoom(tx, h, load, queue.StepPut)
}

// CheckRecord refuses a record whose header has no room for what Publish adds.
func CheckRecord(record message.Record) error {
	if size := len(record) - len(record.Body()) + stampBytes; size > message.MaxHeaderBytes {
		return fault.New(fault.Invalid, "the header takes %d bytes and the limit is %d", size, message.MaxHeaderBytes).
			WithRemedy("move some of it into the body")
	}
	return nil
}

func (l *Log) checkSize(h *message.Header) error {
	if limit := l.Entry().MaxBytes; limit > 0 && h.Size > limit {
		return fault.New(fault.TooLarge, "%s can never fit %s, which holds at most %s",
			names.FormatSize(h.Size), l.queue, names.FormatSize(limit)).
			WithRemedy("send less or raise max_bytes of the topics entry")
	}
	return nil
}

// Publish stores a publication of this node, whether or not there is room. Its record must have passed CheckRecord.
func (l *Log) Publish(tx *queue.Tx, e *message.Entry, h *message.Header) {
	if h.Delay > 0 {
		tx.Append(l.delayed, &message.Entry{Record: e.Record, Age: e.Age}, h)
		return
	}
	l.stamp(tx, e, *h)
}

// Commit publishes a message that was prepared in tx's unit, if there is room.
func (b *Broker) Commit(tx *queue.Tx, e *message.Entry, h *message.Header) error {
	entry := b.network().Topic(h.Topic)
	if err := mayPublish(b.network(), entry, b.self, h.Topic); err != nil {
		return err
	}
	// No log can be made with a unit locked, so after a reload it goes to one that this unit has for its topic.
	var l *Log
	for id, other := range *b.logs.Load() {
		if other.unit == tx.Unit() && names.MatchTopic(id.Match, h.Topic) && (l == nil || id.Match == entry.Match) {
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

// stamp numbers a publication and appends it. The publications of one epoch keep their order wherever they go.
func (l *Log) stamp(tx *queue.Tx, e *message.Entry, h message.Header) {
	place := tx.NextPlace(l.queue, &h)
	h.Epoch, h.Number = l.epoch+uint64(place.Lane()), place.Number()
	l.scratch, _ = message.Append(l.scratch[:0], &h, e.Record.Body()) // CheckRecord has left room
	l.append(tx, &message.Entry{Record: l.scratch, Age: e.Age}, &h)
}

func (l *Log) append(tx *queue.Tx, e *message.Entry, h *message.Header) {
	l.setLatest(tx, h, queue.Latest{Place: tx.NextPlace(l.queue, h)})
	if l.stuckReader(h.Topic) != nil {
		l.incoming += h.Size
	}
	tx.Append(l.queue, e, h)
}

func (l *Log) start() {
	l.unit.UpdateIfOpen(l.forgetStrangers)
	l.broker.spawn(l.run)
	l.broker.spawn(l.publishWhenDue)
}

// run does the log's work in turns at the unit's lock: it tells readers what is new, copies the shares of durable
// ones, and trims.
func (l *Log) run() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for tick := false; l.broker.ctx.Err() == nil; {
		var changed <-chan struct{}
		finished := false
		err := l.unit.Update(func(tx *queue.Tx) error {
			if tick {
				l.retryStalled()
				l.ripen(tx)
			}
			followed := l.follow(tx)
			pumped := l.pump(tx)
			finished = l.trim(tx) && followed && pumped
			changed = tx.Changed(l.queue)
			return nil
		}, nil)
		if err != nil {
			return // the unit has stopped, and has said why
		}
		tick = false
		if !finished {
			changed = closed
		}
		select {
		case <-changed:
		case <-l.wake:
		case <-ticker.C:
			tick = true
		case <-l.broker.ctx.Done():
		}
	}
}

var closed = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// follow moves the tail over new publications, and tells the readers that want them and no others. It reports whether
// it came to the end.
func (l *Log) follow(tx *queue.Tx) bool {
	before := l.tail
	finished := tx.Scan(l.queue, queue.Span{At: &l.tail}, func(m queue.Logged) queue.Verdict {
		stuck, place := false, m.Place()
		for _, branch := range l.trie.match(m.Topic()) {
			for p, w := range branch.wants {
				if p.admits(w, m) {
					p.owe(place)
					stuck = stuck || p.stuck()
				}
			}
		}
		if stuck {
			l.incoming = max(l.incoming-m.Size(), 0)
		}
		return queue.Pass
	})
	if l.tail == before {
		return finished
	}
	if end := tx.End(l.queue); l.tail.Reached(&end) {
		l.incoming = 0
	}
	// A durable reader without a stored position is at the stored tail, so those that are behind are stored with it.
	queue.TailTable.Set(tx.Notes(false), l.key(""), l.tail)
	for p := range l.owed {
		if !p.stored {
			p.store(tx)
		}
	}
	return finished
}

// atEnd runs change once the readers have been told of every publication that is confirmed.
func (l *Log) atEnd(change func(*queue.Tx)) {
	for finished := false; !finished; {
		err := l.unit.Update(func(tx *queue.Tx) error {
			finished = l.follow(tx)
			if finished {
				change(tx)
			}
			return nil
		}, nil)
		if err != nil {
			return // a stopped unit has no readers
		}
	}
}

// publishWhenDue moves delayed publications into the log. They wait here, at their origin, and get their number then.
func (l *Log) publishWhenDue() {
	due, err := l.delayed.Consume(message.Selector{})
	if err != nil {
		return
	}
	defer due.Close()
	for due.Grant(256); ; {
		batch, err := due.Next(l.broker.ctx)
		if err != nil {
			return
		}
		for _, d := range batch.Deliveries {
			l.unit.UpdateIfOpen(func(tx *queue.Tx) { // a stopped unit ends Next too
				var h message.Header
				if tx.CheckLease(due, d.Tag) == nil && d.Record.Decode(&h) == nil {
					l.stamp(tx, &d.Entry, h)
					tx.Ack(due, d.Tag)
				}
			})
		}
		due.Grant(len(batch.Deliveries))
	}
}
