package kv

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
func (e *Engine) ReadAhead(prefix, from string) {
	select {
	case e.ahead <- span{prefix, from}:
	default:
	}
}

func (e *Engine) serveReadAhead(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case next := <-e.ahead:
			pointers, err := e.db.pointersAhead(next)
			e.Fail(err)
			for _, at := range pointers {
				prefetch(valueLogPath(e.db.dir, int(at.file)), int64(at.offset), int64(at.size))
			}
		}
	}
}

func (d *database) pointersAhead(next span) (pointers []pointer, err error) {
	values, bytes := 0, 0
	err = d.eachPointer(next, func(_ []byte, at pointer) bool {
		if at != (pointer{}) {
			pointers = append(pointers, at)
		}
		values, bytes = values+1, bytes+int(at.size)
		return values < maxAheadValues && bytes < AheadBytes
	})
	return pointers, err
}
