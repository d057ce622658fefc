package durable

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Pace waits until the disk has taken what the last call gave it of f, and gives it what has been written since. The
// disk so works beside the writer, and its queue stays too short to hold up a commit. Pace makes nothing durable, but
// a later sync will not repeat its error.
func Pace(f *os.File) error {
	err := unix.SyncFileRange(int(f.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE|unix.SYNC_FILE_RANGE_WRITE)
	if err == nil || errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EPERM) {
		return nil // some sandboxes lack the call
	}
	return &os.PathError{Op: "write", Path: f.Name(), Err: err}
}
