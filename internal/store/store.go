// Package store gathers a unit's changes into batches, and commits each one to a log and then to a kv.Engine.
//
// Writes gather in an open batch, where reads already see them. The owner's committer then calls Seal, Commit and
// Settle in turn. Only Commit and Maintain may overlap with other calls, which is how a unit goes on working during
// a sync.
//
// Get fails with ErrDamaged for a value that two reads found damaged. After any other error the store is out of
// service: Err says why, and nothing more is committed, so nothing that was concluded from a failed read is stored.
package store

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/postroad-mq/postroad/internal/kv"
)

// ErrDamaged reports a value that is not what was written. Its bytes are kept in DamagedDir.
var ErrDamaged = kv.ErrDamaged

// ErrDiskFull reports a store that failed on a full disk, and so may well be sound.
var ErrDiskFull = kv.ErrDiskFull

const (
	// MaxCost is the Cost at which a batch should stop taking operations. It bounds the time and memory of a commit.
	MaxCost = 800 << 10
	// KeyCost is the least that one write costs, and MaxWriteCost the most, for a key of ordinary length.
	KeyCost      = 100
	MaxWriteCost = KeyCost + kv.ValueThreshold

	// MinFree is the room on the disk that new messages must leave.
	MinFree = kv.MinFree
	// AheadBytes is how far ReadAhead reads.
	AheadBytes = kv.AheadBytes
)

// Store is a Table on disk.
type Store struct {
	engine       *kv.Engine
	log          commitLog
	shared       SharedLog // nil unless log is one
	open, sealed batch
}

type batch struct {
	writes map[string][]byte // a nil value deletes
	cost   int
	freed  int64
}

// Open opens or creates the store in dir. It calls damaged for damage that it finds and can go on after.
func Open(dir string, logger *slog.Logger, damaged func(text string)) (*Store, error) {
	log, err := openOwnLog(dir, logger, damaged)
	if err != nil {
		return nil, fmt.Errorf("open the store in %s: %w", dir, err)
	}
	return &Store{
		engine: log.engine, log: log, open: batch{writes: map[string][]byte{}}, sealed: batch{writes: map[string][]byte{}},
	}, nil
}

// Probe reports whether a store that failed with cause works again: it opens, and a read that failed now succeeds.
func Probe(dir string, logger *slog.Logger, damaged func(text string), cause error) error {
	s, err := Open(dir, logger, damaged)
	if err != nil {
		return err
	}
	if failed, ok := errors.AsType[*kv.ReadError](cause); ok {
		if _, err := s.Get(failed.Key); errors.Is(err, ErrDamaged) {
			logger.Warn("a value that could not be read is damaged", "error", err) // whoever reads it next reports it
		}
	}
	return errors.Join(s.Err(), s.Close())
}

// Close drops what is not committed. Snapshots must have been closed.
func (s *Store) Close() error { return s.log.Close() }

// Err returns why the store is out of service, or nil.
func (s *Store) Err() error {
	if s.shared != nil {
		return s.shared.Err()
	}
	return s.engine.Err()
}

// Free returns the bytes that the store's disk can still take. It may be called at any time.
func (s *Store) Free() (int64, error) { return s.log.Free() }

// DamagedDir returns the folder in which damaged bytes are kept for an operator. It may not exist yet.
func (s *Store) DamagedDir() string { return s.engine.DamagedDir() }

// ReadAhead has the values of the keys with the prefix, starting at from, fetched from the disk in the background.
func (s *Store) ReadAhead(prefix, from string) { s.engine.ReadAhead(prefix, from) }

// Snapshot keeps what is committed now until it is closed. It may be called at any time.
func (s *Store) Snapshot() *kv.Snapshot { return s.engine.Snapshot() }

// Maintain does the store's periodic upkeep. The committer calls it about once a second, between commits.
func (s *Store) Maintain() error { return s.log.Maintain() }

func (s *Store) pending(key string) (value []byte, ok bool) {
	if value, ok := s.open.writes[key]; ok {
		return value, true
	}
	value, ok = s.sealed.writes[key]
	return value, ok
}

func (s *Store) Get(key string) ([]byte, error) {
	if value, ok := s.pending(key); ok {
		return value, nil
	}
	if s.shared != nil {
		return s.getShared(key)
	}
	return s.engine.Get(key)
}

func (s *Store) Scan(prefix, from string, visit func(key string) bool) {
	s.engine.Scan(prefix, from, func(key string) bool {
		value, ok := s.pending(key)
		return ok && value == nil || visit(key)
	})
}

// Set may use the spare capacity of value for its checksum.
func (s *Store) Set(key string, value []byte) {
	if value == nil {
		value = []byte{}
	}
	s.record(key, value)
}

func (s *Store) Delete(key string) { s.record(key, nil) }

// Freed says that the open batch deletes values of so many bytes, which tells the store when to reclaim space.
func (s *Store) Freed(bytes int) { s.open.freed += int64(bytes) }

func (s *Store) record(key string, value []byte) {
	if old, ok := s.open.writes[key]; ok {
		s.open.cost -= cost(key, old)
	}
	s.open.writes[key] = value
	s.open.cost += cost(key, value)
}

// cost leaves out a large value, which its writer bounds by its bytes.
func cost(key string, value []byte) int {
	switch {
	case value == nil:
		return KeyCost / 2
	case len(value) >= kv.ValueThreshold:
		return max(KeyCost, len(key)+32)
	}
	return max(KeyCost, len(key)+len(value)+32)
}

// Cost measures the open batch against MaxCost.
func (s *Store) Cost() int { return s.open.cost }

// Seal closes the open batch and starts another. It reports whether Commit must be called.
func (s *Store) Seal() bool {
	s.open, s.sealed = s.sealed, s.open
	return len(s.sealed.writes) > 0 || s.Err() != nil
}

// Commit writes the sealed batch, all or nothing, and syncs it.
func (s *Store) Commit() error {
	b := kv.Batch{Changes: make([]kv.Change, 0, len(s.sealed.writes)), Freed: s.sealed.freed}
	for key, value := range s.sealed.writes {
		if value == nil {
			b.Changes = append(b.Changes, kv.Change{Key: key})
		} else {
			b.Changes = append(b.Changes, kv.Set(key, value))
		}
	}
	slices.SortFunc(b.Changes, func(a, b kv.Change) int { return strings.Compare(a.Key, b.Key) }) // they apply faster
	return s.log.Commit(b)
}

// Settle forgets the sealed batch, which reads now find in the engine.
func (s *Store) Settle() {
	if len(s.sealed.writes) > 1024 { // clearing and walking a map take as long as it ever was large
		s.sealed.writes = map[string][]byte{}
	}
	clear(s.sealed.writes)
	s.sealed.cost, s.sealed.freed = 0, 0
}

// Import commits what a snapshot's Export wrote. The store keeps no reference to it.
func (s *Store) Import(exported []byte) error {
	changes, err := kv.ParseChanges(append([]byte(nil), exported...))
	if err != nil {
		return err
	}
	return s.log.Commit(kv.Batch{Changes: changes})
}

// A Reader is the reading side of a Store, or of the engine behind one.
type Reader interface {
	Get(key string) ([]byte, error)
	Scan(prefix, from string, visit func(key string) bool)
}
