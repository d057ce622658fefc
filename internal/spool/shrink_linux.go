package spool

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const shrinkBytes = 2 << 20

// shrink frees a large file that is about to be removed a little at a time, until stop is closed. All at once, a disk
// that trims freed blocks would hold up commits for as long as that takes. A file that has another name, or that
// someone has open, is left whole.
func shrink(path string, stop <-chan struct{}) {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || info.Size() <= shrinkBytes || info.Sys().(*syscall.Stat_t).Nlink != 1 {
		return
	}
	// The kernel grants this lease only to a file's sole user.
	if _, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		return
	}
	_, err = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
	for size := info.Size() - shrinkBytes; size > 0 && err == nil; size -= shrinkBytes {
		select {
		case <-stop:
			return
		default:
			err = f.Truncate(size)
		}
	}
}
