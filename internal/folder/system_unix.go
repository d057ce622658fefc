//go:build unix

package folder

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	openToSync   = os.O_RDONLY // so that a file mode need not let the owner write
	errOtherDisk = syscall.EXDEV
)

func syncFolder(root *os.Root, name string) error {
	err := syncIn(root, name, os.O_RDONLY)
	// An application may take a folder away as soon as it appears, and some network file systems cannot sync one.
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

// isLocked reports whether a file did not open because a program keeps it to itself, which none can here.
func isLocked(error) bool { return false }

func refusesName(errno syscall.Errno) bool {
	return errno == syscall.ENAMETOOLONG || errno == syscall.EILSEQ || errno == syscall.EINVAL
}

// seemsWritable asks whether dir takes new entries, without making one.
func seemsWritable(dir string) bool { return unix.Access(dir, unix.W_OK|unix.X_OK) == nil }
