package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/kv"
)

// Format 1 had no commit log. It kept the small commits that Badger did not have yet in one file, which the first
// start of a later release takes up and removes.
const (
	journalName = "JOURNAL"
	// A record's header is a salt, the commit's number, the size and the CRC32C of its changes, and its own CRC32C.
	recordHeaderBytes = 8 + 8 + 4 + 4 + 4
)

// A record is one commit in the journal.
type record struct {
	number  uint64
	changes []kv.Change
	sound   bool
}

// replayJournal applies the journal's records if they continue from what Badger has, or if Badger has them only in
// part. Otherwise they are old, or follow commits that were lost to damage. It returns the last commit that is known
// to have been synced.
func (l *ownLog) replayJournal(dir string, damaged func(string)) (synced uint64, err error) {
	f, err := os.OpenFile(filepath.Join(dir, journalName), os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer f.Close()
	// A kill may have come between a write and its sync, and Badger is about to depend on what is read here.
	if err := f.Sync(); err != nil {
		return 0, err
	}
	content, err := io.ReadAll(f)
	if err != nil {
		return 0, err
	}
	at := l.engine.Position()
	synced = at.Partial + l.engine.LostWrites() // each commit was a version of Badger's, even one in the journal
	records := readRecords(content, synced)
	if at.Whole == 0 && at.Partial > 0 && len(records) > 0 {
		l.last = records[0].number - 1
	}
	for _, r := range records {
		if r.number != l.last+1 {
			break
		}
		if !r.sound {
			damaged(fmt.Sprintf("commit %d in %s is damaged", r.number, f.Name()))
		}
		l.last++
		l.engine.Apply(l.last, kv.Batch{Changes: r.changes})
	}
	return synced, nil
}

// readRecords stops at the first record that does not follow on. A bad one that was torn by a power loss ends the
// journal too. One up to synced is damaged, and is kept if it can be parsed: its values have their own checksums.
func readRecords(b []byte, synced uint64) (records []record) {
	order, castagnoli := binary.LittleEndian, crc32.MakeTable(crc32.Castagnoli)
	for first := b; len(b) >= recordHeaderBytes; {
		if order.Uint32(b[24:]) != crc32.Checksum(b[:24], castagnoli) || order.Uint64(b) != order.Uint64(first) ||
			order.Uint64(b[8:]) != order.Uint64(first[8:])+uint64(len(records)) ||
			int64(order.Uint32(b[16:])) > int64(len(b)-recordHeaderBytes) {
			break
		}
		body := b[recordHeaderBytes:][:order.Uint32(b[16:])]
		changes, err := kv.ParseChanges(body)
		r := record{order.Uint64(b[8:]), changes, crc32.Checksum(body, castagnoli) == order.Uint32(b[20:])}
		if err != nil || !r.sound && r.number > synced {
			break
		}
		records, b = append(records, r), b[recordHeaderBytes+len(body):]
	}
	return records
}

func removeJournal(dir string) error {
	if err := durable.Remove(filepath.Join(dir, journalName)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return durable.SyncDir(dir)
}
