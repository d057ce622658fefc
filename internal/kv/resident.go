package kv

import "golang.org/x/time/rate"

// shedBytes bounds the mapped pages that stay resident.
const shedBytes = 12 << 20

// touch counts what a read or write has made resident. The kernel maps more than is asked for.
func (d *database) touch(bytes int) {
	if d.touched.Add(int64(bytes+bytes/4+1024)) >= shedBytes {
		d.shed(false)
	}
}

// leftoverSheds is shared by the databases of a process. A shed reads the list of all their mappings, so hundreds
// that each did one every second would take a whole core.
var leftoverSheds = rate.NewLimiter(4, 16)

// shedLeftovers sheds what is too little for touch to do so. It may leave that to a later call.
func (d *database) shedLeftovers() {
	if d.touched.Load() > 0 && leftoverSheds.Allow() {
		d.shed(false)
	}
}

// shed takes the pages of Badger's files out of the process. They stay in the kernel's cache. Unless it may wait, it
// leaves the job to a later call if the database is in use.
//
// Advice for a range that has been unmapped and used again would wipe other memory. So shed excludes every call that
// may unmap a value log or replace the write-ahead log, and pins the tables, which Badger removes in the background.
func (d *database) shed(wait bool) {
	if wait {
		d.mapped.Lock()
	} else if !d.mapped.TryLock() {
		return
	}
	defer d.mapped.Unlock()
	d.touched.Store(0)
	if d.Err() == nil {
		d.Fail(d.advise())
	}
}
