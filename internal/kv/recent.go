package kv

import (
	"maps"
	"slices"
	"strings"

	"github.com/google/btree"
)

const (
	// changeOverhead is about what a change takes in memory beyond its key and value, here and on its way to Badger.
	changeOverhead = 200
	// A value below this size is copied, since it may keep a much larger buffer alive.
	copiedBytes = 4 << 10
)

// recent holds the changes that Badger may not have yet.
type recent struct {
	waiting  changeSet
	flushing changeSet // older, and being written; it does not change
}

// A changeSet holds the newest change of each of its keys. Most reads and writes need only the map.
type changeSet struct {
	stored map[string][]byte
	keys   *btree.BTreeG[string]
	bytes  int
}

func (c Change) bytes() int { return len(c.Key) + len(c.Stored) + changeOverhead }

func newChangeSet() changeSet {
	return changeSet{stored: map[string][]byte{}, keys: btree.NewOrderedG[string](16)}
}

func (s changeSet) change(key string) Change { return Change{key, s.stored[key]} }

func (s changeSet) all(yield func(Change) bool) {
	s.keys.Ascend(func(key string) bool { return yield(s.change(key)) })
}

func newRecent() recent { return recent{newChangeSet(), newChangeSet()} }

func (r *recent) bytes() int { return r.waiting.bytes + r.flushing.bytes }

func (r *recent) clone() recent {
	return recent{changeSet{maps.Clone(r.waiting.stored), r.waiting.keys.Clone(), r.waiting.bytes}, r.flushing}
}

// add returns the waiting change that c replaces, if any.
func (r *recent) add(c Change) (old Change) {
	if len(c.Stored) < copiedBytes {
		c.Stored = slices.Clone(c.Stored)
	}
	if stored, ok := r.waiting.stored[c.Key]; ok {
		old = Change{c.Key, stored}
		r.waiting.bytes -= old.bytes()
	} else {
		r.waiting.keys.ReplaceOrInsert(c.Key)
	}
	r.waiting.stored[c.Key] = c.Stored
	r.waiting.bytes += c.bytes()
	return old
}

func (r *recent) get(key string) (Change, bool) {
	stored, ok := r.waiting.stored[key]
	if !ok {
		stored, ok = r.flushing.stored[key]
	}
	return Change{key, stored}, ok
}

// ascend visits the newest change of each key with the prefix, in order, until visit returns false.
func (r *recent) ascend(prefix, from string, visit func(Change) bool) {
	next, more := max(prefix, from), true
	within := func(c Change) bool {
		more = more && strings.HasPrefix(c.Key, prefix) && visit(c)
		return more
	}
	older := func(key string) bool { return within(r.flushing.change(key)) }
	r.waiting.keys.AscendGreaterOrEqual(next, func(key string) bool {
		if r.flushing.bytes > 0 {
			r.flushing.keys.AscendRange(next, key, older)
			next = key + "\x00"
		}
		return within(r.waiting.change(key))
	})
	r.flushing.keys.AscendGreaterOrEqual(next, older)
}
