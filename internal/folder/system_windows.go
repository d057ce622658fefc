package folder

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/postroad-mq/postroad/internal/durable"
)

const (
	openToSync   = os.O_WRONLY // FlushFileBuffers needs the right to write
	errOtherDisk = windows.ERROR_NOT_SAME_DEVICE

	shareAll = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
)

// renameNew renames from, and fails with fs.ErrExist if to exists. It goes by the handles of the two folders, so that
// no link can lead it out of them.
func renameNew(fromRoot *os.Root, from string, toRoot *os.Root, to string) error {
	fromDir, err := fromRoot.Open(path.Dir(from))
	if err != nil {
		return err
	}
	defer fromDir.Close()
	toDir, err := toRoot.Open(path.Dir(to))
	if err != nil {
		return err
	}
	defer toDir.Close()
	return durable.WhileHeld(func() error {
		err := renameAt(fromDir, path.Base(from), toDir, path.Base(to))
		if status, ok := errors.AsType[windows.NTStatus](err); ok {
			return status.Errno()
		}
		return err
	})
}

// renameInformation is FILE_RENAME_INFORMATION, with room for the longest name.
type renameInformation struct {
	replaceIfExists uint32
	rootDirectory   windows.Handle
	nameBytes       uint32
	name            [maxNameBytes + 1]uint16
}

func renameAt(fromDir *os.File, from string, toDir *os.File, to string) error {
	request := renameInformation{rootDirectory: windows.Handle(toDir.Fd())}
	newName, err := windows.UTF16FromString(to)
	if err != nil || len(newName) > len(request.name) {
		return windows.ERROR_INVALID_NAME
	}
	request.nameBytes = uint32(2 * copy(request.name[:], newName[:len(newName)-1]))

	oldName, err := windows.NewNTUnicodeString(from)
	if err != nil {
		return err
	}
	object := windows.OBJECT_ATTRIBUTES{RootDirectory: windows.Handle(fromDir.Fd()), ObjectName: oldName, Attributes: windows.OBJ_CASE_INSENSITIVE}
	object.Length = uint32(unsafe.Sizeof(object))
	var file windows.Handle
	var status windows.IO_STATUS_BLOCK
	err = windows.NtCreateFile(&file, windows.DELETE|windows.SYNCHRONIZE, &object, &status, nil, 0, shareAll, windows.FILE_OPEN,
		windows.FILE_OPEN_REPARSE_POINT|windows.FILE_SYNCHRONOUS_IO_NONALERT, 0, 0)
	if err != nil {
		return err
	}
	defer syscall.CloseHandle(syscall.Handle(file)) //nolint:errcheck // nothing was written through it
	return windows.NtSetInformationFile(file, &status, (*byte)(unsafe.Pointer(&request)), uint32(unsafe.Sizeof(request)), windows.FileRenameInformation)
}

// syncFolder passes over a folder that an application has taken away, but not over a share that is gone.
func syncFolder(root *os.Root, name string) error {
	err := durable.WhileHeld(func() error { return durable.SyncDir(filepath.Join(root.Name(), name)) })
	if errors.Is(err, windows.ERROR_FILE_NOT_FOUND) || errors.Is(err, windows.ERROR_PATH_NOT_FOUND) {
		return nil
	}
	return err
}

// statOf makes do with the time of creation, as a folder listing on Windows gives none of the numbers.
func statOf(info fs.FileInfo) stat {
	return stat{inode: uint64(info.Sys().(*syscall.Win32FileAttributeData).CreationTime.Nanoseconds())}
}

func birthOf(*os.File) int64 { return 0 }

func refusesName(errno syscall.Errno) bool {
	return errno == windows.ERROR_INVALID_NAME || errno == windows.ERROR_FILENAME_EXCED_RANGE || errno == syscall.ENAMETOOLONG
}

// isLocked reports whether a file did not open because a program keeps it to itself.
func isLocked(err error) bool { return errors.Is(err, windows.ERROR_SHARING_VIOLATION) }

var reOpenFile = windows.NewLazySystemDLL("kernel32.dll").NewProc("ReOpenFile")

// writersOf opens the file again without sharing it with writers, which Windows refuses while there is one.
func writersOf(file *os.File) writers {
	handle, _, err := reOpenFile.Call(file.Fd(), windows.GENERIC_READ, shareAll&^windows.FILE_SHARE_WRITE, 0)
	if windows.Handle(handle) != windows.InvalidHandle {
		_ = windows.CloseHandle(windows.Handle(handle)) // nothing was written through it
		return noWriters
	}
	if isLocked(err) {
		return someWriters
	}
	return noWriters // A removed file that was kept open would keep its name too.
}

// seemsWritable leaves the question to an attempt.
func seemsWritable(string) bool { return false }
