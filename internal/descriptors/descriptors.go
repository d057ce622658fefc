// Package descriptors keeps applications from using up the process's file descriptors, which the store and the
// channels need too. The count covers every node in the process, as the system's limit does.
package descriptors

import "sync/atomic"

// minReserve is how many descriptors applications leave free, where the limit is at least twice that.
const minReserve = 512

// A Use is what an application's descriptor is for. Its value is how many sixteenths of the applications' share may
// be taken when it is granted. So a crowd of idle connections leaves room to refuse others, and to move files.
type Use int64

const (
	Connection Use = 12 // a connection that is served
	Refusal    Use = 13 // a connection that is only told why it is not served
	File       Use = 16 // a body that is being uploaded or downloaded
)

var taken atomic.Int64

// share returns how many descriptors applications may hold together.
func share(limit int) int64 {
	return int64(limit - min(limit/2, max(minReserve, limit/4)))
}

// Take counts one descriptor as an application's, unless too few are left. After true, the caller must call Return.
func Take(use Use) bool {
	if taken.Add(1) > share(Limit())*int64(use)/16 {
		Return()
		return false
	}
	return true
}

// Return undoes Take.
func Return() { taken.Add(-1) }
