package spool

import (
	"errors"
	"io/fs"

	"github.com/postroad-mq/postroad/internal/message"
)

// Replica owns the parts that are copied from another replica. No peer can have this name.
const Replica = "\x00replica"

// Copies are the same spool on the node's other replicas.
type Copies interface {
	// Share waits until enough of them have a new body that its message will not hold up the commit log.
	Share(hash message.Hash)
	// Fetch brings a body from one of them. It reports false if none has a sound one, and an error if that is not known.
	Fetch(hash message.Hash) (found bool, err error)
}

// Mend checks a body, and replaces one that is damaged or missing with another replica's. It reports whether it did.
// An error means that it is not known yet whether the body can be had. Without other replicas it does nothing.
func (s *Spool) Mend(hash message.Hash, size int64) (mended bool, err error) {
	if s.copies == nil {
		return false, nil
	}
	f, err := s.openLocal(hash, size, true)
	switch {
	case err == nil:
		return false, f.Close()
	case isLost(err):
		return s.copies.Fetch(hash)
	}
	return false, err
}

func isLost(err error) bool { return errors.Is(err, ErrMismatch) || errors.Is(err, fs.ErrNotExist) }

// CollectAll has every body removed soon, unless it is pinned or referenced by then.
func (s *Spool) CollectAll() { s.wakeForAll.Notify() }
