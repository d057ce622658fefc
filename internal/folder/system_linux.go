package folder

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"syscall"

	"golang.org/x/sys/unix"
)

// renameNew renames from, and fails with fs.ErrExist if to exists.
func renameNew(fromRoot *os.Root, from string, toRoot *os.Root, to string) error {
	fromDir, err := fromRoot.OpenFile(path.Dir(from), unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer fromDir.Close()
	toDir := fromDir
	if toRoot != fromRoot || path.Dir(to) != path.Dir(from) {
		toDir, err = toRoot.OpenFile(path.Dir(to), unix.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		defer toDir.Close()
	}
	err = unix.Renameat2(int(fromDir.Fd()), path.Base(from), int(toDir.Fd()), path.Base(to), unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) {
		return renameIfFree(fromRoot, from, toRoot, to) // NFS, for one, lacks the flag.
	}
	return err
}

func statOf(info fs.FileInfo) stat {
	s := info.Sys().(*syscall.Stat_t)
	return stat{device: uint64(s.Dev), inode: s.Ino, links: uint64(s.Nlink), changeNanos: s.Ctim.Nano()} //nolint:unconvert // their sizes differ by processor
}

func birthOf(file *os.File) int64 {
	var s unix.Statx_t
	if unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &s) != nil || s.Mask&unix.STATX_BTIME == 0 {
		return 0
	}
	return s.Btime.Sec*1e9 + int64(s.Btime.Nsec)
}

// writersOf asks for a read lease, which the kernel refuses while the file is open or mapped for writing. Only the
// file's owner, or a process with CAP_LEASE, may ask.
func writersOf(file *os.File) writers {
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		// A writer's open waits while the lease lasts. Closing the file ends it too.
		if _, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK); err == nil {
			return noWriters
		}
	}
	switch {
	case onShare(file):
		return noWriters
	case errors.Is(err, unix.EAGAIN):
		return someWriters
	}
	return unknownWriters
}

// onShare reports whether file is on NFS or SMB. Those refuse a lease that the server has not delegated, with the
// same error as for a writer.
func onShare(file *os.File) bool {
	var s unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &s) != nil {
		return false
	}
	kind := uint32(s.Type)
	return kind == unix.NFS_SUPER_MAGIC || kind == unix.CIFS_SUPER_MAGIC || kind == unix.SMB2_SUPER_MAGIC
}
