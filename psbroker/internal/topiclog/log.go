package topiclog

import (
	"crypto/rand"
	"encoding/binary"

	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
	"github.com/postroad-mq/postroad/internal/wake"
	"github.com/postroad-mq/postroad/psbroker/internal/tree"
	"github.com/postroad-mq/postroad/queue"
)

// numberBytes is the most that an epoch and a number add to a header.
const numberBytes = 24

// A Log holds the publications of one `topics` entry. The envelope's For of each names the broker that it came from.
// It is safe for concurrent use.
type Log struct {
	store      *storage
	latest     *latest
	positions  *positions
	retention  *retention
	pump       *pump
	superseder *superseder

	epoch   uint64 // of this node's publications; each lane adds its own number
	scratch []byte // guarded by the unit's lock
	running bool   // guarded by Set.mu
}

func open(id ID, unit *queue.Unit, trees *tree.Current, record func(event.Event)) (*Log, error) {
	s := &storage{id: id, unit: unit, trees: trees, wake: wake.New(), record: record}
	s.entry.Store(trees.Load().Entry(id.Match))
	var tail queue.Cursor
	err := unit.View(func(tx *queue.ReadTx) {
		s.queue, s.kept, s.delayed = tx.Queue(id.queue("")), tx.Queue(id.queue(viaKept)), tx.Queue(id.queue(viaDelayed))
		tail, _ = queue.TailTable.Get(tx.Notes(false), s.key("")) // a new log has none
	})
	if err != nil {
		return nil, err
	}
	latest, positions := newLatest(s), newPositions(s, tail)
	retention := &retention{storage: s, latest: latest, positions: positions}
	return &Log{
		store: s, latest: latest, positions: positions, retention: retention, epoch: newEpoch(),
		pump:       &pump{storage: s, positions: positions, retention: retention},
		superseder: &superseder{storage: s, latest: latest, positions: positions, retention: retention},
	}, nil
}

// newEpoch asks the system, whose random numbers differ even between two copies of a memory snapshot.
func newEpoch() uint64 {
	var random [8]byte
	rand.Read(random[:])
	return binary.BigEndian.Uint64(random[:]) >> 2
}

// Unit returns the unit in which to call the methods that take a transaction.
func (l *Log) Unit() *queue.Unit { return l.store.unit }

// Entry returns the log's current settings.
func (l *Log) Entry() *plan.Topic { return l.store.entry.Load() }

// CheckRecord refuses a record whose header has no room for what Publish adds.
func CheckRecord(record message.Record) error {
	if size := len(record) - len(record.Body()) + numberBytes; size > message.MaxHeaderBytes {
		return fault.New(fault.Invalid, "the header takes %d bytes and the limit is %d", size, message.MaxHeaderBytes).
			WithRemedy("move some of it into the body")
	}
	return nil
}

// Choose returns the queue that must admit a publication of this node, after giving up history to make room for load.
func (l *Log) Choose(tx *queue.Tx, h *message.Header, load queue.Load) (*queue.Queue, error) {
	if h.Delay > 0 {
		return l.store.delayed, l.retention.checkSize(h)
	}
	return l.MakeRoom(tx, h, load, queue.StepPut)
}

// MakeRoom gives up history for a publication, and returns the queue that must admit it. It refuses the publication
// if only what a durable reader needs could go.
func (l *Log) MakeRoom(tx *queue.Tx, h *message.Header, load queue.Load, step queue.Step) (*queue.Queue, error) {
	err := l.retention.roomInLog(tx, h, load, step)
	if err == nil && l.retention.unitIsShort(tx, h, load, step) {
		l.advance(tx) // so that retention can come to all there is
		err = l.retention.roomInUnit(tx, h, load, step)
	}
	return l.store.queue, err
}

// Publish stores a publication of this node, whether or not there is room. Its record must have passed CheckRecord.
func (l *Log) Publish(tx *queue.Tx, e *message.Entry, h *message.Header) {
	if h.Delay > 0 {
		tx.Append(l.store.delayed, &message.Entry{Record: e.Record, Age: e.Age}, h)
		return
	}
	l.number(tx, e, *h)
}

// number gives a publication its epoch and number, and appends it. Those of one epoch keep their order everywhere.
func (l *Log) number(tx *queue.Tx, e *message.Entry, h message.Header) {
	place := tx.NextPlace(l.store.queue, &h)
	h.Epoch, h.Number = l.epoch+uint64(place.Lane()), place.Number()
	l.scratch, _ = message.Append(l.scratch[:0], &h, e.Record.Body()) // CheckRecord has left room
	l.Append(tx, &message.Entry{Record: l.scratch, Age: e.Age}, &h)
}

// Append stores a publication that has its number, whether or not there is room.
func (l *Log) Append(tx *queue.Tx, e *message.Entry, h *message.Header) {
	l.latest.set(tx, h, queue.Latest{Place: tx.NextPlace(l.store.queue, h)})
	l.retention.appending(h)
	tx.Append(l.store.queue, e, h)
}

// AppendLate is Append for a publication that newer ones may have overtaken. It does not displace its topic's latest.
func (l *Log) AppendLate(tx *queue.Tx, e *message.Entry, h *message.Header) {
	if m, ok := l.latest.find(tx.ReadTx, h.Topic, new(tx.End(l.store.queue))); ok && isOlder(h, e.Age-h.Delay, m) {
		l.retention.appending(h)
		tx.Append(l.store.queue, e, h)
		return
	}
	l.Append(tx, e, h)
}

// Onward returns the send queues of the connected neighbours that would get a publication that came from a broker.
func (l *Log) Onward(tx *queue.ReadTx, topic, cameFrom string) (queues []queue.Name) {
	for p := range l.positions.matching(topic) {
		if p.reader.peer != "" && p.reader.Gets(cameFrom) && !p.reader.held.Load() {
			queues = append(queues, p.queue(tx).Name())
		}
	}
	return queues
}
