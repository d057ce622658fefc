package folder

import (
	"io/fs"
	"os"
	"syscall"
)

func statOf(info fs.FileInfo) stat {
	s := info.Sys().(*syscall.Stat_t)
	return stat{device: uint64(s.Dev), inode: s.Ino, links: uint64(s.Nlink), changeNanos: s.Ctimespec.Nano()}
}

func writersOf(*os.File) writers { return unknownWriters }
