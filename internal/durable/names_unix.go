//go:build unix

package durable

import "os"

// SyncDir syncs the names in a folder.
func SyncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}

// Open opens a file for reading. It can be renamed or removed meanwhile.
func Open(path string) (*os.File, error) { return os.Open(path) }

// IsHeld reports whether err may come from a file being open elsewhere, which hinders nothing on this system.
func IsHeld(error) bool { return false }
