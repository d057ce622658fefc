package commitlog

import (
	"errors"
	"os"
)

// Resume lets a log that was just opened be appended to with its entries kept. It removes whatever follows the last
// entry, so that a torn write there is never taken for damage once later entries are synced.
func (l *Log) Resume() error {
	if err := l.DropSpares(); err != nil || len(l.files) == 0 {
		return err
	}
	last := l.newest()
	f, err := os.OpenFile(last.path(l.dir), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	last.size = last.end
	return errors.Join(f.Truncate(last.end), f.Sync(), f.Close())
}

// Term returns the term of an entry, without reading it.
func (l *Log) Term(index uint64) (uint64, error) {
	at, err := l.placeOf(index)
	return at.term, err
}

// Bytes returns the size of the files that hold entries.
func (l *Log) Bytes() (bytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.files {
		bytes += f.size
	}
	return bytes
}
