package client

import (
	"os"
	"syscall"
)

// changeTime returns the inode's change time, which shows a write even if the modification time was set back.
func changeTime(info os.FileInfo) int64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Ctim.Nano()
	}
	return 0
}
