//go:build !unix

package descriptors

import "math"

// Limit returns how many files the process may have open. This system sets no limit that a node could reach.
func Limit() int { return math.MaxInt32 }
