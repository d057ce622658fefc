//go:build unix

package durable

import "golang.org/x/sys/unix"

// FreeDisk returns the bytes that the file system of dir can still take.
func FreeDisk(dir string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, err
	}
	return int64(stat.Bavail) * int64(stat.Bsize), nil //nolint:unconvert // the field types differ between systems
}

// DiskSize returns the size of the file system of dir.
func DiskSize(dir string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, err
	}
	return int64(stat.Blocks) * int64(stat.Bsize), nil //nolint:unconvert // the field types differ between systems
}
