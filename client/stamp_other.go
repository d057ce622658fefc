//go:build !linux

package client

import "os"

func changeTime(os.FileInfo) int64 { return 0 }
