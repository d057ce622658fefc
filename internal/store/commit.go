package store

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/dgraph-io/badger/v4"
)

const (
	lowestKey = "\x00"
	// Every transaction writes highestKey, so that compaction never removes the last version. Its value is the mark:
	// empty, or see unfinished.
	highestKey = "\xff\xff"

	witnessName = "COMMITTED"
)

// A change is a key and its value as Badger stores it. A nil value deletes.
type change struct{ key, stored []byte }

func sizeOf(changes []change) (bytes int) {
	for _, c := range changes {
		bytes += len(c.key) + len(c.stored)
	}
	return bytes
}

// Commit writes the sealed batch, all or nothing, and syncs it. After an error nothing more is written.
func (s *Store) Commit() error {
	changes, together := make([]change, 0, len(s.sealed.writes)), 0 // the discards come last
	for key, w := range s.sealed.writes {
		c := change{key: []byte(key)}
		if w.value != nil {
			c.stored = appendChecksum(c.key, w.value)
		}
		changes = append(changes, c)
		if !w.discarded {
			changes[together], changes[len(changes)-1] = c, changes[together]
			together++
		}
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	var err error
	if s.journal.suits(sizeOf(changes), s.sealed.cost) {
		s.journal.cost += s.sealed.cost
		err = s.writeToJournal(changes)
	} else {
		err = s.writeToBadger(changes, together)
	}
	s.fail(err)
	return err
}

func (s *Store) writeToJournal(changes []change) error {
	if err := s.Err(); err != nil {
		return err
	}
	if err := s.checkRoom(int64(sizeOf(changes))); err != nil {
		return err
	}
	if err := s.journal.append(s.version+1, changes); err != nil {
		return err
	}
	s.remember(changes)
	s.version++
	s.noteVersion()
	return nil
}

// remember lets reads see changes that only the journal has.
func (s *Store) remember(changes []change) {
	s.recentMu.Lock()
	defer s.recentMu.Unlock()
	for _, c := range changes {
		s.recent.Set(string(c.key), slices.Clone(c.stored)) // the original may keep a much larger buffer alive
	}
}

// writeToBadger writes what the journal holds, and then changes, of which the first together are all or nothing.
func (s *Store) writeToBadger(changes []change, together int) error {
	var all []change
	s.recent.tree.Ascend(func(p pair) bool {
		all = append(all, change{[]byte(p.key), p.value})
		return true
	})
	together += len(all)
	all = append(all, changes...)
	err := s.apply(all, together, nil)
	if errors.Is(err, badger.ErrTxnTooBig) {
		err = s.applyInParts(all, changes)
	}
	if err != nil {
		s.fail(err) // Badger may have it all the same, and a start would then pass over any further record
		return err
	}
	s.recentMu.Lock()
	s.recent = NewMemory()
	s.recentMu.Unlock()
	return s.journal.rewind()
}

// applyInParts adds the fresh changes to the journal first. From then on a start completes all of them.
func (s *Store) applyInParts(all, fresh []change) error {
	if len(fresh) > 0 {
		if err := s.writeToJournal(fresh); err != nil {
			return err
		}
	}
	if err := s.apply(all, 1, unfinished(s.journal.last)); err != nil {
		return err
	}
	return s.apply(nil, 0, nil)
}

// apply writes changes in as few transactions as it can, each with the mark. It fails with badger.ErrTxnTooBig, having
// written nothing, unless the first holds at least together of them.
func (s *Store) apply(changes []change, together int, mark []byte) error {
	for {
		n, err := s.transact(changes, together, mark)
		changes, together = changes[n:], 1
		if err != nil || len(changes) == 0 {
			return err
		}
	}
}

func (s *Store) transact(changes []change, least int, mark []byte) (taken int, err error) {
	if err := s.Err(); err != nil {
		return 0, err
	}
	txn := s.db.NewTransactionAt(newest, true)
	defer txn.Discard()
	var bytes, logged int
	if err := txn.Set([]byte(highestKey), appendChecksum([]byte(highestKey), slices.Clip(mark))); err != nil {
		return 0, err
	}
	for _, c := range changes {
		if c.stored != nil {
			err = txn.Set(c.key, c.stored)
		} else {
			err = txn.Delete(c.key)
		}
		if errors.Is(err, badger.ErrTxnTooBig) && taken >= least {
			break
		} else if err != nil {
			return 0, err
		}
		taken, bytes = taken+1, bytes+len(c.key)+len(c.stored)+32
		if len(c.stored) >= valueThreshold {
			logged += len(c.key) + len(c.stored)
		}
	}
	if err := s.checkRoom(int64(bytes)); err != nil {
		return 0, err
	}
	s.prime(logged)
	s.reclaimer.logged.Add(int64(logged))
	s.mapped.RLock()
	err = txn.CommitAt(s.version+1, nil)
	s.mapped.RUnlock()
	if err == nil {
		err = s.Err() // the logger has heard of any failed sync by now
	}
	if err == nil && s.files.grown() {
		err = s.files.scan(s.dir)
		s.touched.Add(shedBytes) // which also advises the kernel about the new file
	}
	if err != nil {
		return 0, err
	}
	s.version++
	s.noteVersion()
	s.allowDiscard()
	s.touch(bytes)
	return taken, nil
}

// openWitness returns the version that noteVersion last wrote, or 0.
func (s *Store) openWitness() (version uint64, err error) {
	s.witness, err = os.OpenFile(filepath.Join(s.dir, witnessName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	stored := make([]byte, 12)
	_, _ = s.witness.ReadAt(stored, 0) // an empty file fails the checksum
	if value := verified([]byte(witnessName), stored); value != nil {
		version = binary.LittleEndian.Uint64(value)
	}
	return version, nil
}

// noteVersion writes down, outside Badger, that a commit was synced. Badger takes damage in its log for the end of the
// log, and only this tells the two apart. It is never ahead of the log, and may lag, so it need not be synced now.
func (s *Store) noteVersion() {
	value := binary.LittleEndian.AppendUint64(make([]byte, 0, 12), s.version)
	_, _ = s.witness.WriteAt(appendChecksum([]byte(witnessName), value), 0)
	s.unsynced = true
}
