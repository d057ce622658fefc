// Package commitlog is a log of numbered entries in plain files. When Append returns nil, its entries survive a power
// loss. It uses only write and sync, so that holds on every system.
//
// An entry whose index is already in the log replaces that entry and all later ones, as Raft needs.
//
// One goroutine writes: Append, Reset, Checkpoint and Close. The other methods may be called at any time.
// After an error from any of them the log must be closed, since nothing says what the disk holds.
package commitlog

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"sync"

	"github.com/postroad-mq/postroad/internal/durable"
)

var (
	// ErrDamaged reports an entry that failed its checksum in two reads.
	ErrDamaged = errors.New("an entry of the commit log fails its checksum")
	// ErrAbsent reports an index that is trimmed, or not yet written.
	ErrAbsent = errors.New("the commit log does not hold that entry")
)

const (
	maxSpares = 12
	// bufferBytes is how much an append gathers into one write. The rest of a larger entry is written from where it is.
	bufferBytes = 64 << 10
)

// An Entry is one commit. Indexes start at 1.
type Entry struct {
	Index, Term uint64
	Data        []byte
}

// Log is the log in one folder. Locks are taken in the order in which they are listed.
type Log struct {
	dir string

	// These belong to the goroutine that writes.
	witness *durable.Witness
	writer  *os.File // of the last file
	lastSum uint32   // of the last record
	out     *bufio.Writer

	naming     sync.Mutex // held to add, rename or remove a file; guards this group
	lastNumber uint64
	spares     []*file // named, and not yet written

	mu     sync.Mutex // guards this group, and the files' fields
	files  []*file
	first  uint64  // the index of places[0]
	places []place // of each entry
}

// A place is where an entry lies.
type place struct {
	file   *file
	offset int64
	size   int // with its header
	term   uint64
}

// Bounds returns the indexes of the first and last entries. If there are none, last is first-1.
func (l *Log) Bounds() (first, last uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.first, l.first + uint64(len(l.places)) - 1
}

// Append writes entries with consecutive indexes, and syncs them.
func (l *Log) Append(entries ...Entry) error {
	first, last := l.Bounds()
	if index := entries[0].Index; index < first || index > last+1 {
		return fmt.Errorf("entry %d does not continue the commit log of entries %d to %d", index, first, last)
	} else if index <= l.witness.Number() {
		// A power loss may tear the replacement, which must then not be taken for damage.
		if err := errors.Join(l.witness.Set(index-1), l.witness.Sync()); err != nil {
			return err
		}
	}
	if l.writer == nil || l.newest().end >= fileBytes {
		if err := l.startFile(); err != nil {
			return err
		}
	}
	f := l.newest()
	places, size, err := l.write(f, entries)
	if err != nil {
		return err
	}
	if err := durable.SyncData(l.writer); err != nil {
		return err
	}
	l.mu.Lock()
	f.size = size
	for i, e := range entries {
		f.end += int64(places[i].size)
		l.add(e.Index, places[i])
	}
	l.mu.Unlock()
	return l.witness.Set(entries[len(entries)-1].Index)
}

// write puts entries after the records of the last file. It returns their places, and the file's new size.
func (l *Log) write(f *file, entries []Entry) (places []place, size int64, err error) {
	l.out.Reset(io.NewOffsetWriter(l.writer, f.end))
	end := f.end
	for _, e := range entries {
		if int64(len(e.Data)) > math.MaxInt32 {
			return nil, 0, fmt.Errorf("a commit of %d bytes is too large for the commit log", len(e.Data))
		}
		places = append(places, place{f, end, headerBytes + len(e.Data), e.Term})
		end += int64(headerBytes + len(e.Data))
		var head []byte
		head, l.lastSum = appendHeader(l.out.AvailableBuffer(), f.salt, l.lastSum, e)
		if _, err := l.out.Write(head); err != nil {
			return nil, 0, err
		}
		if _, err := l.out.Write(e.Data); err != nil {
			return nil, 0, err
		}
	}
	if end <= f.size {
		return places, f.size, l.out.Flush()
	}
	padding := paddingAfter(end, end-f.end)
	if _, err := l.out.Write(zeros[:padding]); err != nil {
		return nil, 0, err
	}
	return places, end + padding, l.out.Flush()
}

func (l *Log) newest() *file {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.files[len(l.files)-1]
}

// add makes an entry the last one.
func (l *Log) add(index uint64, at place) {
	if len(l.places) == 0 || index < l.first {
		l.first = index
	}
	l.places = append(l.places[:index-l.first], at)
	at.file.highest = max(at.file.highest, index)
}

// Read returns an entry. With ErrDamaged it still returns the data as it was found.
func (l *Log) Read(index uint64) (Entry, error) {
	l.naming.Lock() // so that the file keeps its name
	defer l.naming.Unlock()
	at, err := l.placeOf(index)
	if err != nil {
		return Entry{}, err
	}
	f, err := os.Open(at.file.path(l.dir))
	if err != nil {
		return Entry{}, err
	}
	defer f.Close()
	record := make([]byte, at.size)
	e := Entry{index, at.term, record[headerBytes:]}
	for range 2 {
		if _, err := f.ReadAt(record, at.offset); err != nil {
			return Entry{}, fmt.Errorf("read %s: %w", f.Name(), err)
		}
		if h, data, ok := parseRecord(record); ok && h.salt == at.file.salt && h.index == index && h.matches(data) {
			return e, nil
		}
		durable.Uncache(f)
	}
	return e, fmt.Errorf("commit %d in %s: %w", index, f.Name(), ErrDamaged)
}

func (l *Log) placeOf(index uint64) (place, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if index < l.first || index-l.first >= uint64(len(l.places)) {
		return place{}, ErrAbsent
	}
	return l.places[index-l.first], nil
}

// Reset removes every entry. The next one has the index after last.
func (l *Log) Reset(last uint64) error {
	l.naming.Lock()
	defer l.naming.Unlock()
	l.mu.Lock()
	files := slices.Concat(l.files, l.spares)
	l.files, l.spares, l.first, l.places = nil, nil, last+1, nil
	l.mu.Unlock()
	if err := errors.Join(l.closeWriter(), l.remove(files)); err != nil {
		return err
	}
	return errors.Join(l.witness.Set(last), l.witness.Sync())
}

// Checkpoint syncs the note of how far the log is synced. Until then, damage to newer entries could pass for a torn
// write after a power loss. Call it about once a second.
func (l *Log) Checkpoint() error { return l.witness.Sync() }

// Close closes the log's files.
func (l *Log) Close() error { return errors.Join(l.closeWriter(), l.witness.Close()) }
