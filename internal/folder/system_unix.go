//go:build unix

package folder

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	canSyncFolders = true
	openToSync     = os.O_RDONLY // so that a file mode need not let the owner write
	errOtherDisk   = syscall.EXDEV
)

func refusesName(errno syscall.Errno) bool {
	return errno == syscall.ENAMETOOLONG || errno == syscall.EILSEQ || errno == syscall.EINVAL
}

// seemsWritable asks whether dir takes new entries, without making one.
func seemsWritable(dir string) bool { return unix.Access(dir, unix.W_OK|unix.X_OK) == nil }
