package commitlog

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/postroad-mq/postroad/internal/durable"
)

const (
	// fileBytes is the size at which the log goes on in another file. A file may pass it by one append.
	fileBytes = 4 << 20
	// A file grows by zeros for several appends at a time. Writing over old bytes needs no sync of the file's metadata.
	growBytes    = 64 << 10
	maxGrowBytes = 1 << 20
	growAppends  = 16

	fileNameFormat = "%012d-%016x.log" // its number and salt
)

var zeros [maxGrowBytes]byte

// paddingAfter returns how many zeros follow an append that has taken a file past its size, to end.
func paddingAfter(end, appended int64) int64 {
	ahead := min(growAppends*appended, maxGrowBytes-growBytes, max(fileBytes-end, 0))
	if appended > maxGrowBytes/8 { // writing it twice would cost more than the metadata
		ahead = 0
	}
	return ahead + growBytes - (end+ahead)%growBytes
}

// A file is one part of the log. It is written from its start, over whatever an earlier use left in it.
type file struct {
	number, salt uint64
	size         int64  // on disk
	end          int64  // of its records
	highest      uint64 // the highest index that it has held
}

func (f *file) path(dir string) string {
	return filepath.Join(dir, fmt.Sprintf(fileNameFormat, f.number, f.salt))
}

// listFiles returns the files in dir, oldest first.
func listFiles(dir string) (files []*file, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		f := &file{}
		if _, err := fmt.Sscanf(entry.Name(), fileNameFormat, &f.number, &f.salt); err == nil {
			files = append(files, f)
		}
	}
	return files, err
}

// nextFile returns the name for a file that follows all others.
func (l *Log) nextFile() *file {
	l.lastNumber++
	return &file{number: l.lastNumber, salt: rand.Uint64()}
}

// startFile goes on in a spare file, or in a new one.
func (l *Log) startFile() error {
	if err := l.closeWriter(); err != nil {
		return err
	}
	l.naming.Lock()
	defer l.naming.Unlock()
	isNew := len(l.spares) == 0
	if isNew {
		l.spares = append(l.spares, l.nextFile())
	}
	f := l.spares[0]
	writer, err := os.OpenFile(f.path(l.dir), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	l.writer, l.spares = writer, l.spares[1:]
	l.mu.Lock()
	l.files = append(l.files, f)
	l.mu.Unlock()
	if isNew {
		return durable.SyncDir(l.dir)
	}
	return nil
}

func (l *Log) closeWriter() error {
	writer := l.writer
	if writer == nil {
		return nil
	}
	l.writer = nil
	return writer.Close()
}

// Trim forgets entries up to index, a whole file at a time. Up to maxSpares of those files are kept for reuse.
func (l *Log) Trim(index uint64) error {
	l.naming.Lock()
	defer l.naming.Unlock()
	for f := l.takeOldest(index); f != nil; f = l.takeOldest(index) {
		var err error
		if len(l.spares) < maxSpares && f.size <= 2*fileBytes {
			spare := l.nextFile()
			spare.size, l.spares = f.size, append(l.spares, spare)
			err = durable.Rename(f.path(l.dir), spare.path(l.dir))
		} else {
			err = durable.Remove(f.path(l.dir))
		}
		// One at a time, so that a power loss leaves no gap between the files.
		if err := errors.Join(err, durable.SyncDir(l.dir)); err != nil {
			return err
		}
	}
	return nil
}

// takeOldest takes the oldest file out of the log, unless it is in use or has an entry after index.
func (l *Log) takeOldest(index uint64) *file {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.files) < 2 || l.files[0].highest > index || l.files[1].end == 0 {
		return nil
	}
	f := l.files[0]
	l.files = l.files[1:]
	for len(l.places) > 0 && l.places[0].file == f {
		l.first, l.places = l.first+1, l.places[1:]
	}
	return f
}

// DropSpares gives back the space of the files that were kept for reuse.
func (l *Log) DropSpares() error {
	l.naming.Lock()
	defer l.naming.Unlock()
	spares := l.spares
	l.spares = nil
	return l.remove(spares)
}

func (l *Log) remove(files []*file) error {
	for _, f := range files {
		if err := errors.Join(durable.Remove(f.path(l.dir)), durable.SyncDir(l.dir)); err != nil {
			return err
		}
	}
	return nil
}
