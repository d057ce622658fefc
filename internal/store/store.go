// Package store keeps a unit's keys in Badger. It is the only package that knows Badger.
//
// Writes gather in an open batch, where reads already see them. The owner's committer then calls Seal, Commit and
// Settle in turn. Only Commit may overlap with other calls, which is how a unit goes on working during an fsync.
//
// Every value carries a CRC32C of its key and itself, because Badger can return a damaged value as an empty one.
package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
)

// ErrDamaged reports a value that is not what was written.
var ErrDamaged = errors.New("stored value fails its checksum")

const (
	memTableBytes = 16 << 20 // never lower this: an existing store would not open
	// A commit whose values all lie below the threshold syncs once, not twice. This one covers a lone 1 KiB message.
	valueThreshold = 1536

	// MaxCost is the Cost at which a batch must stop taking operations. Badger's transactions hold 15% of a
	// memtable, which leaves twice as much again for the operation that crosses this line.
	MaxCost = memTableBytes * 5 / 100
	// KeyCost is the least that one write costs, and MaxWriteCost the most, for a key of ordinary length.
	KeyCost      = 100
	MaxWriteCost = KeyCost + valueThreshold
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Store is a Table on disk.
type Store struct {
	db           *badger.DB
	open, sealed batch
}

type batch struct {
	writes map[string]write
	cost   int
}

type write struct {
	value     []byte // nil deletes
	discarded bool
}

// Open opens or creates the store in dir.
func Open(dir string, log *slog.Logger) (*Store, error) {
	db, err := badger.Open(badger.DefaultOptions(dir).
		WithSyncWrites(true).WithMemTableSize(memTableBytes).WithNumMemtables(2).WithNumCompactors(2).
		WithNumLevelZeroTables(2).WithNumLevelZeroTablesStall(8).WithValueThreshold(valueThreshold).
		WithValueLogFileSize(64 << 20).WithCompression(options.None).WithBlockCacheSize(0).
		WithDetectConflicts(false).WithMetricsEnabled(false).WithChecksumVerificationMode(options.OnBlockRead).
		WithLogger(nil))
	if err != nil {
		return nil, fmt.Errorf("open the store in %s: %w", dir, err)
	}
	log.Debug("store open", "dir", dir)
	return &Store{db: db, open: batch{writes: map[string]write{}}, sealed: batch{writes: map[string]write{}}}, nil
}

// Close drops what is not committed.
func (s *Store) Close() error { return s.db.Close() }

func checksum(key string, value []byte) uint32 {
	return crc32.Update(crc32.Checksum([]byte(key), castagnoli), castagnoli, value)
}

func (s *Store) pending(key string) (write, bool) {
	if w, ok := s.open.writes[key]; ok {
		return w, true
	}
	w, ok := s.sealed.writes[key]
	return w, ok
}

func (s *Store) Get(key string) (value []byte, err error) {
	if w, ok := s.pending(key); ok {
		return w.value, nil
	}
	err = s.db.View(func(txn *badger.Txn) error {
		item, err := txn.Get([]byte(key))
		if err == nil {
			value, err = item.ValueCopy(nil)
		}
		return err
	})
	end := len(value) - crc32.Size
	switch {
	case errors.Is(err, badger.ErrKeyNotFound):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	case end < 0 || binary.LittleEndian.Uint32(value[end:]) != checksum(key, value[:end]):
		return nil, ErrDamaged
	}
	return value[:end:end], nil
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
		return 0
	case len(w.value)+crc32.Size >= valueThreshold:
		return max(KeyCost, len(key)+32)
	}
	return max(KeyCost, len(key)+len(w.value)+32)
}

func (s *Store) Scan(prefix, from string, visit func(key string) bool) {
	txn := s.db.NewTransaction(false)
	defer txn.Discard()
	// Without Prefix, a seek walks over the tombstones of other prefixes too.
	it := txn.NewIterator(badger.IteratorOptions{Prefix: []byte(prefix)})
	defer it.Close()
	for it.Seek([]byte(max(prefix, from))); it.Valid(); it.Next() {
		key := string(it.Item().Key())
		if w, ok := s.pending(key); ok && w.value == nil {
			continue
		}
		if !visit(key) {
			return
		}
	}
}

// Cost measures the open batch against MaxCost.
func (s *Store) Cost() int { return s.open.cost }

// Seal closes the open batch and starts another. It reports whether there is anything to commit.
func (s *Store) Seal() bool {
	s.open, s.sealed = s.sealed, s.open
	return len(s.sealed.writes) > 0
}

// Commit writes the sealed batch in one transaction and syncs it. After an error the store must not be written again.
func (s *Store) Commit() error {
	txn := s.db.NewTransaction(true)
	defer func() { txn.Discard() }()
	for key, w := range s.sealed.writes {
		var err error
		if w.value != nil {
			err = txn.Set([]byte(key), binary.LittleEndian.AppendUint32(w.value, checksum(key, w.value)))
		} else if !w.discarded {
			err = txn.Delete([]byte(key))
		}
		if err != nil {
			return err
		}
	}
	for key, w := range s.sealed.writes {
		if !w.discarded {
			continue
		}
		err := txn.Delete([]byte(key))
		if errors.Is(err, badger.ErrTxnTooBig) {
			if err := txn.Commit(); err != nil {
				return err
			}
			txn = s.db.NewTransaction(true)
			err = txn.Delete([]byte(key))
		}
		if err != nil {
			return err
		}
	}
	return txn.Commit()
}

// Settle forgets the sealed batch, which reads now find on disk.
func (s *Store) Settle() {
	clear(s.sealed.writes)
	s.sealed.cost = 0
}

// Maintain does the store's periodic upkeep. The committer calls it about once a second, between commits,
// and like Commit it may overlap with reads.
func (s *Store) Maintain() error {
	if err := s.db.RunValueLogGC(0.5); err != nil && !errors.Is(err, badger.ErrNoRewrite) {
		return err
	}
	return nil
}
