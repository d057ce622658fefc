package folder

import (
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/windows"
)

const (
	canSyncFolders = false
	openToSync     = os.O_WRONLY
	errOtherDisk   = windows.ERROR_NOT_SAME_DEVICE
)

// statOf makes do with the time of creation, as a folder listing on Windows gives none of the numbers.
func statOf(info fs.FileInfo) stat {
	return stat{inode: uint64(info.Sys().(*syscall.Win32FileAttributeData).CreationTime.Nanoseconds())}
}

func refusesName(errno syscall.Errno) bool {
	return errno == windows.ERROR_INVALID_NAME || errno == windows.ERROR_FILENAME_EXCED_RANGE
}

// writersOf does not ask. A writer usually forbids the removal of its file, which then fails and is tried again.
func writersOf(*os.File) writers { return noWriters }

// seemsWritable leaves the question to the rename.
func seemsWritable(string) bool { return true }
