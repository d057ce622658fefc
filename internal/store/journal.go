package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/postroad-mq/postroad/internal/binenc"
)

const (
	journalName = "JOURNAL"
	// A commit goes to the journal if it is small and fits what is left of journalBytes. A larger one would lose more
	// by being written twice than it saves on its sync.
	smallCommitBytes = 128 << 10
	smallCommitCost  = 128 * KeyCost
	journalBytes     = 2 << 20
	// maxJournalCost leaves room for a full batch in the transaction that takes the journal's commits to Badger.
	maxJournalCost = MaxCost * 4 / 10
	// journalStep is how far the file grows at a time. Writing over old bytes needs no sync of the file's own metadata.
	journalStep = 64 << 10

	// A record's header is the salt, the version, the size and the CRC32C of its changes, and the header's own CRC32C.
	recordHeaderBytes = 8 + 8 + 4 + 4 + 4
)

// A journal is a file of the commits that Badger does not have yet. It starts again from the top once Badger has them.
//
// It serves small commits, for which Badger's two syncs and mapped files cost far more than one plain write, and those
// that are too large for one of Badger's transactions.
type journal struct {
	file *os.File
	salt uint64 // random, so that what is left of an old message can never pass for a record
	last uint64 // the version of the last record
	cost int    // of the records, as a batch counts it
	end  int64  // of the records
	size int64  // of the file
	buf  []byte
}

// A record is one commit in the journal.
type record struct {
	version uint64
	changes []change
	sound   bool
}

// open returns the records of the journal in dir. Every commit up to witnessed is known to have been synced.
func (j *journal) open(dir string, witnessed uint64) (records []record, err error) {
	j.file, err = os.OpenFile(filepath.Join(dir, journalName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	// A kill may have come between a write and its sync, and Badger is about to depend on what is read here.
	if err := j.file.Sync(); err != nil {
		return nil, err
	}
	j.salt = rand.Uint64()
	content, err := io.ReadAll(j.file)
	j.size = int64(len(content))
	return readRecords(content, witnessed), err
}

// readRecords stops at the first record that does not follow on. A bad one that was torn by a power loss ends the
// journal too. One that was synced is damaged, and is kept if it can be parsed: its values have their own checksums.
func readRecords(b []byte, witnessed uint64) (records []record) {
	order := binary.LittleEndian
	for first := b; len(b) >= recordHeaderBytes; {
		header := verified(nil, b[:recordHeaderBytes])
		if header == nil || order.Uint64(header) != order.Uint64(first) ||
			order.Uint64(header[8:]) != order.Uint64(first[8:])+uint64(len(records)) ||
			int64(order.Uint32(header[16:])) > int64(len(b)-recordHeaderBytes) {
			break
		}
		body := b[recordHeaderBytes:][:order.Uint32(header[16:])]
		r := record{version: order.Uint64(header[8:]), sound: crc32.Checksum(body, castagnoli) == order.Uint32(header[20:])}
		var err error
		r.changes, err = readChanges(body)
		if err != nil || !r.sound && r.version > witnessed {
			break
		}
		records, b = append(records, r), b[recordHeaderBytes+len(body):]
	}
	return records
}

// suits reports whether a commit of this size and cost should go to the journal.
func (j *journal) suits(bytes, cost int) bool {
	return bytes <= smallCommitBytes && cost <= smallCommitCost &&
		j.end+int64(bytes) <= journalBytes && j.cost+cost <= maxJournalCost
}

// append writes a commit and syncs it.
func (j *journal) append(version uint64, changes []change) error {
	b := append(j.buf[:0], make([]byte, recordHeaderBytes)...)
	for _, c := range changes {
		b = appendChange(b, c)
	}
	order, body := binary.LittleEndian, b[recordHeaderBytes:]
	order.PutUint64(b, j.salt)
	order.PutUint64(b[8:], version)
	order.PutUint32(b[16:], uint32(len(body)))
	order.PutUint32(b[20:], crc32.Checksum(body, castagnoli))
	order.PutUint32(b[24:], checksum(nil, b[:24]))
	end := j.end + int64(len(b))
	if end > j.size {
		b = append(b, zeros[:journalStep-end%journalStep]...)
	}
	if _, err := j.file.WriteAt(b, j.end); err != nil {
		return err
	}
	j.buf, j.last, j.end, j.size = b, version, end, max(j.size, j.end+int64(len(b)))
	return syncData(j.file)
}

// rewind is for when Badger has every record. They stay in the file, where their versions show them to be old.
func (j *journal) rewind() error {
	j.end, j.cost = 0, 0
	if cap(j.buf) > 2*journalStep {
		j.buf = nil
	}
	if j.size <= journalBytes+journalStep {
		return nil
	}
	j.size = 0
	return j.file.Truncate(0)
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

// replay takes up the journal's records if they continue from what Badger has, or if Badger has them only in part.
// Otherwise they are old, or follow commits that were lost to damage.
func (s *Store) replay(records []record, damaged func(string)) error {
	var last uint64
	if len(records) > 0 {
		last = records[len(records)-1].version
	}
	// A damaged mark is most likely an empty one, and the witness reports commits that are passed over.
	if mark, _ := s.Get(highestKey); len(mark) > 0 {
		if string(mark) != string(unfinished(last)) {
			return fmt.Errorf("the journal of an unfinished commit: %w", ErrDamaged)
		}
	} else if len(records) == 0 || records[0].version != s.version+1 {
		return nil
	}
	for _, r := range records {
		if !r.sound {
			damaged(fmt.Sprintf("commit %d in %s is damaged", r.version, s.journal.file.Name()))
		}
		s.remember(r.changes)
	}
	s.version, s.journal.last = max(s.version, last), last
	return nil
}

// unfinished is the value of highestKey while Badger has only a part of the journal that ends with this version.
func unfinished(last uint64) []byte { return binary.LittleEndian.AppendUint64(nil, last) }

// emptyJournal leaves no record that a later start could take for a new one, as it might after commits were lost.
func (s *Store) emptyJournal() error {
	if s.recent.tree.Len() > 0 {
		if err := s.writeToBadger(nil, 0); err != nil {
			return err
		}
	}
	if s.journal.size == 0 {
		return nil
	}
	s.journal.size = 0
	return errors.Join(s.journal.file.Truncate(0), s.journal.file.Sync())
}
