//go:build !linux && !windows

package folder

import "os"

func renameNew(fromRoot *os.Root, from string, toRoot *os.Root, to string) error {
	return renameIfFree(fromRoot, from, toRoot, to)
}

func birthOf(*os.File) int64 { return 0 }
