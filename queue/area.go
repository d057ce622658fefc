package queue

import (
	"errors"

	"github.com/postroad-mq/postroad/internal/store"
)

// An area is where one kind of lane keeps its keys, timers and notes: on disk, or in memory.
type area struct {
	*table
	timers *timers
	notes  *notes
}

func newArea(stored store.Table, clock *clock, reportDamage func(text string)) *area {
	t := &table{Table: stored}
	return &area{t, newTimers(t), newNotes(notePrefix, t, clock, reportDamage)}
}

// A table is a store.Table that tells damage from other read errors, and remembers the first of those.
type table struct {
	store.Table
	err error
}

// get returns a value, or nil and the damage that it has. Any other error also gives nil, and is kept in t.err.
func (t *table) get(key string) (value []byte, damage error) {
	value, err := t.Get(key)
	if err == nil || errors.Is(err, store.ErrDamaged) {
		return value, err
	}
	t.fail(err)
	return nil, nil
}

func (t *table) fail(err error) {
	if t.err == nil {
		t.err = err
	}
}

// keys returns up to limit keys, or all if limit is negative.
func (t *table) keys(prefix, from string, limit int) (keys []string) {
	t.Scan(prefix, from, func(key string) bool {
		keys = append(keys, key)
		return len(keys) != limit
	})
	return keys
}
