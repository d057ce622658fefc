//go:build !linux

package durable

import "os"

// Pace does nothing here: only Linux can start writing a file out without syncing it.
func Pace(*os.File) error { return nil }
