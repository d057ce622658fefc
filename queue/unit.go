package queue

import (
	"container/list"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/internal/store"
)

// A Host is the node around a unit. Its methods are called with the unit locked: they must not block, and must reach
// the unit only through the Tx that they are given.
type Host interface {
	// Limits returns the unit's current limits.
	Limits(unit string) Limits
	// Policy returns a queue's current settings.
	Policy(name Name) Policy
	// Route returns the queue of this unit in which a message for queue@node waits, or nil if there is no such place.
	Route(tx *Tx, address string) *Queue
	// Sendable says that a flow has more to read.
	Sendable(f *Flow)
	// Event reports something that an operator should know.
	Event(e event.Event)
}

// The folders of a unit.
const (
	storeName = "store"
	spoolName = "spool"
)

// Options describe a unit.
type Options struct {
	Node, Name string
	Dir        string
	DeadQueue  string
	Host       Host
	Memory     *Memory // shared by the node's units
	Log        *slog.Logger
	Wall       func() time.Time // time.Now if nil
}

// Unit is a queue control unit: one store, one spool, one committer, a quota and a dead-letter queue.
type Unit struct {
	opts  Options
	epoch uint64
	spool *spool.Spool
	ids   *message.IDs

	mu        sync.Mutex
	room      sync.Cond // signalled when the open batch is sealed
	tx        Tx
	clock     clock
	now       instant // read once for each turn at the lock
	disk      *store.Store
	areas     [2]area // persistent, transient
	queues    map[Name]*Queue
	lanes     map[uint64]*lane
	lastLane  uint64
	consumers map[*Consumer]struct{}
	cache     list.List // of *segment, least recently used first
	cached    int       // bytes
	maxCached int
	browsing  int // visits of Browse under way
	loads     int // segments read so far; long reads stop by it, to let others have the lock
	space     space
	open      batch
	commits   uint64                  // the number of the open batch; all earlier ones are sealed
	settled   uint64                  // batches below this are on disk
	changing  map[message.Hash]uint64 // bodies whose count changed, and in which batch last
	backlog   map[*Queue]struct{}     // queues with dispatching left to do
	waiters   []func()                // called after the next commit that frees space
	failure   error
	closing   bool

	stored      struct{ distance, at instant } // the clock as it was last written
	leaseCheck  instant
	alarmAt     instant
	commitCount int64
	commitTime  time.Duration

	backups sync.WaitGroup
	alarm   *time.Timer
	wake    chan struct{}
	stopped chan struct{}
	failed  chan struct{}
}

// An area is where one kind of lane keeps its keys: on disk, or in memory.
type area struct {
	store.Table
	notes     noteStore
	nextTimer instant // no timer is earlier
	swept     string  // the note that the sweep for old ones has reached
	sweepAt   instant // when its next round starts
}

// Open opens or creates a unit and starts its committer.
func Open(opts Options) (*Unit, error) {
	if opts.Wall == nil {
		opts.Wall = time.Now
	}
	dir := filepath.Join(opts.Dir, storeName)
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("unit %s: %w", opts.Name, err)
	}
	disk, err := store.Open(dir, opts.Log, func(text string) {
		opts.Host.Event(event.Event{Kind: event.Damage, Text: fmt.Sprintf("unit %s: %s; check the disk", opts.Name, text)})
	})
	if err != nil {
		return nil, fmt.Errorf("unit %s: %w", opts.Name, err)
	}
	u := &Unit{
		opts: opts, epoch: newEpoch(), ids: message.NewIDs(), disk: disk, maxCached: maxCacheBytes,
		areas:  [2]area{{Table: disk, nextTimer: 1}, {Table: store.NewMemory()}},
		queues: map[Name]*Queue{}, lanes: map[uint64]*lane{}, consumers: map[*Consumer]struct{}{},
		changing: map[message.Hash]uint64{}, backlog: map[*Queue]struct{}{}, commits: 1, settled: 1,
		alarm: time.NewTimer(0), wake: make(chan struct{}, 1), stopped: make(chan struct{}), failed: make(chan struct{}),
	}
	u.room.L, u.tx.ReadTx = &u.mu, &ReadTx{u}
	for i := range u.areas {
		u.areas[i].notes = noteStore{u, &u.areas[i]}
	}
	err = u.load()
	if err == nil {
		u.spool, err = spool.Open(filepath.Join(opts.Dir, spoolName), u.refersTo)
	}
	if err != nil {
		return nil, fmt.Errorf("unit %s in %s: %w", opts.Name, opts.Dir, errors.Join(err, disk.Close()))
	}
	go u.commitLoop()
	return u, nil
}

// newEpoch asks the system, whose random numbers differ even between two copies of a memory snapshot.
func newEpoch() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // it cannot fail
	return binary.BigEndian.Uint64(b[:]) | 1
}

func (u *Unit) load() error {
	u.lock()
	defer u.mu.Unlock()
	value, err := u.disk.Get(unitKey)
	if err != nil {
		return fmt.Errorf("the unit's totals: %w", err)
	}
	in := binenc.NewReader(value) // a new unit has none, and reads zeros
	u.stored.distance, u.stored.at = instant(in.Int()), instant(in.Int())
	u.lastLane, u.space.bodies = in.Uint(), in.Int()
	u.clock = startClock(u.opts.Wall, u.stored.distance, u.stored.at)
	u.now = u.clock.now()
	u.space.limits = u.opts.Host.Limits(u.opts.Name)
	u.space.freeDisk, err = u.disk.Free()
	if err != nil {
		return err
	}
	for _, key := range u.areas[0].keys(lanePrefix, "", -1) {
		if err := u.loadLane(key); err != nil {
			return fmt.Errorf("lane %d: %w", keyNumber(key, 0), err)
		}
	}
	u.loadPaused()
	return u.disk.Err()
}

func (u *Unit) storeTotals() {
	u.stored.distance, u.stored.at = u.clock.distance(), u.now
	b := binenc.AppendInt(binenc.AppendInt(nil, int64(u.stored.distance)), int64(u.stored.at))
	u.disk.Set(unitKey, binenc.AppendInt(binenc.AppendUint(b, u.lastLane), u.space.bodies))
}

// keys returns up to limit keys, or all if limit is negative.
func (a *area) keys(prefix, from string, limit int) (keys []string) {
	a.Scan(prefix, from, func(key string) bool {
		keys = append(keys, key)
		return len(keys) != limit
	})
	return keys
}

func (u *Unit) area(transient bool) *area {
	if transient {
		return &u.areas[1]
	}
	return &u.areas[0]
}

// Close commits what is pending and closes the store. Leases end with no attempt counted.
func (u *Unit) Close() error {
	u.lock()
	if u.closing {
		u.mu.Unlock()
		return nil
	}
	u.closing = true
	u.halt()
	u.signal()
	u.mu.Unlock()
	<-u.stopped
	u.backups.Wait()
	u.spool.Close()
	return errors.Join(u.failure, u.disk.Close())
}

// halt wakes everyone who waits, to find that the unit takes no more work.
func (u *Unit) halt() {
	u.room.Broadcast()
	for c := range u.consumers {
		c.signal()
	}
	for _, q := range u.queues {
		q.notify()
	}
}

// Name returns the unit's name.
func (u *Unit) Name() string { return u.opts.Name }

// Epoch returns the random number that this start of the unit drew.
func (u *Unit) Epoch() uint64 { return u.epoch }

// Spool returns the unit's spool.
func (u *Unit) Spool() *spool.Spool { return u.spool }

// Reconfigure asks the host again for the limits and every policy.
func (u *Unit) Reconfigure() {
	u.UpdateIfOpen(func(*Tx) {
		u.space.limits = u.opts.Host.Limits(u.opts.Name)
		for _, q := range u.queues {
			q.setPolicy(u.opts.Host.Policy(q.name))
		}
		u.open.freed = true
		u.signal()
	})
}

func (u *Unit) lock() {
	u.mu.Lock()
	u.now = u.clock.now()
}

// refusal returns why the unit takes no work, or nil.
func (u *Unit) refusal() error {
	switch {
	case u.failure != nil:
		return fault.New(fault.Damaged, "unit %s is out of service: %v", u.opts.Name, u.failure).
			WithRemedy("check the disk and restart the node")
	case u.closing:
		return fault.New(fault.Closed, "node %s is stopping", u.opts.Node).WithRemedy("try again when it is back")
	}
	return nil
}

// A ReadTx is a turn at a unit's lock that changes nothing stored.
type ReadTx struct{ unit *Unit }

// A Tx is a turn at a unit's lock that may write. All that it changes is committed together. There is no rollback, so
// check first. Pass its ReadTx to a function that only reads.
type Tx struct{ *ReadTx }

// Unit returns the locked unit. Of its methods, only Name and Epoch may be called.
func (tx *ReadTx) Unit() *Unit { return tx.unit }

// View runs read with the unit locked.
func (u *Unit) View(read func(*ReadTx)) error {
	u.lock()
	defer u.mu.Unlock()
	if err := u.refusal(); err != nil {
		return err
	}
	read(u.tx.ReadTx)
	return nil
}

// ViewIfOpen is View for a caller that has nothing to do if the unit is closed or out of service.
func (u *Unit) ViewIfOpen(read func(*ReadTx)) {
	u.lock()
	defer u.mu.Unlock()
	if u.refusal() == nil {
		read(u.tx.ReadTx)
	}
}

// UpdateIfOpen is Update for a change that no one waits for, and that does not matter if the unit is closed or out of
// service. It reports whether change ran.
func (u *Unit) UpdateIfOpen(change func(*Tx)) bool {
	return u.Update(func(tx *Tx) error { change(tx); return nil }, nil) == nil
}

// Err returns why the unit is out of service, or nil.
func (u *Unit) Err() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.failure
}

// Failed returns a channel that closes when the unit goes out of service. It must then be closed and opened again.
func (u *Unit) Failed() <-chan struct{} { return u.failed }

// Update waits for room in the open batch and runs change. If change fails, Update returns its error and done is not
// called. Otherwise done runs on the committer, where it must not block, once this and every earlier change is synced.
//
// With a nil done, a change that adds no message waits a moment for a commit to share.
func (u *Unit) Update(change func(*Tx) error, done func(error)) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	for u.batchFull() && u.refusal() == nil {
		u.signal()
		u.room.Wait()
	}
	if err := u.refusal(); err != nil {
		return err
	}
	u.now = u.clock.now()
	err := change(&u.tx)
	if err == nil && done != nil {
		u.open.done = append(u.open.done, done)
		u.signal()
	} else {
		u.wakeBy(u.now.add(lazyCommit))
	}
	return err
}

// UpdateWait is Update that waits for the commit.
func (u *Unit) UpdateWait(ctx context.Context, change func(*Tx) error) error {
	done := make(chan error, 1)
	if err := u.Update(change, func(err error) { done <- err }); err != nil {
		return err
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Full reports whether the open batch has reached its size. A long run of changes should go on in another Update.
func (tx *Tx) Full() bool { return tx.unit.batchFull() }

func (u *Unit) event(kind event.Kind, queue, format string, args ...any) {
	u.opts.Host.Event(event.Event{Kind: kind, Queue: queue, Text: fmt.Sprintf(format, args...)})
}
