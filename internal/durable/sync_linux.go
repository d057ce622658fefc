package durable

import (
	"os"

	"golang.org/x/sys/unix"
)

// SyncData syncs the content of f, and only the metadata that is needed to read it back.
func SyncData(f *os.File) error { return unix.Fdatasync(int(f.Fd())) }

// Uncache asks the system to forget its cached copy of f, so that the next read comes from the disk.
func Uncache(f *os.File) { _ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED) } // it is only advice

// UncacheStart is Uncache for the first bytes of f.
func UncacheStart(f *os.File, bytes int64) {
	if bytes > 0 { // 0 would mean all
		_ = unix.Fadvise(int(f.Fd()), 0, bytes, unix.FADV_DONTNEED) // it is only advice
	}
}
