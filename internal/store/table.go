package store

import (
	"strings"

	"github.com/google/btree"
)

// A Table is an ordered map of keys to values. A Store is one on disk, and Memory is one for transient messages.
// Calls must not overlap. A value belongs to the table once set, and no one changes it.
type Table interface {
	// Get returns the newest value, committed or not, and nil if there is none.
	Get(key string) ([]byte, error)
	Set(key string, value []byte)
	Delete(key string)
	// Scan visits the keys with the prefix, in order, starting at from, until visit returns false.
	// It may miss keys that are not committed yet. visit must not use the table.
	Scan(prefix, from string, visit func(key string) bool)
}

// Memory is a Table that a restart empties.
type Memory struct{ tree *btree.BTreeG[pair] }

type pair struct {
	key   string
	value []byte
}

// NewMemory returns an empty table.
func NewMemory() *Memory {
	return &Memory{btree.NewG(16, func(a, b pair) bool { return a.key < b.key })}
}

func (m *Memory) Get(key string) ([]byte, error) {
	found, _ := m.tree.Get(pair{key: key})
	return found.value, nil
}

func (m *Memory) Set(key string, value []byte) { m.tree.ReplaceOrInsert(pair{key, value}) }
func (m *Memory) Delete(key string)            { m.tree.Delete(pair{key: key}) }

func (m *Memory) Scan(prefix, from string, visit func(key string) bool) {
	m.ascend(prefix, from, func(p pair) bool { return visit(p.key) })
}

func (m *Memory) ascend(prefix, from string, visit func(pair) bool) {
	m.tree.AscendGreaterOrEqual(pair{key: max(prefix, from)}, func(p pair) bool {
		return strings.HasPrefix(p.key, prefix) && visit(p)
	})
}
