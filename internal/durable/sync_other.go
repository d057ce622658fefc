//go:build !linux

package durable

import "os"

// SyncData syncs the content of f.
func SyncData(f *os.File) error { return f.Sync() }

// Uncache does nothing on this system.
func Uncache(*os.File) {}

// UncacheStart does nothing here.
func UncacheStart(*os.File, int64) {}
