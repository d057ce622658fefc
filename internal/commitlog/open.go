package commitlog

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/postroad-mq/postroad/internal/durable"
)

// Open opens or creates the log in dir, and reads it as far as its records follow on. It changes nothing. The caller
// compares Bounds with Synced to learn whether entries were lost, and calls Reset or Resume before it appends.
func Open(dir string) (*Log, error) {
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	witness, err := durable.OpenWitness(dir)
	if err != nil {
		return nil, err
	}
	l := &Log{dir: dir, witness: witness, out: bufio.NewWriterSize(nil, bufferBytes)}
	err = l.scan()
	if _, last := l.Bounds(); err == nil && last < witness.Number() {
		err = l.scan() // only a second read shows that it is damage
		if _, again := l.Bounds(); err == nil && again != last {
			err = fmt.Errorf("two reads of %s differ", dir)
		}
	}
	if err != nil {
		return nil, errors.Join(err, witness.Close())
	}
	return l, nil
}

// Synced returns an index up to which the log was once whole. It is for the goroutine that writes.
func (l *Log) Synced() uint64 { return l.witness.Number() }

func (l *Log) scan() error {
	files, err := listFiles(l.dir)
	if err != nil {
		return err
	}
	l.files, l.spares, l.first, l.places = nil, nil, 1, nil
	for i, f := range files {
		l.lastNumber = f.number
		content, err := readSynced(f.path(l.dir))
		if err != nil {
			return err
		}
		f.size = int64(len(content))
		l.scanFile(f, content)
		if f.end > 0 {
			l.files, l.spares = files[:i+1:i+1], nil
		} else {
			l.spares = append(l.spares, f)
		}
	}
	return nil
}

// readSynced syncs first, because a kill may have come between a write and its sync.
func readSynced(path string) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err := errors.Join(err, f.Sync()); err != nil {
		return nil, err
	}
	durable.Uncache(f)
	content := make([]byte, info.Size())
	_, err = io.ReadFull(f, content)
	return content, err
}

// scanFile adds the records that follow on. One with bad data ends the file if a power loss may have torn it.
// If it was once synced it is kept, and Read reports it.
func (l *Log) scanFile(f *file, content []byte) {
	for {
		h, data, ok := parseRecord(content[f.end:])
		follows := len(l.places) == 0 || h.previous == l.lastSum && h.index <= l.first+uint64(len(l.places))
		if !ok || h.salt != f.salt || !follows || h.index > l.witness.Number() && !h.matches(data) {
			return
		}
		l.add(h.index, place{f, f.end, headerBytes + len(data), h.term})
		f.end, l.lastSum = f.end+int64(headerBytes+len(data)), h.sum
	}
}

// CopyTo copies the log's files into another folder, where an operator can examine them.
func (l *Log) CopyTo(dir string) error {
	files, err := listFiles(l.dir)
	if err := errors.Join(err, durable.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	for _, f := range files {
		content, err := os.ReadFile(f.path(l.dir))
		if err != nil {
			return err
		}
		if err := durable.WriteFile(filepath.Join(dir, filepath.Base(f.path(dir))), content, 0o600); err != nil {
			return err
		}
	}
	return nil
}
