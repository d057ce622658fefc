package kv

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/names"
)

const (
	// MinFree is the room that Badger's background work may need. New messages must leave at least this much.
	MinFree = 16 << 20

	ballastName  = "BALLAST"
	ballastBytes = 32 << 20
	lastBytes    = 2 << 20 // nothing is written to a disk with less
)

// room watches an engine's disk. Badger writes through mapped, sparse files, so a full disk is not an error to it but
// a signal that ends the process. The engine therefore looks before every write, and keeps a ballast file to give up
// when something else fills the disk.
type room struct {
	dir     string
	log     *slog.Logger
	mu      sync.Mutex  // held to make or remove the ballast
	ballast atomic.Bool // it exists
}

func newRoom(dir string, log *slog.Logger) *room {
	r := &room{dir: dir, log: log}
	info, err := os.Stat(filepath.Join(dir, ballastName))
	r.ballast.Store(err == nil && info.Size() == ballastBytes)
	return r
}

// free leaves out the room that the ballast has given up, since that is meant for acknowledgements.
func (r *room) free() (int64, error) {
	free, err := durable.FreeDisk(r.dir)
	if !r.ballast.Load() {
		free = max(free-ballastBytes, 0)
	}
	return free, err
}

// check fails unless the disk can take bytes more, if need be at the cost of the ballast.
func (r *room) check(bytes int64) (free int64, err error) {
	free, err = durable.FreeDisk(r.dir)
	if err == nil && free < bytes+MinFree*3/4+newLogBytes {
		err = r.giveUpBallast()
		if err == nil {
			free, err = durable.FreeDisk(r.dir)
		}
	}
	if err == nil && free < bytes+lastBytes {
		err = fmt.Errorf("%w, with %s left; free some space", ErrDiskFull, names.FormatSize(free))
	}
	return free, err
}

func (r *room) has(bytes int64) bool {
	_, err := r.check(bytes)
	return err == nil
}

// checkToOpen finds room for the tables that Badger writes from its logs at the start.
func (r *room) checkToOpen() error {
	logs, err := numbered(r.dir, ".mem")
	if err == nil {
		_, err = r.check(int64(len(logs)) * memTableBytes)
	}
	return err
}

func (r *room) giveUpBallast() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.ballast.Swap(false) {
		return nil
	}
	r.log.Warn("the disk is nearly full, so the store gives up its ballast", "dir", r.dir)
	// The sync of the folder lets a journalling file system use the blocks again.
	return errors.Join(durable.Remove(filepath.Join(r.dir, ballastName)), durable.SyncDir(r.dir))
}

// adjustBallast gives the ballast up on a disk that is nearly full, and makes it again once there is room.
func (r *room) adjustBallast() {
	if r.has(0) {
		r.restoreBallast()
	}
}

// restoreBallast leaves a failure for the next time.
func (r *room) restoreBallast() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ballast.Load() {
		return
	}
	if free, err := durable.FreeDisk(r.dir); err != nil || free < ballastBytes+MinFree+newLogBytes {
		return
	}
	path := filepath.Join(r.dir, ballastName)
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return
	}
	if err := errors.Join(allocate(f, ballastBytes), f.Close()); err != nil {
		r.log.Warn("the store's ballast was not made", "error", errors.Join(err, os.Remove(path)))
		return
	}
	r.ballast.Store(true)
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
