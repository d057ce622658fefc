//go:build !linux

package kv

import (
	"math"
	"os"
)

func openForPriming(string) *os.File { return nil }

func dataEnd(*os.File) int64 { return math.MaxInt64 }

func allocate(f *os.File, bytes int64) error { return writeZeros(f, 0, bytes) }

// advise does nothing here, so mapped pages stay resident until the system needs them.
func (d *database) advise() error { return nil }

func prefetch(string, int64, int64) {}
