package durable

import (
	"strings"

	"golang.org/x/sys/windows"
)

// withBackslash ends a path as GetDiskFreeSpaceEx requires for a share.
func withBackslash(dir string) string { return strings.TrimSuffix(dir, `\`) + `\` }

// FreeDisk returns the bytes that the file system of dir can still take.
func FreeDisk(dir string) (int64, error) {
	path, err := windows.UTF16PtrFromString(withBackslash(dir))
	if err != nil {
		return 0, err
	}
	var free uint64
	err = windows.GetDiskFreeSpaceEx(path, &free, nil, nil)
	return int64(free), err
}

// DiskSize returns the size of the file system of dir.
func DiskSize(dir string) (int64, error) {
	path, err := windows.UTF16PtrFromString(withBackslash(dir))
	if err != nil {
		return 0, err
	}
	var size uint64
	err = windows.GetDiskFreeSpaceEx(path, nil, &size, nil)
	return int64(size), err
}
