package kv

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"

	"github.com/dgraph-io/badger/v4/y"

	"github.com/postroad-mq/postroad/internal/binenc"
)

// Badger takes a bad entry of a log for the end of that log, and drops everything behind it. This file keeps one
// flipped bit from costing more than one value.

const (
	discardName = "DISCARD"

	logHeaderBytes = 20
	versionBytes   = 8 // at the end of each key
	metaDelete     = 1 << 0
	metaPointer    = 1 << 1
	metaInCommit   = 1<<6 | 1<<7
)

// inspect makes the files in dir safe for Badger to open. Every version up to witnessed is known to have been synced.
func inspect(dir string, witnessed uint64, damaged func(string)) error {
	mems, err := withoutEmpty(dir, ".mem", memPath)
	if err != nil {
		return err
	}
	for i, n := range mems {
		mended, whole, err := mendWriteAheadLog(memPath(dir, n), witnessed)
		if err != nil {
			return err
		}
		if mended > 0 {
			damaged(fmt.Sprintf("%d entries of %s are damaged", mended, memPath(dir, n)))
		}
		if !whole && i < len(mems)-1 { // the witness tells of a cut in the last
			return fmt.Errorf("%s is damaged, and the commits after it depend on what it held", memPath(dir, n))
		}
	}
	vlogs, err := withoutEmpty(dir, ".vlog", valueLogPath)
	if err == nil && len(vlogs) > 0 {
		err = closeValueLog(dir, vlogs[len(vlogs)-1])
	}
	if err != nil {
		return err
	}
	if err := restoreDiscardSize(dir); err != nil {
		return err
	}
	return inspectTables(dir, damaged)
}

// restoreDiscardSize pads Badger's list of dead bytes if that was cut short. Badger would panic in its next compaction.
func restoreDiscardSize(dir string) error {
	const leastBytes = 1 << 20
	path := filepath.Join(dir, discardName)
	if info, err := os.Stat(path); err != nil || info.Size() >= leastBytes {
		return nil // Badger makes it, or says why it cannot
	}
	return os.Truncate(path, leastBytes)
}

// checkDescriptors fails unless Badger can open all its files. Running out midway, it would leak those that it has, or
// end the process.
func checkDescriptors(dir string) error {
	const spare = 8
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for range len(files) + spare {
		f, err := os.Open(dir)
		if err != nil {
			return err
		}
		defer f.Close()
	}
	return nil
}

// withoutEmpty removes the files that a kill left empty, which Badger fails to open, and returns the others.
func withoutEmpty(dir, suffix string, path func(string, int) string) (kept []int, err error) {
	numbers, err := numbered(dir, suffix)
	for _, n := range numbers {
		if info, statErr := os.Stat(path(dir, n)); statErr != nil || info.Size() >= logHeaderBytes {
			kept = append(kept, n)
		} else {
			err = errors.Join(err, os.Remove(path(dir, n)))
		}
	}
	return kept, err
}

// closeValueLog ends the last value log and starts an empty one, because Badger truncates the last at its first bad entry.
func closeValueLog(dir string, last int) error {
	f, err := os.OpenFile(valueLogPath(dir, last), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	size, end, err := writtenBytes(f)
	if err != nil || end <= logHeaderBytes {
		return err
	}
	// The last value ends in two checksums, which may themselves end in zeros.
	if err := f.Truncate(min(end+16, size)); err != nil {
		return err
	}
	return os.WriteFile(valueLogPath(dir, last+1), make([]byte, logHeaderBytes), 0o600)
}

// writtenBytes returns the size of f, and where the zeros at its end begin.
func writtenBytes(f *os.File) (size, end int64, err error) {
	size, err = f.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, 0, err
	}
	buf := make([]byte, 64<<10)
	for end = min(size, dataEnd(f)); end > 0; end -= int64(len(buf)) {
		buf = buf[:min(end, int64(len(buf)))]
		if _, err := f.ReadAt(buf, end-int64(len(buf))); err != nil {
			return 0, 0, err
		}
		if !bytes.Equal(buf, zeros[:len(buf)]) {
			return size, end - int64(len(buf)-len(bytes.TrimRight(buf, "\x00"))), nil
		}
	}
	return size, 0, nil
}

// A logEntry is an entry of a write-ahead log or a value log.
type logEntry struct {
	meta       byte
	key, value []byte
	size       int // with the checksum at its end; 0 if it cannot be parsed
}

func parseLogEntry(b []byte) (e logEntry) {
	in := binenc.NewReader(b)
	e.meta, _ = in.Byte(), in.Byte()
	keyBytes, valueBytes, _ := in.Count(), in.Count(), in.Uint()
	e.key, e.value, _ = in.Take(keyBytes), in.Take(valueBytes), in.Take(crc32.Size)
	if in.Err() == nil && keyBytes > versionBytes {
		e.size = len(b) - in.Len()
	}
	return e
}

// sum returns the checksum that the entry at the start of b should have, and whether it has it.
func (e logEntry) sum(b []byte) (sum uint32, sound bool) {
	if e.size == 0 {
		return 0, false
	}
	sum = crc32.Checksum(b[:e.size-crc32.Size], castagnoli)
	return sum, sum == binary.BigEndian.Uint32(b[e.size-crc32.Size:])
}

// readLog returns the content of a log, and where the zeros at its end begin.
func readLog(path string) (log []byte, end int, err error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	defer f.Close()
	size, written, err := writtenBytes(f)
	if err != nil {
		return nil, 0, err
	}
	log = make([]byte, min(written+16, size))
	_, err = f.ReadAt(log, 0)
	return log, int(written), err
}

// skipSound returns the offset of the first entry from at on that is not sound.
func skipSound(log []byte, at int) int {
	for at < len(log) {
		e := parseLogEntry(log[at:])
		if _, sound := e.sum(log[at:]); !sound {
			break
		}
		at += e.size
	}
	return at
}

// mendWriteAheadLog gives a matching checksum to each bad entry whose length is intact. Badger then passes over it,
// and the checksum in its value reports that one key. An entry after witnessed may have been torn by a power loss,
// and must stay bad. whole says whether the log can then be read to its end.
func mendWriteAheadLog(path string, witnessed uint64) (mended int, whole bool, err error) {
	log, end, err := readLog(path)
	if err != nil {
		return 0, false, err
	}
	at := skipSound(log, logHeaderBytes)
	for ; at < end; at = skipSound(log, at) {
		bad := parseLogEntry(log[at:])
		next := parseLogEntry(log[at+bad.size:])
		if _, sound := next.sum(log[at+bad.size:]); !sound || next.meta&metaInCommit == 0 || y.ParseTs(next.key) > witnessed {
			break
		}
		sum, _ := bad.sum(log[at:])
		at += bad.size
		if err := overwrite(path, at-crc32.Size, binary.BigEndian.AppendUint32(nil, sum)); err != nil {
			return mended, false, err
		}
		mended++
	}
	return mended, at >= end, nil
}

func overwrite(path string, at int, b []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(b, int64(at))
	return errors.Join(err, f.Sync(), f.Close())
}
