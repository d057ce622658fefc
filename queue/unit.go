package queue

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/event"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/internal/store"
	"github.com/postroad-mq/postroad/internal/wake"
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
	storeName = datadir.StoreName
	spoolName = datadir.SpoolName
)

// Options describe a unit.
type Options struct {
	Node, Name  string
	Dir         string
	DeadQueue   string
	Host        Host
	Memory      *Memory     // shared by the node's units
	CustodyWork wake.Signal // notified when TakeCustodyWork has become true; may be nil
	AuditWork   wake.Signal // notified when audit records have been committed; may be nil
	// AuditsBytes reports whether the byte messages for an address are recorded. It is called like the Host; may be nil.
	AuditsBytes func(address string) bool
	Log         *slog.Logger
	Wall        func() time.Time // time.Now if nil
	Replicas    Replicas         // nil on a node that has none
}

func (o *Options) reportDamage(text string) {
	o.Host.Event(event.Event{Kind: event.Damage, Text: fmt.Sprintf("unit %s: %s; check the disk", o.Name, text)})
}

// Unit is a queue control unit: one store, one spool, one committer, a quota and a dead-letter queue.
type Unit struct {
	opts       Options
	epoch      uint64
	ids        *message.IDs
	disk       *store.Store
	spool      *spool.Spool
	closeSpool func()
	backups    sync.WaitGroup
	failed     chan struct{} // closed when failure is set
	stopped    chan struct{} // closed when commitLoop ends

	mu               *sync.Mutex // guards the fields below, all that they lead to, and the open batch of disk
	tx               Tx
	clock            *clock
	onDisk, inMemory *area
	committer        *committer
	cache            *cache
	quota            *quota
	leases           *leases
	bodies           *bodyCounts
	catalog          *catalog
	journal          *journal
	toDispatch       set[*Queue] // whose dispatch stopped to let others have the lock
	toRepair         set[*lane]  // in which a read has met damage
	stamper          message.Stamper
	custodyWork      bool
	failure          error
	closing          bool
}

type set[T comparable] map[T]struct{}

func (s set[T]) add(v T) { s[v] = struct{}{} }

// Open opens or creates a unit and starts its goroutine.
func Open(opts Options) (*Unit, error) {
	if opts.Wall == nil {
		opts.Wall = time.Now
	}
	disk, err := opts.openStore()
	if err != nil {
		return nil, fmt.Errorf("unit %s: %w", opts.Name, err)
	}
	u, err := newUnit(opts, disk)
	if err != nil {
		return nil, fmt.Errorf("unit %s in %s: %w", opts.Name, opts.Dir, errors.Join(err, disk.Close()))
	}
	go u.commitLoop()
	return u, nil
}

func newUnit(opts Options, disk *store.Store) (*Unit, error) {
	stored, err := readTotals(disk)
	if err != nil {
		return nil, fmt.Errorf("the unit's totals: %w", err)
	}
	free, err := disk.Free()
	if err != nil {
		return nil, err
	}
	mu, clock := new(sync.Mutex), startClock(opts.downtimeClock(), stored.clock)
	onDisk, inMemory := newArea(disk, clock, opts.reportDamage), newArea(store.NewMemory(), clock, opts.reportDamage)
	u := &Unit{
		opts: opts, epoch: newEpoch(), ids: message.NewIDs(), disk: disk,
		failed: make(chan struct{}), stopped: make(chan struct{}),
		mu: mu, clock: clock, onDisk: onDisk, inMemory: inMemory,
		committer:   newCommitter(mu, disk, clock),
		cache:       &cache{maxBytes: maxCacheBytes},
		quota:       &quota{limits: opts.Host.Limits(opts.Name), memory: opts.Memory, bodies: stored.bodyBytes, freeDisk: free},
		leases:      newLeases(),
		bodies:      newBodyCounts(onDisk.table, inMemory.table),
		catalog:     newCatalog(stored.lastLane),
		journal:     newJournal(newNotes(auditPrefix, onDisk.table, clock, opts.reportDamage)),
		toDispatch:  set[*Queue]{},
		toRepair:    set[*lane]{},
		custodyWork: true,
	}
	u.tx = Tx{&ReadTx{u}}
	if err := u.loadQueues(); err != nil {
		return nil, err
	}
	u.spool, u.closeSpool, err = opts.openSpool(u.refersTo)
	return u, err
}

// newEpoch asks the system, whose random numbers differ even between two copies of a memory snapshot.
func newEpoch() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // it cannot fail
	return binary.BigEndian.Uint64(b[:]) | 1
}

// totals is the value of unitKey.
type totals struct {
	clock     clockReading
	lastLane  uint64
	bodyBytes int64
}

func readTotals(disk *store.Store) (totals, error) {
	value, err := disk.Get(unitKey)
	in := binenc.NewReader(value) // a new unit has none, and reads zeros
	return totals{clockReading{instant(in.Int()), instant(in.Int())}, in.Uint(), in.Int()}, err
}

func (u *Unit) storeTotals() {
	clock := u.clock.save()
	b := binenc.AppendInt(binenc.AppendInt(nil, int64(clock.distance)), int64(clock.at))
	u.disk.Set(unitKey, binenc.AppendInt(binenc.AppendUint(b, u.catalog.lastLane), u.quota.bodies))
}

func (u *Unit) area(transient bool) *area {
	if transient {
		return u.inMemory
	}
	return u.onDisk
}

// Close commits what is pending and closes the store. Leases end with no attempt counted.
func (u *Unit) Close() error {
	u.lock()
	if u.closing {
		u.mu.Unlock()
		return nil
	}
	u.closing = true
	u.wakeEveryone()
	u.mu.Unlock()
	<-u.stopped
	u.backups.Wait()
	u.closeSpool()
	u.quota.close()
	return errors.Join(u.Err(), u.disk.Close())
}

// fail takes the unit out of service. Nothing more is committed, not even the open batch.
func (u *Unit) fail(err error) {
	if err == nil || u.failure != nil {
		return
	}
	u.failure = err
	close(u.failed)
	if !errors.Is(err, store.ErrDeposed) {
		u.event(event.UnitFailed, "", "%v", u.refusal())
	}
	u.wakeEveryone()
}

// wakeEveryone has all who wait find that the unit takes no more work.
func (u *Unit) wakeEveryone() {
	u.committer.wakeAll()
	for c := range u.leases.consumers {
		c.wake.Notify()
	}
	for _, q := range u.catalog.queues {
		q.notify()
	}
}

// refusal returns why the unit takes no work, or nil.
func (u *Unit) refusal() error {
	switch {
	case u.failure != nil && errors.Is(u.failure, store.ErrDeposed):
		return fault.New(fault.Closed, "another replica of node %s is taking over", u.opts.Node).WithRemedy("try again")
	case u.failure != nil:
		return fault.New(fault.Damaged, "unit %s is out of service: %v", u.opts.Name, u.failure).
			WithRemedy("check the disk; the unit opens again by itself once it can")
	case u.closing:
		return fault.New(fault.Closed, "node %s is stopping", u.opts.Node).WithRemedy("try again when it is back")
	}
	return nil
}

// Err returns why the unit is out of service, or nil.
func (u *Unit) Err() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.failure
}

// Failed returns a channel that closes when the unit goes out of service. It must then be closed and opened again.
func (u *Unit) Failed() <-chan struct{} { return u.failed }

// Name returns the unit's name.
func (u *Unit) Name() string { return u.opts.Name }

// Epoch returns the random number that this start of the unit drew.
func (u *Unit) Epoch() uint64 { return u.epoch }

// Spool returns the unit's spool.
func (u *Unit) Spool() *spool.Spool { return u.spool }

// Reconfigure asks the host again for the limits and every policy.
func (u *Unit) Reconfigure() {
	u.whileOpen(func() {
		u.quota.limits = u.opts.Host.Limits(u.opts.Name)
		for _, q := range u.catalog.queues {
			q.setPolicy(u.opts.Host.Policy(q.name))
		}
		u.committer.open.freed = true
		u.committer.commitNow()
	})
}

func (u *Unit) event(kind event.Kind, queue, format string, args ...any) {
	u.opts.Host.Event(event.Event{Kind: kind, Queue: queue, Text: fmt.Sprintf(format, args...)})
}
