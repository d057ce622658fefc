//go:build !linux

package store

import (
	"math"
	"os"
)

func openForPriming(string) *os.File { return nil }

func dataEnd(*os.File) int64 { return math.MaxInt64 }

func allocate(f *os.File, bytes int64) error { return writeZeros(f, 0, bytes) }

// advise does nothing here, so mapped pages stay resident until the system needs them.
func (s *Store) advise() {}

func syncData(f *os.File) error { return f.Sync() }
