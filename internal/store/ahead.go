package store

import "context"

const (
	// AheadBytes is how far ReadAhead reads, unless maxAheadValues come first.
	AheadBytes     = 2 << 20
	maxAheadValues = 64
	// maxAheadWaiting is the number of calls of ReadAhead that may wait for the disk. Further ones are dropped.
	maxAheadWaiting = 16
)

// A span is the keys with a prefix, from one of them on.
type span struct{ prefix, from string }

// ReadAhead brings the values of the keys with the prefix, starting at from, into the kernel's cache. It does so in the
// background, because a Get that waits for the disk holds up its whole unit.
func (s *Store) ReadAhead(prefix, from string) {
	select {
	case s.ahead <- span{prefix, from}:
	default:
	}
}

func (s *Store) serveReadAhead(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case next := <-s.ahead:
			s.fetch(next)
		}
	}
}

// fetch passes over damage, which the Get that follows will report.
func (s *Store) fetch(next span) {
	var keys []string
	_ = s.scan(NewMemory(), next.prefix, next.from, newest, func(key string) bool {
		keys = append(keys, key)
		return len(keys) < maxAheadValues
	})
	for bytes := 0; len(keys) > 0 && bytes < AheadBytes; keys = keys[1:] {
		// Badger reads the whole value, to verify its checksum.
		_ = s.withValue(keys[0], newest, func(stored []byte) { bytes += len(stored) })
	}
}
