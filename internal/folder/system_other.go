//go:build !linux

package folder

import "os"

func renameNew(root *os.Root, from, to string) error { return renameIfFree(root, from, to) }
