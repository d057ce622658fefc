package kv

import (
	"errors"
	"strings"
)

var errKeyGone = errors.New("a key of the snapshot has gone")

// pageKeys is the most keys that Next returns.
const pageKeys = 1024

// A Snapshot is the engine as it was after one batch. It may be read while the engine is in use.
type Snapshot struct {
	engine  *Engine
	recent  recent
	version uint64
}

// Snapshot keeps what is applied now until it is closed.
func (e *Engine) Snapshot() *Snapshot {
	e.mu.Lock()
	defer e.mu.Unlock()
	d := e.db
	d.versions.Lock()
	defer d.versions.Unlock()
	d.snapshots[d.version]++
	return &Snapshot{e, e.recent.clone(), d.version}
}

// Close lets the engine reclaim what only the snapshot has kept.
func (sn *Snapshot) Close() {
	d := sn.engine.db
	d.versions.Lock()
	defer d.versions.Unlock()
	d.snapshots[sn.version]--
	if d.snapshots[sn.version] == 0 {
		delete(d.snapshots, sn.version)
	}
	sn.engine.reclaimer.garbage.Add(idleGarbage)
}

// Next returns the next keys from the given one on, and the key to go on from, which is "" at the end.
func (sn *Snapshot) Next(prefix, from string) (keys []string, next string, err error) {
	err = sn.engine.db.scan(&sn.recent, prefix, max(from, "\x01"), sn.version, func(key string) bool {
		if strings.HasPrefix(key, "\xff") {
			return false
		}
		if len(keys) == pageKeys {
			next = key
			return false
		}
		keys = append(keys, key)
		return true
	})
	return keys, next, sn.engine.failWith(err)
}

// Export appends a key and its value to b, in the form that ParseChanges reads. A damaged value stays recognisably
// so. One that cannot be read is an error, which has failed the engine.
func (sn *Snapshot) Export(b []byte, key string) ([]byte, error) {
	c, ok := sn.recent.get(key)
	if !ok {
		var err error
		c, _, err = sn.engine.db.read(key, sn.version)
		if err != nil {
			return b, sn.engine.failWith(err)
		}
	}
	if c.Stored == nil {
		return b, errKeyGone
	}
	return c.Append(b), nil
}
