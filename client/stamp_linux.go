package client

import (
	"os"
	"syscall"
)

// changeTime gives away a writer that sets the modification time back.
func changeTime(info os.FileInfo) int64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Ctim.Nano()
	}
	return 0
}
