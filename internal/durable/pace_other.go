//go:build !linux

package durable

import "os"

func pace(*os.File) error { return nil }
