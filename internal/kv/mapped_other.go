//go:build !windows

package kv

// Here Badger syncs its mapped files itself, and they take room only as they fill. See mapped_windows.go.
const (
	badgerSyncs = true
	newLogBytes = 0
)

func syncOpened(string) error { return nil }

func syncLogs(string) error { return nil }

func (d *database) rewriteValueLog() error { return d.badger.RunValueLogGC(0.5) }
