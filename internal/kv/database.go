package kv

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"math"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"

	"github.com/postroad-mq/postroad/internal/durable"
)

const (
	memTableBytes = 8 << 20 // never lower this: an existing store would not open
	valueLogBytes = 16 << 20
	// ValueThreshold is the size from which Badger keeps a value in its value log, apart from the key.
	ValueThreshold = 1536
	// maxTransactionBytes keeps a transaction far below the size of a value log. Badger would remap the log to fit it.
	maxTransactionBytes = 4 << 20

	// newest reads whatever Badger has. A flush that it has only in part is hidden behind the recent changes.
	newest = math.MaxUint64

	lowestKey = "\x00"
	// Every transaction writes the Position under positionKey. So compaction never removes the last version either.
	positionKey = "\xff\xff"
)

// A database is one Badger instance, with what it takes to use it safely. Only one goroutine at a time may write.
type database struct {
	*failure
	dir        string
	room       *room
	badger     *badger.DB
	lostWrites uint64

	// These belong to whoever writes.
	witness *durable.Witness // of version
	files   logFiles

	versions  sync.Mutex     // guards this group
	version   uint64         // of the last transaction
	snapshots map[uint64]int // how many read each version

	mapped  sync.RWMutex // shared by every call that may make Badger unmap a log; see shed
	touched atomic.Int64 // about how many mapped bytes have become resident since the last shed
}

// openDirs holds the folders of the databases that are not closed yet. Badger's own lock comes too late, because
// inspect changes files before it is taken.
var openDirs sync.Map

func openDatabase(opts Options, room *room, failure *failure) (*database, Position, error) {
	if _, open := openDirs.Load(opts.Dir); open {
		return nil, Position{}, errors.New("it is still closing")
	}
	if err := room.checkToOpen(); err != nil {
		return nil, Position{}, err
	}
	witness, err := durable.OpenWitness(opts.Dir)
	if err != nil {
		return nil, Position{}, err
	}
	d := &database{failure: failure, dir: opts.Dir, room: room, witness: witness, snapshots: map[uint64]int{}}
	openDirs.Store(d.dir, nil)
	position, err := d.start(opts)
	if err != nil {
		return nil, Position{}, errors.Join(err, d.close())
	}
	return d, position, nil
}

func (d *database) start(opts Options) (position Position, err error) {
	defer catch(&err, debug.SetPanicOnFault(true))
	if err := inspect(d.dir, d.witness.Number(), opts.Damaged); err != nil {
		return Position{}, err
	}
	if err := checkDescriptors(d.dir); err != nil {
		return Position{}, err
	}
	// Versions are managed here, because otherwise every read would wait for the transaction that is being synced.
	// Badger's own check of table blocks stays off, because it takes a bad block for the end of its table: inspect
	// and the values' checksums do that job.
	db, err := badger.OpenManaged(badger.DefaultOptions(d.dir).
		WithSyncWrites(true).WithMemTableSize(memTableBytes).WithNumMemtables(1).WithNumCompactors(2).
		WithNumLevelZeroTables(2).WithNumLevelZeroTablesStall(8).WithValueThreshold(ValueThreshold).
		WithValueLogFileSize(valueLogBytes).WithCompression(options.None).WithBlockCacheSize(0).
		WithDetectConflicts(false).WithMetricsEnabled(false).WithLogger(logger{d.failure, opts.Log.With("dir", d.dir)}))
	if err != nil {
		return Position{}, err
	}
	d.badger, d.version = db, db.MaxVersion()
	d.lostWrites = max(d.witness.Number(), d.version) - d.version
	if err := syncOpened(d.dir); err != nil {
		return Position{}, err
	}
	if err := errors.Join(d.witness.Set(d.version), d.files.scan(d.dir)); err != nil {
		return Position{}, err
	}
	d.shed(true)
	return d.readPosition()
}

// readPosition also knows format 1, in which a commit's number was its version. The value was then empty, or the
// number of the last commit that Badger had in part. A damaged position reads as zero, which claims nothing.
func (d *database) readPosition() (Position, error) {
	_, value, err := d.read(positionKey, newest)
	switch order := binary.LittleEndian; {
	case len(value) == 16:
		return Position{order.Uint64(value), order.Uint64(value[8:])}, nil
	case len(value) == 8:
		return Position{0, order.Uint64(value)}, nil
	case value != nil:
		return Position{d.version, d.version}, nil
	}
	return Position{}, err
}

func (p Position) stored() []byte {
	order := binary.LittleEndian
	return Set(positionKey, order.AppendUint64(order.AppendUint64(nil, p.Whole), p.Partial)).Stored
}

func (d *database) close() (err error) {
	defer catch(&err, debug.SetPanicOnFault(true))
	d.room.adjustBallast() // closing writes a table
	err = errors.Join(d.files.close(), d.witness.Close())
	if d.badger != nil {
		err = errors.Join(err, d.badger.Close())
	}
	openDirs.Delete(d.dir)
	return err
}

// A transaction gathers changes for Badger.
type transaction struct {
	*badger.Txn
	bytes, logged int // in all, and for the value log
	cost          int64
}

// write stores changes in bounded transactions, of which the last one records the position after.
// It returns the bytes that went to the value log.
func (d *database) write(changes iter.Seq[Change], during, after Position) (logged int64, err error) {
	defer catch(&err, debug.SetPanicOnFault(true))
	txn := transaction{Txn: d.badger.NewTransactionAt(newest, true)}
	defer func() { txn.Discard() }()
	for c := range changes {
		if txn.bytes >= maxTransactionBytes || txn.cost >= d.badger.MaxBatchSize()*9/10 {
			if err := d.commit(txn, during); err != nil {
				return 0, err
			}
			txn = transaction{Txn: d.badger.NewTransactionAt(newest, true)}
		}
		before := txn.logged
		if err := txn.add(c); err != nil {
			return 0, err
		}
		logged += int64(txn.logged - before)
	}
	// Where Badger does not sync, a key can reach the disk before its value. So the position moves only afterwards, and
	// until then a start replays these changes.
	if !badgerSyncs && logged > 0 {
		if err := d.commit(txn, during); err != nil {
			return 0, err
		}
		txn = transaction{Txn: d.badger.NewTransactionAt(newest, true)}
	}
	return logged, d.commit(txn, after)
}

func (t *transaction) add(c Change) error {
	size := len(c.Key) + len(c.Stored)
	t.bytes += size + 32
	// Badger limits both the bytes and the number of entries. No entry counts for more than this against either.
	if len(c.Stored) >= ValueThreshold {
		t.logged += size
		size = len(c.Key)
	}
	t.cost += int64(max(size+32, 100))
	if c.Stored == nil {
		return t.Delete([]byte(c.Key))
	}
	return t.Set([]byte(c.Key), c.Stored)
}

func (d *database) commit(txn transaction, position Position) error {
	// After a failed write, Badger may end the process at the next one.
	if err := d.Err(); err != nil {
		return err
	}
	if _, err := d.room.check(int64(txn.bytes)); err != nil {
		return err
	}
	if err := txn.Set([]byte(positionKey), position.stored()); err != nil {
		return err
	}
	d.files.prime(txn.logged)
	d.mapped.RLock()
	err := txn.CommitAt(d.version+1, nil)
	d.mapped.RUnlock()
	// The logger has heard of any failed sync by now.
	if err := errors.Join(err, d.Err()); err != nil {
		return err
	}
	if err := errors.Join(syncLogs(d.dir), d.files.sync(d.dir)); err != nil {
		return err
	}
	d.versions.Lock()
	d.version++
	oldest := d.version
	for version := range d.snapshots {
		oldest = min(oldest, version)
	}
	d.badger.SetDiscardTs(oldest)
	d.versions.Unlock()
	d.touch(txn.bytes)
	if d.files.takeGrown() {
		d.touch(shedBytes) // which also advises the kernel about the new file
	}
	return d.witness.Set(d.version)
}

// scan merges the keys of r with those of a version of Badger's.
func (d *database) scan(r *recent, prefix, from string, version uint64, visit func(key string) bool) (err error) {
	defer d.touch(0)
	defer catch(&err, debug.SetPanicOnFault(true))
	d.mapped.RLock()
	defer d.mapped.RUnlock()
	txn := d.badger.NewTransactionAt(version, false)
	defer txn.Discard()
	// Without Prefix, a seek walks over the tombstones of other prefixes too.
	it := txn.NewIterator(badger.IteratorOptions{Prefix: []byte(prefix)})
	defer it.Close()
	it.Seek([]byte(max(prefix, from)))
	more := true
	r.ascend(prefix, from, func(c Change) bool {
		for ; more && it.Valid() && string(it.Item().Key()) <= c.Key; it.Next() {
			if key := string(it.Item().Key()); key != c.Key {
				more = visit(key)
			}
		}
		more = more && (c.Stored == nil || visit(c.Key))
		return more
	})
	for more && it.Valid() && visit(string(it.Item().Key())) {
		it.Next()
	}
	return nil
}

// logger fails the engine at any error of Badger's, whose log is the only place where it reports a failed sync.
type logger struct {
	failure *failure
	log     *slog.Logger
}

func (l logger) Errorf(format string, args ...any) {
	l.failure.Fail(errors.New(strings.TrimSpace(fmt.Sprintf(format, args...))))
}

func (l logger) Warningf(format string, args ...any) {
	l.log.Warn("store", "text", strings.TrimSpace(fmt.Sprintf(format, args...)))
}
func (logger) Infof(string, ...any)  {}
func (logger) Debugf(string, ...any) {}
