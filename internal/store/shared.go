package store

import (
	"errors"

	"github.com/postroad-mq/postroad/internal/kv"
)

// BodyPrefix begins the keys that claim a body of the unit's spool. The body's hash follows it.
const BodyPrefix = "b"

// ErrDeposed reports a store whose replica no longer leads. What it had not committed may yet be, by the next leader.
var ErrDeposed = errors.New("this replica no longer leads")

// A commitLog makes batches durable, and then applies them to an engine.
type commitLog interface {
	// Commit returns when the batch is synced and visible.
	Commit(kv.Batch) error
	Free() (int64, error)
	Maintain() error
	Close() error
}

// A SharedLog is the commit log that replicas share, as one leader sees it. Committing an empty batch shows that this
// replica still leads.
type SharedLog interface {
	commitLog
	// Err returns ErrDeposed once the engine may hold what another leader has committed.
	Err() error
	// Mend replaces a damaged value with another replica's. It returns ErrDamaged only if every copy is damaged.
	Mend(key string) ([]byte, error)
}

// OnSharedLog returns a store on an engine that stays open after the store is closed.
func OnSharedLog(engine *kv.Engine, log SharedLog) *Store {
	return &Store{
		engine: engine, log: log, shared: log, open: batch{writes: map[string][]byte{}}, sealed: batch{writes: map[string][]byte{}},
	}
}

// Shared reports whether other replicas have the store too. Even an answer that changes nothing must then wait for a
// Commit, since it may have been read after another replica took over.
func (s *Store) Shared() bool { return s.shared != nil }

func (s *Store) getShared(key string) ([]byte, error) {
	value, err := s.engine.Get(key)
	if errors.Is(err, ErrDamaged) {
		value, err = s.shared.Mend(key)
	}
	if deposed := s.shared.Err(); deposed != nil {
		return nil, deposed
	}
	return value, err
}
