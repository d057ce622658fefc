//go:build unix

package descriptors

import (
	"math"
	"syscall"
)

// Limit returns how many files the process may have open. An operator can change that while it runs.
func Limit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil || limit.Cur > math.MaxInt32 {
		return math.MaxInt32
	}
	return int(limit.Cur)
}
