package folder

import (
	"io/fs"
	"syscall"
)

// identity makes do with the time of creation, as a folder listing on Windows gives neither number.
func identity(info fs.FileInfo) (inode uint64, changeNanos int64) {
	return uint64(info.Sys().(*syscall.Win32FileAttributeData).CreationTime.Nanoseconds()), 0
}
