package durable

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func pace(f *os.File) error {
	err := unix.SyncFileRange(int(f.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE|unix.SYNC_FILE_RANGE_WRITE)
	if err == nil || errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EPERM) {
		return nil // some sandboxes lack the call
	}
	return &os.PathError{Op: "write", Path: f.Name(), Err: err}
}
