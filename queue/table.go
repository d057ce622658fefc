package queue

import (
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
)

// A NoteReader reads notes: small values that commit together with messages. Use it through a Table.
type NoteReader interface {
	// Get returns a note, or nil if there is none. The value must not be changed.
	Get(table, key string) []byte
	// Keys returns, in order, up to limit committed keys with the prefix, starting at from. A negative limit is none.
	Keys(table, prefix, from string, limit int) []string
}

// A NoteWriter also changes them.
type NoteWriter interface {
	NoteReader
	// Set stores a copy of value for the time keep, or for good if keep is 0.
	Set(table, key string, value []byte, keep time.Duration)
	Delete(table, key string)
}

// A Table is the notes that share a prefix, and the type of their values. All tables are declared in tables.go.
type Table[V any] struct {
	prefix string
	codec  codec[V]
}

type codec[V any] struct {
	append func(value V, b []byte) []byte
	read   func(in *binenc.Reader) V
}

func newTable[V any](prefix string, c codec[V]) Table[V] { return Table[V]{prefix, c} }

// Get returns a row, or the zero value and false if there is none.
func (t Table[V]) Get(notes NoteReader, key string) (value V, found bool) {
	stored := notes.Get(t.prefix, key)
	if stored == nil {
		return value, false
	}
	in := binenc.NewReader(stored)
	if read := t.codec.read(&in); in.Err() == nil {
		return read, true
	}
	return value, false
}

// Has reports whether there is a row.
func (t Table[V]) Has(notes NoteReader, key string) bool { return notes.Get(t.prefix, key) != nil }

// Keys returns, in order, every committed key with the prefix.
func (t Table[V]) Keys(notes NoteReader, prefix string) []string {
	return notes.Keys(t.prefix, prefix, "", -1)
}

// KeysFrom is Keys for up to limit keys, starting at from.
func (t Table[V]) KeysFrom(notes NoteReader, prefix, from string, limit int) []string {
	return notes.Keys(t.prefix, prefix, from, limit)
}

// Set stores a row for good.
func (t Table[V]) Set(notes NoteWriter, key string, value V) { t.SetFor(notes, key, value, 0) }

// SetFor stores a row for the time keep, or for good if keep is 0.
func (t Table[V]) SetFor(notes NoteWriter, key string, value V, keep time.Duration) {
	notes.Set(t.prefix, key, t.codec.append(value, make([]byte, 0, 32)), keep)
}

// Delete removes a row.
func (t Table[V]) Delete(notes NoteWriter, key string) { notes.Delete(t.prefix, key) }
