package store

import (
	"bufio"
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

// This file and inspect_table.go read Badger's own formats. Badger takes a bad entry for the end of its file and drops
// everything behind it. So where an entry's length is intact, it is given a matching checksum. Badger then passes
// over it, and the checksum in its value reports that one key.

const (
	logHeaderBytes = 20
	metaDelete     = 1 << 0
	metaPointer    = 1 << 1
	metaInCommit   = 1<<6 | 1<<7
)

// inspect makes the files in dir safe for Badger to open. Every commit up to witnessed is known to have been synced.
func inspect(dir string, witnessed uint64, damaged func(string)) error {
	mems, err := withoutEmpty(dir, ".mem", memPath)
	if err != nil {
		return err
	}
	for i, n := range mems {
		// An entry that was torn by a power loss must stay bad, so that its commit is dropped.
		mended, whole, err := mendLog(memPath(dir, n), func(next logEntry) bool {
			return next.meta&metaInCommit != 0 && y.ParseTs(next.key) <= witnessed
		})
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
	return inspectTables(dir, damaged)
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
	meta  byte
	key   []byte
	size  int // 0 if it cannot be parsed
	sum   uint32
	sound bool
}

func parseLogEntry(b []byte) (e logEntry) {
	in := binenc.NewReader(b)
	e.meta, _ = in.Byte(), in.Byte()
	keyBytes, valueBytes, _ := in.Count(), in.Count(), in.Uint()
	e.key, _ = in.Take(keyBytes), in.Take(valueBytes)
	end := len(b) - in.Len()
	if stored := in.Take(crc32.Size); in.Err() == nil && keyBytes > 8 {
		e.size, e.sum = end+crc32.Size, crc32.Checksum(b[:end], castagnoli)
		e.sound = e.sum == binary.BigEndian.Uint32(stored)
	}
	return e
}

// mendLog mends each bad entry that is followed by a sound one which vouches for it. It reports whether the log can
// then be read to its end.
func mendLog(path string, vouches func(next logEntry) bool) (mended int, whole bool, err error) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return 0, false, err
	}
	defer f.Close()
	size, end, err := writtenBytes(f)
	if err != nil {
		return 0, false, err
	}
	log := make([]byte, min(end+16, size))
	if _, err := f.ReadAt(log, 0); err != nil {
		return 0, false, err
	}
	at := logHeaderBytes
	for int64(at) < end {
		e := parseLogEntry(log[at:])
		if !e.sound {
			if next := parseLogEntry(log[at+e.size:]); !next.sound || !vouches(next) {
				break
			}
			if _, err := f.WriteAt(binary.BigEndian.AppendUint32(nil, e.sum), int64(at+e.size-crc32.Size)); err != nil {
				return mended, false, err
			}
			mended++
		}
		at += e.size
	}
	if mended > 0 {
		err = f.Sync()
	}
	return mended, int64(at) >= end, err
}

// mendNextToCollect mends the value log with the most dead bytes, if some of it is still alive. Collecting would
// otherwise save only the values before a bad entry.
func mendNextToCollect(dir string) error {
	f, err := os.Open(filepath.Join(dir, "DISCARD"))
	if err != nil {
		return err
	}
	defer f.Close()
	var file, most uint64
	in := bufio.NewReader(f)
	for pair := make([]byte, 16); ; {
		if _, err := io.ReadFull(in, pair); err != nil || binary.BigEndian.Uint64(pair) == 0 {
			break
		}
		if dead := binary.BigEndian.Uint64(pair[8:]); dead > most {
			file, most = binary.BigEndian.Uint64(pair), dead
		}
	}
	path := valueLogPath(dir, int(file))
	if info, err := os.Stat(path); err == nil && int64(most) >= info.Size()/2 && int64(most) < info.Size()-valueThreshold {
		_, _, err = mendLog(path, func(logEntry) bool { return true })
		return err
	}
	return nil
}
