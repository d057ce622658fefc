package store

import (
	"bytes"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/dgraph-io/badger/v4"
)

func (s *Store) pending(key string) (write, bool) {
	if w, ok := s.open.writes[key]; ok {
		return w, true
	}
	w, ok := s.sealed.writes[key]
	return w, ok
}

func (s *Store) Get(key string) ([]byte, error) {
	if w, ok := s.pending(key); ok {
		return w.value, nil
	}
	s.recentMu.Lock()
	stored, err := s.read(s.recent, key, newest)
	s.recentMu.Unlock()
	switch {
	case errors.Is(err, badger.ErrKeyNotFound):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if value := verified([]byte(key), stored); value != nil {
		return value, nil
	}
	return nil, ErrDamaged
}

// read looks in recent, and then in a version of Badger's.
func (s *Store) read(recent *Memory, key string, version uint64) (stored []byte, err error) {
	if p, ok := recent.tree.Get(pair{key: key}); ok && p.value == nil {
		return nil, badger.ErrKeyNotFound
	} else if ok {
		return p.value, nil
	}
	err = s.withValue(key, version, func(mapped []byte) { stored = bytes.Clone(mapped) })
	return stored, err
}

// withValue lends out a value as it lies in Badger's files.
func (s *Store) withValue(key string, version uint64, use func(stored []byte)) (err error) {
	size := 0
	defer func() { s.touch(size) }()
	defer catch(&err, debug.SetPanicOnFault(true))
	s.mapped.RLock()
	defer s.mapped.RUnlock()
	txn := s.db.NewTransactionAt(version, false)
	defer txn.Discard()
	item, err := txn.Get([]byte(key))
	if err != nil {
		return err
	}
	return item.Value(func(stored []byte) error {
		size = len(stored)
		use(stored)
		return nil
	})
}

// Scan takes the store out of service if it cannot go on, so nothing is committed that was concluded from half a scan.
func (s *Store) Scan(prefix, from string, visit func(key string) bool) {
	s.recentMu.Lock()
	defer s.recentMu.Unlock()
	s.fail(s.scan(s.recent, prefix, from, newest, func(key string) bool {
		w, ok := s.pending(key)
		return ok && w.value == nil || visit(key)
	}))
}

// scan merges the keys of recent with those of a version of Badger's.
func (s *Store) scan(recent *Memory, prefix, from string, version uint64, visit func(key string) bool) (err error) {
	defer s.touch(0)
	defer catch(&err, debug.SetPanicOnFault(true))
	s.mapped.RLock()
	defer s.mapped.RUnlock()
	txn := s.db.NewTransactionAt(version, false)
	defer txn.Discard()
	// Without Prefix, a seek walks over the tombstones of other prefixes too.
	it := txn.NewIterator(badger.IteratorOptions{Prefix: []byte(prefix)})
	defer it.Close()
	it.Seek([]byte(max(prefix, from)))
	more := true
	recent.ascend(prefix, from, func(p pair) bool {
		for ; more && it.Valid() && string(it.Item().Key()) <= p.key; it.Next() {
			if key := string(it.Item().Key()); key != p.key {
				more = visit(key)
			}
		}
		more = more && (p.value == nil || visit(p.key))
		return more
	})
	for more && it.Valid() && visit(string(it.Item().Key())) {
		it.Next()
	}
	return nil
}
