package store

import (
	"errors"
	"fmt"
	"strings"

	"github.com/dgraph-io/badger/v4"
)

// A Snapshot is the store as it was after one commit. It may be read while the store is in use.
type Snapshot struct {
	store   *Store
	recent  *Memory
	version uint64
}

// Snapshot keeps what is committed now until it is closed. It may be called at any time.
func (s *Store) Snapshot() *Snapshot {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.snapshotsMu.Lock()
	defer s.snapshotsMu.Unlock()
	s.recentMu.Lock()
	defer s.recentMu.Unlock()
	snapshot := &Snapshot{s, &Memory{s.recent.tree.Clone()}, s.version}
	s.snapshots[snapshot] = struct{}{}
	return snapshot
}

// allowDiscard lets Badger forget the versions that no one can read any more.
func (s *Store) allowDiscard() {
	s.snapshotsMu.Lock()
	defer s.snapshotsMu.Unlock()
	oldest := s.version
	for snapshot := range s.snapshots {
		oldest = min(oldest, snapshot.version)
	}
	s.db.SetDiscardTs(oldest)
}

// Close lets the store reclaim what only the snapshot has kept.
func (sn *Snapshot) Close() {
	s := sn.store
	s.snapshotsMu.Lock()
	defer s.snapshotsMu.Unlock()
	delete(s.snapshots, sn)
	s.reclaimer.garbage.Add(idleGarbage)
}

// Next returns the next keys from the given one on, and the key to go on from, which is "" at the end.
func (sn *Snapshot) Next(prefix, from string) (keys []string, next string, err error) {
	err = sn.store.scan(sn.recent, prefix, max(from, "\x01"), sn.version, func(key string) bool {
		if strings.HasPrefix(key, "\xff") {
			return false
		}
		if len(keys) == 1024 {
			next = key
			return false
		}
		keys = append(keys, key)
		return true
	})
	return keys, next, err
}

// Export appends a key and its value to b, in the form that Import takes. A damaged value stays recognisably so.
func (sn *Snapshot) Export(b []byte, key string) ([]byte, error) {
	stored, err := sn.store.read(sn.recent, key, sn.version)
	if errors.Is(err, badger.ErrKeyNotFound) {
		return b, fmt.Errorf("a key of the snapshot has gone: %w", ErrDamaged)
	}
	if len(stored) == 0 {
		stored = []byte{0}
	}
	return appendChange(b, change{[]byte(key), stored}), nil
}

// Import commits what Export wrote.
func (s *Store) Import(exported []byte) error {
	changes, err := readChanges(exported)
	if err != nil {
		return err
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.writeToBadger(changes, 0)
}
