package store

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/names"
)

// Badger writes through mapped, sparse files, so a full disk is not an error to it but a signal that ends the process.
// The store therefore looks before every write, and keeps a ballast file to give up when something else fills the disk.
const (
	// MinFree is the room that Badger's background work may need. New messages must leave at least this much.
	MinFree = 16 << 20

	ballastName  = "BALLAST"
	ballastBytes = 32 << 20
	lastBytes    = 2 << 20 // nothing is written to a disk with less
)

// Free returns the bytes that the store's disk can still take. Room that the ballast has given up does not count, since
// it is meant for acknowledgements. Free may be called at any time.
func (s *Store) Free() (int64, error) {
	free, err := FreeDisk(s.dir)
	if !s.ballast.Load() {
		free = max(free-ballastBytes, 0)
	}
	return free, err
}

// checkRoom fails unless the disk can take bytes more, if need be at the cost of the ballast.
func (s *Store) checkRoom(bytes int64) error {
	free, err := FreeDisk(s.dir)
	if err == nil && free < bytes+MinFree*3/4 && s.ballast.Swap(false) {
		s.log.Warn("the disk is nearly full, so the store gives up its ballast", "dir", s.dir)
		// The sync of the folder lets a journalling file system use the blocks again.
		err = os.Remove(filepath.Join(s.dir, ballastName))
		if err == nil {
			err = durable.SyncDir(s.dir)
		}
		if err == nil {
			free, err = FreeDisk(s.dir)
		}
	}
	if err == nil && free < bytes+lastBytes {
		err = fmt.Errorf("the disk is full, with %s left; free some space", names.FormatSize(free))
	}
	return err
}

// makeRoomToOpen finds room for the tables that Badger writes from its logs at the start.
func (s *Store) makeRoomToOpen() error {
	info, err := os.Stat(filepath.Join(s.dir, ballastName))
	s.ballast.Store(err == nil && info.Size() == ballastBytes)
	logs, err := numbered(s.dir, ".mem")
	if err != nil {
		return err
	}
	return s.checkRoom(int64(len(logs)) * memTableBytes)
}

// restoreBallast makes the ballast if it is missing and there is room. A failure is left for the next time.
func (s *Store) restoreBallast() {
	if s.ballast.Load() {
		return
	}
	if free, err := FreeDisk(s.dir); err != nil || free < ballastBytes+MinFree {
		return
	}
	path := filepath.Join(s.dir, ballastName)
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return
	}
	defer f.Close()
	if allocate(f, ballastBytes) != nil {
		_ = os.Remove(path)
		return
	}
	s.ballast.Store(true)
}

var zeros [512 << 10]byte

func writeZeros(f *os.File, at, bytes int64) error {
	for bytes > 0 {
		n, err := f.WriteAt(zeros[:min(bytes, int64(len(zeros)))], at)
		if err != nil {
			return err
		}
		at, bytes = at+int64(n), bytes-int64(n)
	}
	return nil
}
