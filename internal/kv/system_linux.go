package kv

import (
	"bytes"
	"errors"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/dgraph-io/badger/v4"
	"golang.org/x/sys/unix"
)

func allocate(f *os.File, bytes int64) error {
	if err := unix.Fallocate(int(f.Fd()), 0, 0, bytes); !errors.Is(err, unix.EOPNOTSUPP) {
		return err
	}
	return writeZeros(f, 0, bytes)
}

// prefetch has the kernel read a part of a file into its cache. It leaves any error to the read that follows.
func prefetch(path string, offset, bytes int64) {
	if f, err := os.Open(path); err == nil {
		defer f.Close()
		_ = unix.Fadvise(int(f.Fd()), offset, bytes, unix.FADV_WILLNEED) // it is only advice
	}
}

// A mapping is one of Badger's files in this process's memory.
type mapping struct {
	start, end uint64
	number     uint64
	suffix     string
}

func mappingsIn(dir string) (found []mapping) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil
	}
	maps, _ := os.ReadFile("/proc/self/maps") // without it, pages stay until the kernel needs them
	marker := []byte(" " + dir + "/")
	for line := range bytes.Lines(maps) {
		before, name, ok := bytes.Cut(line, marker)
		if !ok {
			continue
		}
		span, _, _ := strings.Cut(string(before), " ")
		start, end, _ := strings.Cut(span, "-")
		number, suffix, _ := strings.Cut(strings.TrimSpace(string(name)), ".")
		m := mapping{suffix: suffix}
		m.start, _ = strconv.ParseUint(start, 16, 64)
		m.end, _ = strconv.ParseUint(end, 16, 64)
		m.number, err = strconv.ParseUint(number, 10, 64)
		if err == nil {
			found = append(found, m)
		}
	}
	return found
}

func (m mapping) advise(advice uintptr) {
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, uintptr(m.start), uintptr(m.end-m.start), advice) // it is only advice
}

func (d *database) advise() (err error) {
	defer catch(&err, debug.SetPanicOnFault(true))
	// An iterator pins the tables of its moment, which include those that are there both before and after it.
	listed := map[uint64]int{}
	for _, table := range d.badger.Tables() {
		listed[table.ID]++
	}
	txn := d.badger.NewTransactionAt(newest, false)
	defer txn.Discard()
	defer txn.NewIterator(badger.IteratorOptions{}).Close()
	for _, table := range d.badger.Tables() {
		listed[table.ID]++
	}
	mappings := mappingsIn(d.dir)
	last := map[string]uint64{}
	for _, m := range mappings {
		last[m.suffix] = max(last[m.suffix], m.number)
	}
	for _, m := range mappings {
		switch {
		case m.suffix != "sst" && m.number == last[m.suffix]:
			m.advise(unix.MADV_RANDOM) // read-ahead would multiply what a small commit writes
		case m.suffix == "vlog":
			m.advise(unix.MADV_NORMAL)
		case m.suffix != "sst" || listed[m.number] != 2:
			continue
		}
		m.advise(unix.MADV_DONTNEED)
	}
	return nil
}

// openForPriming opens the newest value log, unless its file system is not known to report holes exactly.
func openForPriming(path string) *os.File {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil || stat.Type != unix.EXT4_SUPER_MAGIC && stat.Type != unix.XFS_SUPER_MAGIC {
		return nil
	}
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return nil
	}
	_ = unix.Fadvise(int(f.Fd()), dataEnd(f), 0, unix.FADV_DONTNEED) // the small pages of zeros that read-ahead has made
	return f
}

// dataEnd returns an offset after which f has only holes. Reading those would fill the cache with large pages of zeros.
func dataEnd(f *os.File) (end int64) {
	for {
		data, err := unix.Seek(int(f.Fd()), end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return end
		}
		if err == nil {
			end, err = unix.Seek(int(f.Fd()), data, unix.SEEK_HOLE)
		}
		if err != nil {
			return math.MaxInt64
		}
	}
}
