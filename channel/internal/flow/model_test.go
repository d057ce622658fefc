package flow

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/ranges"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/queue"
	"github.com/postroad-mq/postroad/transfer"
)

// This file models the stores at the two ends: what they promise, and what a crash takes from them.

// A fate is what the checker knows of one message. No crash or restore changes it.
type fate struct {
	index  int
	header message.Header
	record message.Record

	undeliverable            bool
	delivered, dead, excused bool
}

type slot struct {
	*fate
	queue.Position
	done, doneOnDisk bool
}

// A lane is a Source.
type lane struct {
	sim      *simulation
	name     queue.FlowID
	slots    []slot // the one with number n is at n-1
	epoch    uint64 // 0 until the first message after a start
	cloned   bool   // it was resumed from a snapshot, and has not seen its marks since
	next     int
	attached bool
	blocked  string
}

func (l *lane) ID() queue.FlowID         { return l.name }
func (l *lane) Holds(seq uint64) bool    { return seq > 0 && !l.slots[seq-1].done }
func (l *lane) SetBlocked(reason string) { l.blocked = reason }
func (l *lane) Detach()                  { l.attached, l.blocked = false, "" }

func (l *lane) Held() (n int64) {
	for _, s := range l.slots {
		if !s.done {
			n++
		}
	}
	return n
}

func (l *lane) Unread() (bytes int64) {
	for _, s := range l.slots[l.next:] {
		if !s.done {
			bytes += int64(len(s.record))
		}
	}
	return bytes
}

func (l *lane) Epochs() (epochs []uint64) {
	for _, s := range l.slots {
		epochs = append(epochs, s.Epoch)
	}
	return slices.Compact(epochs)
}

func (l *lane) Resume(marks []queue.Mark) {
	for _, mark := range marks {
		// A mark that names another message, or one that the running epoch has not reached, is a twin's.
		at := int(mark.Seq) - 1
		twin := at >= len(l.slots) && mark.Epoch == l.epoch ||
			at >= 0 && at < len(l.slots) && l.slots[at].Epoch == mark.Epoch && l.slots[at].header.ID != mark.ID
		fresh := l.sim.rng.Uint64()
		for i := range l.slots {
			switch s := &l.slots[i]; {
			case s.Epoch != mark.Epoch:
			case twin:
				s.Epoch = fresh
			case s.Seq <= mark.Seq:
				s.done = true
			}
		}
		if twin && mark.Epoch == l.epoch {
			l.epoch = fresh
		}
	}
	l.next, l.attached, l.blocked, l.cloned = 0, true, "", false
}

func (l *lane) ReadWhile(take func(queue.Outgoing) bool) {
	l.sim.assert(l.attached, "a flow was read before Resume")
	for ; l.next < len(l.slots); l.next++ {
		s := l.slots[l.next]
		if !s.done && !take(queue.Outgoing{Position: s.Position, Entry: message.Entry{Record: s.record}, Spooled: s.header.Spooled}) {
			return
		}
	}
}

func (l *lane) Ack(seq uint64) {
	for i := range min(int(seq), l.next) {
		s := &l.slots[i]
		l.sim.assert(s.done || s.delivered || s.dead || s.excused, "message %d was acknowledged, and is not on the receiver's disk", s.index)
		s.done = true
	}
}

func (l *lane) Abandon(seq uint64, reason string, done func(error)) {
	if l.Holds(seq) {
		s := &l.slots[seq-1]
		l.sim.assert(s.undeliverable, "message %d was dead-lettered: %q", s.index, reason)
		s.done, s.dead = true, true
	}
	l.sync()
	done(nil)
}

func (l *lane) sync() {
	for i := range l.slots {
		l.slots[i].doneOnDisk = l.slots[i].done
	}
}

func (l *lane) restart() {
	for i := range l.slots {
		s := &l.slots[i]
		// A clone that restarts before its first contact looks like a restored node, whose older messages are dropped.
		s.done, s.excused = s.doneOnDisk, s.excused || l.cloned && s.Epoch == l.epoch
	}
	l.epoch, l.next, l.attached = 0, 0, false
}

type openBody struct {
	*bytes.Reader
	sim *simulation
}

func (b openBody) Close() error {
	b.sim.openBodies--
	return nil
}

func (l *lane) OpenBody(hash message.Hash) (transfer.Body, error) {
	body := l.sim.bodies[hash]
	if body == nil {
		return nil, fs.ErrNotExist
	}
	l.sim.openBodies++
	return openBody{bytes.NewReader(body), l.sim}, nil
}

type markKey struct {
	name  queue.FlowID
	epoch uint64
}

// A unit is the receiver's Store and its transfer.Spool.
type unit struct {
	sim          *simulation
	marks, saved map[markKey]queue.Mark // in memory, and on disk
	unsynced     []arrival
	done         []func(error)
	waiters      []func()
	room         map[queue.FlowID]int // for so many more messages
	reserved     map[*queue.Incoming]bool
	unavailable  bool

	pins  map[message.Hash]int
	parts map[message.Hash]*part
}

type arrival struct {
	name queue.FlowID
	id   string
}

func newUnit(sim *simulation, saved map[markKey]queue.Mark) *unit {
	return &unit{
		sim: sim, saved: saved, marks: maps.Clone(saved), room: map[queue.FlowID]int{},
		reserved: map[*queue.Incoming]bool{}, pins: map[message.Hash]int{}, parts: map[message.Hash]*part{},
	}
}

func (u *unit) commit() {
	if len(u.unsynced) > 0 {
		u.saved = maps.Clone(u.marks)
	}
	for _, a := range u.unsynced {
		u.sim.arrived(a)
	}
	for _, done := range u.done {
		done(nil)
	}
	u.unsynced, u.done = nil, nil
}

func (u *unit) makeRoom(name queue.FlowID, messages int) {
	u.room[name] += messages
	for _, wake := range u.waiters {
		wake()
	}
	u.waiters = nil
}

func (u *unit) Intake(name queue.FlowID) (Intake, error) {
	if u.unavailable {
		return nil, fault.New(fault.Damaged, "the unit is out of service")
	}
	return &intake{unit: u, name: name}, nil
}

func (u *unit) DropParts() {
	maps.DeleteFunc(u.parts, func(_ message.Hash, p *part) bool { return !p.open })
}

type intake struct {
	*unit
	name    queue.FlowID
	waiting bool
}

func (in *intake) Spool() transfer.Spool     { return in.unit }
func (*intake) Relay(*queue.Incoming) func() { return func() {} }
func (*intake) Announce(message.Header)      {}

func (in *intake) OnRoom(wake func()) {
	if !in.waiting {
		in.waiting, in.waiters = true, append(in.waiters, func() { in.waiting = false; wake() })
	}
}

func (in *intake) Marks(epochs []uint64, done func([]queue.Mark, error)) {
	in.commit()
	var marks []queue.Mark
	for _, epoch := range epochs {
		mark := in.marks[markKey{in.name, epoch}]
		mark.Epoch = epoch
		marks = append(marks, mark)
	}
	done(marks, nil)
}

func (in *intake) Check(m *queue.Incoming) error {
	if m.Header.Type == "bad" {
		return fault.New(fault.Denied, "bad type")
	}
	return nil
}

func (in *intake) Reserve(m *queue.Incoming, _ int64) (bool, error) {
	if needed := m.Seq > in.marks[markKey{in.name, m.Epoch}].Seq; !needed || in.reserved[m] {
		return needed, nil
	}
	if err := in.Check(m); err != nil {
		return true, err
	}
	if in.room[in.name] <= 0 {
		return true, fault.New(fault.Full, "full")
	}
	in.room[in.name]--
	in.reserved[m] = true
	return true, nil
}

func (in *intake) Cancel(m *queue.Incoming) {
	if in.reserved[m] {
		delete(in.reserved, m)
		in.room[in.name]++
	}
}

func (in *intake) Accept(messages []queue.Incoming, done func(error)) (taken int, err error) {
	for ; taken < len(messages); taken++ {
		m := &messages[taken]
		var needed bool
		needed, err = in.Reserve(m, 0)
		if err != nil {
			break
		}
		delete(in.reserved, m)
		if needed {
			in.sim.assert(!m.Header.Spooled || in.pins[m.Header.Hash] > 0, "message %s was stored without its body", m.Header.ID)
			in.sim.assert(in.sim.forged || bytes.Equal(m.Record, in.sim.fates[m.Header.ID].record),
				"message %s was changed", m.Header.ID)
			in.marks[markKey{in.name, m.Epoch}] = queue.Mark{Position: m.Position, ID: m.Header.ID}
			in.unsynced = append(in.unsynced, arrival{in.name, m.Header.ID})
		}
	}
	if taken > 0 {
		in.done = append(in.done, done)
	}
	return taken, err
}

// Pin finds a body only while it is pinned, as if each were consumed at once.
func (u *unit) Pin(hash message.Hash) *transfer.Pin {
	if u.pins[hash] == 0 {
		return nil
	}
	return u.pin(hash)
}

func (u *unit) pin(hash message.Hash) *transfer.Pin {
	u.pins[hash]++
	return &transfer.Pin{Size: int64(len(u.sim.bodies[hash])), Release: func() {
		u.pins[hash]--
		if u.pins[hash] == 0 {
			delete(u.pins, hash)
		}
	}}
}

func (u *unit) PartBytes(hash message.Hash) int64 {
	if p := u.parts[hash]; p != nil {
		return p.have.Len()
	}
	return 0
}

func (u *unit) Part(hash message.Hash) (transfer.Part, error) {
	p := u.parts[hash]
	if p == nil {
		p = &part{unit: u, hash: hash}
		u.parts[hash] = p
	}
	if p.open {
		u.sim.assert(u.sim.forged, "a part was opened twice")
		return nil, spool.ErrBusy
	}
	p.open = true
	return p, nil
}

const maxModelBody = 64 << 10

type part struct {
	unit *unit
	hash message.Hash
	data []byte
	have ranges.Set
	open bool
}

func (p *part) Have() ranges.Set { return slices.Clone(p.have) }
func (p *part) Suspend()         { p.open = false }
func (p *part) Discard()         { delete(p.unit.parts, p.hash) }

func (p *part) WriteAt(data []byte, offset int64) (int, error) {
	end := offset + int64(len(data))
	if end > maxModelBody || p.unit.sim.faulty && p.unit.sim.rng.IntN(200) == 0 {
		return 0, fmt.Errorf("no space left")
	}
	before := p.have.Len()
	p.have.Add(offset, end)
	p.unit.sim.assert(p.open && p.have.Len() == before+int64(len(data)), "bytes of a part were written twice")
	p.data = append(p.data, make([]byte, max(0, int(end)-len(p.data)))...)
	return copy(p.data[offset:], data), nil
}

func (p *part) Finish(_ int64, want message.Hash) (*transfer.Pin, error) {
	p.Discard()
	if blake3.Sum256(p.data) != want {
		return nil, spool.ErrMismatch
	}
	return p.unit.pin(want), nil
}
