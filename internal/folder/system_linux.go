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
func renameNew(root *os.Root, from, to string) error {
	fromDir, err := root.OpenFile(path.Dir(from), unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer fromDir.Close()
	toDir := fromDir
	if path.Dir(to) != path.Dir(from) {
		toDir, err = root.OpenFile(path.Dir(to), unix.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		defer toDir.Close()
	}
	err = unix.Renameat2(int(fromDir.Fd()), path.Base(from), int(toDir.Fd()), path.Base(to), unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) {
		return renameIfFree(root, from, to) // NFS, for one, lacks the flag.
	}
	return err
}

func identity(info fs.FileInfo) (inode uint64, changeNanos int64) {
	stat := info.Sys().(*syscall.Stat_t)
	return stat.Ino, stat.Ctim.Nano()
}
