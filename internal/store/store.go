// Package store keeps a unit's keys in Badger. It is the only package that knows Badger.
//
// Writes gather in an open batch, where reads already see them. The owner's committer then calls Seal, Commit and
// Settle in turn. Only Commit and Maintain may overlap with other calls, which is how a unit goes on working during
// an fsync.
//
// A small commit is synced to a journal, and goes on to Badger later, in one transaction with many others.
//
// Every value carries a CRC32C of its key and itself, because Badger can return a damaged value as an empty one.
// Keys that start with the byte 0x00 or 0xFF are the store's own.
package store

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"math"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
)

// ErrDamaged reports a value that is not what was written.
var ErrDamaged = errors.New("stored value fails its checksum")

// ErrDiskFull reports a store that did not open on a full disk, and so may well be sound.
var ErrDiskFull = errors.New("the disk is full")

const (
	memTableBytes = 8 << 20 // never lower this: an existing store would not open
	valueLogBytes = 16 << 20
	// A transaction whose values all lie below the threshold syncs once, not twice. This one covers a lone 1 KiB message.
	valueThreshold = 1536

	// MaxCost is the Cost at which a batch should stop taking operations. Badger's transactions hold 15% of a
	// memtable. A batch that does not fit one is still atomic, but is written twice.
	MaxCost = memTableBytes * 10 / 100
	// KeyCost is the least that one write costs, and MaxWriteCost the most, for a key of ordinary length.
	KeyCost      = 100
	MaxWriteCost = KeyCost + valueThreshold

	// newest reads whatever Badger has. A commit that it has only in part is hidden behind the sealed batch.
	newest = math.MaxUint64
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Store is a Table on disk.
type Store struct {
	dir          string
	db           *badger.DB
	log          *slog.Logger
	open, sealed batch
	failure      atomic.Pointer[error]

	writing  sync.Mutex // held to commit, and guards the rest of this group
	version  uint64     // of the last commit
	files    logFiles
	journal  journal
	witness  *os.File // see noteVersion
	unsynced bool     // the witness has changed
	ballast  atomic.Bool

	recentMu sync.Mutex // held to read recent without writing, and with writing to change it
	recent   *Memory    // what only the journal has, as Badger will store it; a nil value is a deletion

	snapshotsMu sync.Mutex
	snapshots   map[*Snapshot]struct{}

	mapped  sync.RWMutex // shared by every call that may make Badger unmap a log; see shed
	touched atomic.Int64 // about how many mapped bytes have become resident since the last shed

	reclaimer  reclaimer
	collecting sync.Mutex // held while a value log is collected
	ahead      chan span

	background     sync.WaitGroup // the reclaimer, and reading ahead
	stopBackground context.CancelFunc
}

type batch struct {
	writes map[string]write
	cost   int
	freed  int64
}

type write struct {
	value     []byte // nil deletes
	discarded bool
}

// Open opens or creates the store in dir. It calls damaged for damage that it finds and can go on after.
func Open(dir string, log *slog.Logger, damaged func(text string)) (*Store, error) {
	s := &Store{
		dir: dir, log: log, recent: NewMemory(), snapshots: map[*Snapshot]struct{}{}, ahead: make(chan span, maxAheadWaiting),
		open: batch{writes: map[string]write{}}, sealed: batch{writes: map[string]write{}},
	}
	if err := s.start(damaged); err != nil {
		err = errors.Join(err, s.closeFiles())
		// A disk that fills while Badger opens shows as a fault in a mapped file, just as damage does.
		if free, freeErr := FreeDisk(dir); freeErr == nil && free < MinFree {
			return nil, fmt.Errorf("open the store in %s: %w (%w)", dir, ErrDiskFull, err)
		}
		return nil, fmt.Errorf("open the store in %s: %w", dir, err)
	}
	var ctx context.Context
	ctx, s.stopBackground = context.WithCancel(context.Background())
	s.reclaimer.start(ctx, s)
	s.background.Go(func() { s.serveReadAhead(ctx) })
	return s, nil
}

func (s *Store) start(damaged func(string)) (err error) {
	defer catch(&err, debug.SetPanicOnFault(true))
	if err := s.makeRoomToOpen(); err != nil {
		return err
	}
	witnessed, err := s.openWitness()
	if err != nil {
		return err
	}
	if err := inspect(s.dir, witnessed, damaged); err != nil {
		return err
	}
	// Versions are managed here, because otherwise every read would wait for the commit that is being synced.
	// Badger's own check of table blocks stays off, because it takes a bad block for the end of its table: inspect
	// and the values' checksums do that job. Its check of the value log is on, because without it a damaged length
	// leaves a lock held.
	db, err := badger.OpenManaged(badger.DefaultOptions(s.dir).
		WithSyncWrites(true).WithMemTableSize(memTableBytes).WithNumMemtables(1).WithNumCompactors(2).
		WithNumLevelZeroTables(2).WithNumLevelZeroTablesStall(8).WithValueThreshold(valueThreshold).
		WithValueLogFileSize(valueLogBytes).WithCompression(options.None).WithBlockCacheSize(0).
		WithDetectConflicts(false).WithMetricsEnabled(false).WithVerifyValueChecksum(true).WithLogger(logger{s}))
	if err != nil {
		return err
	}
	s.db = db
	s.version = db.MaxVersion()
	records, err := s.journal.open(s.dir, witnessed)
	if err == nil {
		err = s.replay(records, damaged)
	}
	if err != nil {
		return err
	}
	if s.version < witnessed {
		damaged(fmt.Sprintf("the last %d commits in %s are lost to damage, so messages that they stored are missing and "+
			"messages that they acknowledged will be delivered again", witnessed-s.version, s.dir))
		s.noteVersion()
	}
	if err := s.files.scan(s.dir); err != nil {
		return err
	}
	if err := s.emptyJournal(); err != nil {
		return err
	}
	s.restoreBallast()
	s.shed(true)
	return nil
}

// Close drops what is not committed. Snapshots must have been closed.
func (s *Store) Close() error {
	s.stopBackground()
	s.background.Wait()
	_ = s.checkRoom(0) // frees the ballast if need be, since closing writes a table
	if s.Err() == nil {
		_ = s.emptyJournal() // otherwise the next start does
	}
	return s.closeFiles()
}

func (s *Store) closeFiles() (err error) {
	s.files.close()
	if s.db != nil {
		err = s.db.Close()
	}
	if s.journal.file != nil {
		err = errors.Join(err, s.journal.file.Close())
	}
	if s.witness != nil {
		err = errors.Join(err, s.witness.Sync(), s.witness.Close())
	}
	return err
}

// catch is deferred. It turns a panic of Badger over damaged data, or a fault in a mapped file, into an error.
func catch(err *error, panicOnFault bool) {
	debug.SetPanicOnFault(panicOnFault)
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the store's files cannot be read: %.200v", cause)
	}
}

func (s *Store) fail(err error) {
	if err != nil {
		s.failure.CompareAndSwap(nil, &err)
	}
}

// Err returns why the store can no longer be trusted, or nil. From then on every commit fails.
func (s *Store) Err() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// logger watches Badger's log, which is the only place where it reports a failed sync of the value log.
type logger struct{ store *Store }

func (l logger) Errorf(format string, args ...any) {
	for _, aboutOneValue := range []string{"Unable to read", "Key: ", "Invalid read"} {
		if strings.HasPrefix(format, aboutOneValue) {
			return // Get reports it
		}
	}
	l.store.fail(errors.New(strings.TrimSpace(fmt.Sprintf(format, args...))))
}

func (l logger) Warningf(format string, args ...any) {
	l.store.log.Warn("store", "dir", l.store.dir, "text", strings.TrimSpace(fmt.Sprintf(format, args...)))
}
func (logger) Infof(string, ...any)  {}
func (logger) Debugf(string, ...any) {}

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}

func appendChecksum(key, value []byte) []byte {
	return binary.LittleEndian.AppendUint32(value, checksum(key, value))
}

// verified returns a stored value without its checksum, or nil if it is damaged.
func verified(key, stored []byte) []byte {
	end := len(stored) - crc32.Size
	if end < 0 || binary.LittleEndian.Uint32(stored[end:]) != checksum(key, stored[:end]) {
		return nil
	}
	return stored[:end:end]
}

// Set may use the spare capacity of value for its checksum.
func (s *Store) Set(key string, value []byte) {
	if value == nil {
		value = []byte{}
	}
	s.record(key, write{value: value})
}

func (s *Store) Delete(key string)  { s.record(key, write{}) }
func (s *Store) Discard(key string) { s.record(key, write{discarded: true}) }

// Freed says that the open batch deletes values of so many bytes, which tells the store when to reclaim space.
func (s *Store) Freed(bytes int) { s.open.freed += int64(bytes) }

func (s *Store) record(key string, w write) {
	if old, ok := s.open.writes[key]; ok {
		s.open.cost -= old.cost(key)
	}
	s.open.writes[key] = w
	s.open.cost += w.cost(key)
}

func (w write) cost(key string) int {
	switch {
	case w.discarded:
		return KeyCost / 2 // it may go in a later transaction, and counts only to bound the batch's memory
	case len(w.value)+crc32.Size >= valueThreshold:
		return max(KeyCost, len(key)+32)
	}
	return max(KeyCost, len(key)+len(w.value)+32)
}

// Cost measures the open batch against MaxCost.
func (s *Store) Cost() int { return s.open.cost }

// Seal closes the open batch and starts another. It reports whether there is anything to commit.
func (s *Store) Seal() bool {
	s.open, s.sealed = s.sealed, s.open
	return len(s.sealed.writes) > 0
}

// Settle forgets the sealed batch, which reads now find on disk.
func (s *Store) Settle() {
	if len(s.sealed.writes) > 1024 { // clearing and walking a map take as long as it ever was large
		s.sealed.writes = map[string]write{}
	}
	clear(s.sealed.writes)
	s.reclaimer.garbage.Add(s.sealed.freed)
	s.sealed.cost, s.sealed.freed = 0, 0
}
