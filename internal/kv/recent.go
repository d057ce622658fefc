package kv

import (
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

// A changeSet holds the newest change of each of its keys.
type changeSet struct {
	*btree.BTreeG[Change]
	bytes int
}

func (c Change) bytes() int { return len(c.Key) + len(c.Stored) + changeOverhead }

func newChangeSet() changeSet {
	return changeSet{BTreeG: btree.NewG(16, func(a, b Change) bool { return a.Key < b.Key })}
}

func (s changeSet) all(yield func(Change) bool) { s.Ascend(yield) }

func newRecent() recent { return recent{newChangeSet(), newChangeSet()} }

func (r *recent) bytes() int { return r.waiting.bytes + r.flushing.bytes }

func (r *recent) clone() recent {
	return recent{changeSet{r.waiting.Clone(), r.waiting.bytes}, r.flushing}
}

// add returns the waiting change that c replaces, if any.
func (r *recent) add(c Change) (old Change) {
	if len(c.Stored) < copiedBytes {
		c.Stored = slices.Clone(c.Stored)
	}
	r.waiting.bytes += c.bytes()
	old, replaced := r.waiting.ReplaceOrInsert(c)
	if replaced {
		r.waiting.bytes -= old.bytes()
	}
	return old
}

func (r *recent) get(key string) (Change, bool) {
	if c, ok := r.waiting.Get(Change{Key: key}); ok {
		return c, true
	}
	return r.flushing.Get(Change{Key: key})
}

// ascend visits the newest change of each key with the prefix, in order, until visit returns false.
func (r *recent) ascend(prefix, from string, visit func(Change) bool) {
	next, more := Change{Key: max(prefix, from)}, true
	within := func(c Change) bool {
		more = more && strings.HasPrefix(c.Key, prefix) && visit(c)
		return more
	}
	r.waiting.AscendGreaterOrEqual(next, func(c Change) bool {
		if r.flushing.bytes > 0 {
			r.flushing.AscendRange(next, c, within)
			next.Key = c.Key + "\x00"
		}
		return within(c)
	})
	r.flushing.AscendGreaterOrEqual(next, within)
}
