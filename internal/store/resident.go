package store

// shedBytes bounds the mapped pages that stay resident.
const shedBytes = 12 << 20

// touch counts what a read or write has made resident. The kernel maps more than is asked for.
func (s *Store) touch(bytes int) {
	if s.touched.Add(int64(bytes+bytes/4+1024)) >= shedBytes {
		s.shed(false)
	}
}

// shed takes the pages of Badger's files out of the process. They stay in the kernel's cache. Unless it may wait, it
// leaves the job to a later call if the store is in use.
//
// Advice for a range that has been unmapped and used again would wipe other memory. So shed excludes every call that
// may unmap a value log or replace the write-ahead log, and pins the tables, which Badger removes in the background.
func (s *Store) shed(wait bool) {
	if wait {
		s.mapped.Lock()
	} else if !s.mapped.TryLock() {
		return
	}
	defer s.mapped.Unlock()
	s.touched.Store(0)
	s.advise()
}
