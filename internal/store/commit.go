package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dgraph-io/badger/v4"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/durable"
)

const (
	lowestKey     = "\x00"
	highestKey    = "\xff\xff" // every commit writes it, so that compaction never removes the last version
	journalPrefix = "\xffj"    // a part of a batch that is too large for one transaction
	journalReady  = "\xffr"    // all of its parts are stored

	journalPartBytes = 4 << 20
	witnessName      = "COMMITTED"
)

// A change is a key and its value as Badger stores it. A nil value deletes.
type change struct{ key, stored []byte }

// Commit writes the sealed batch, all or nothing, and syncs it. After an error nothing more is written.
func (s *Store) Commit() error {
	changes, together := make([]change, 0, len(s.sealed.writes)), 0 // the discards come last
	for key, w := range s.sealed.writes {
		c := change{key: []byte(key)}
		if w.value != nil {
			c.stored = appendChecksum(c.key, w.value)
		}
		if changes = append(changes, c); !w.discarded {
			changes[together], changes[len(changes)-1] = c, changes[together]
			together++
		}
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	err := s.apply(changes, together)
	if errors.Is(err, badger.ErrTxnTooBig) {
		err = s.applyThroughJournal(changes)
	}
	s.fail(err)
	return err
}

// apply writes changes in as few transactions as it can. It fails with badger.ErrTxnTooBig, having written nothing,
// unless the first holds at least together of them.
func (s *Store) apply(changes []change, together int) error {
	for {
		n, err := s.transact(changes, together)
		if changes, together = changes[n:], 1; err != nil || len(changes) == 0 {
			return err
		}
	}
}

func (s *Store) transact(changes []change, least int) (taken int, err error) {
	if err := s.Err(); err != nil {
		return 0, err
	}
	txn := s.db.NewTransactionAt(newest, true)
	defer txn.Discard()
	var bytes, logged int
	if err := txn.Set([]byte(highestKey), appendChecksum([]byte(highestKey), nil)); err != nil {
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

// prime writes zeros into the hole of the value log that a commit is about to fill. The kernel then makes a few large
// pages in place of a fault for each small one, which halves the time of a large commit.
func (s *Store) prime(bytes int) {
	f := s.files.valueLog
	if f == nil || bytes < 32<<10 || !s.collecting.TryLock() { // collecting appends to the same log
		return
	}
	defer s.collecting.Unlock()
	if info, err := f.Stat(); err == nil && info.Size() == 2*valueLogBytes { // a finished log is shorter
		from := dataEnd(f)
		_ = writeZeros(f, from, min(int64(bytes)&^4095, info.Size()-from)) // it only saves time
	}
}

// applyThroughJournal stores the changes as a few large values first. From then on a start completes them.
func (s *Store) applyThroughJournal(changes []change) error {
	var journal []change
	add := func(key string, value []byte) {
		journal = append(journal, change{[]byte(key), appendChecksum([]byte(key), value)})
	}
	var part []byte
	for i, c := range changes {
		if part = appendChange(part, c); len(part) >= journalPartBytes || i == len(changes)-1 {
			add(journalPrefix+strconv.Itoa(len(journal)), part)
			part = nil
		}
	}
	add(journalReady, nil)
	if err := s.apply(journal, 1); err != nil {
		return err
	}
	return s.replayJournal()
}

func appendChange(b []byte, c change) []byte {
	return binenc.AppendBytes(binenc.AppendBytes(b, c.key), c.stored)
}

func readChanges(b []byte) (changes []change, err error) {
	in := binenc.NewReader(b)
	for in.Len() > 0 {
		c := change{in.Bytes(), in.Bytes()}
		if len(c.stored) == 0 {
			c.stored = nil
		}
		changes = append(changes, c)
	}
	return changes, in.Err()
}

// replayJournal applies a complete journal, and removes any.
func (s *Store) replayJournal() error {
	var parts []change
	err := s.scan(journalPrefix, "", newest, func(key string) bool {
		parts = append(parts, change{key: []byte(key)})
		return true
	})
	if err != nil || len(parts) == 0 {
		return err
	}
	if _, err := s.read([]byte(journalReady), newest); errors.Is(err, badger.ErrKeyNotFound) {
		return s.apply(parts, 1)
	}
	for _, part := range parts {
		stored, err := s.read(part.key, newest)
		if err != nil || verified(part.key, stored) == nil {
			return fmt.Errorf("the journal of an unfinished commit: %w", errors.Join(ErrDamaged, err))
		}
		changes, err := readChanges(verified(part.key, stored))
		if err == nil {
			err = s.apply(changes, 1)
		}
		if err != nil {
			return err
		}
		s.reclaimer.garbage.Add(int64(len(stored)))
	}
	return s.apply(append([]change{{key: []byte(journalReady)}}, parts...), 1)
}

// openWitness returns the version that noteVersion last wrote, or 0.
func (s *Store) openWitness() (version uint64, err error) {
	if s.witness, err = os.OpenFile(filepath.Join(s.dir, witnessName), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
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

// logFiles notices Badger's new log files, whose names Badger does not sync.
type logFiles struct {
	next      [2]string // the paths of the next write-ahead log and the next value log
	valueLog  *os.File  // the newest, if it can be primed
	valueLogs int
	syncs     int
}

func (f *logFiles) grown() bool {
	for _, path := range f.next {
		if _, err := os.Stat(path); !os.IsNotExist(err) {
			return true
		}
	}
	return false
}

// scan syncs the folder, and finds the names that come next.
func (f *logFiles) scan(dir string) error {
	mems, memErr := numbered(dir, ".mem")
	vlogs, vlogErr := numbered(dir, ".vlog")
	if err := errors.Join(memErr, vlogErr); err != nil || len(mems) == 0 || len(vlogs) == 0 {
		return fmt.Errorf("the store's log files cannot be listed: %w", errors.Join(os.ErrNotExist, err))
	}
	f.next = [2]string{memPath(dir, mems[len(mems)-1]+1), valueLogPath(dir, vlogs[len(vlogs)-1]+1)}
	f.close()
	f.valueLog, f.valueLogs = openForPriming(valueLogPath(dir, vlogs[len(vlogs)-1])), len(vlogs)
	f.syncs++
	return durable.SyncDir(dir)
}

func (f *logFiles) close() {
	if f.valueLog != nil {
		_ = f.valueLog.Close() // it has only had zeros
	}
}

func memPath(dir string, n int) string      { return filepath.Join(dir, fmt.Sprintf("%05d.mem", n)) }
func valueLogPath(dir string, n int) string { return filepath.Join(dir, fmt.Sprintf("%06d.vlog", n)) }
func tablePath(dir string, n int) string    { return filepath.Join(dir, fmt.Sprintf("%06d.sst", n)) }

// numbered returns the sorted numbers of Badger's files with this suffix.
func numbered(dir, suffix string) (numbers []int, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if stem, ok := strings.CutSuffix(entry.Name(), suffix); ok {
			if n, err := strconv.Atoi(stem); err == nil {
				numbers = append(numbers, n)
			}
		}
	}
	slices.Sort(numbers)
	return numbers, err
}
