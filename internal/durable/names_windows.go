package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// SyncDir syncs the names in a folder. Flushing a folder's handle does that ([MS-FSA], "Server Requests Flushing Cached
// Data"), given the right to add to it. A share may have no such call, and then its server decides.
func SyncDir(dir string) error {
	path, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return err
	}
	const shareAll = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	handle, err := windows.CreateFile(path, windows.FILE_APPEND_DATA, shareAll, nil, windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS, 0)
	if err == nil {
		err = errors.Join(windows.FlushFileBuffers(handle), windows.CloseHandle(handle))
	}
	if err == nil || errors.Is(err, windows.ERROR_INVALID_FUNCTION) || errors.Is(err, windows.ERROR_NOT_SUPPORTED) {
		return nil
	}
	return &fs.PathError{Op: "sync", Path: dir, Err: err}
}

// Open opens a file for reading. It can be renamed or removed meanwhile, which os.Open would forbid.
func Open(path string) (*os.File, error) {
	return os.OpenInRoot(filepath.Dir(path), filepath.Base(path))
}

// IsHeld reports whether err may come from a file being open elsewhere. Windows denies access for that reason too: to
// replace the file, to rename the folder above it, or to use its name while its removal is pending.
func IsHeld(err error) bool {
	return errors.Is(err, windows.ERROR_SHARING_VIOLATION) || errors.Is(err, windows.ERROR_ACCESS_DENIED)
}
