package kv

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"reflect"
	"runtime/debug"

	"github.com/dgraph-io/badger/v4"

	"github.com/postroad-mq/postroad/internal/durable"
)

// A pointer is where Badger keeps a large value: an entry of a value log. The zero pointer is none.
//
// The engine reads such entries itself. Badger would read them through a mapping, where an I/O error is a fault that
// leaves one of its locks held for ever. It also returns a damaged value as an empty one.
type pointer struct{ file, size, offset uint32 }

// Badger does not export an item's pointer. The tests of damage hold these two fields to their meaning.
var itemMeta, itemPointer = itemField("meta"), itemField("vptr")

func itemField(name string) int {
	field, _ := reflect.TypeFor[badger.Item]().FieldByName(name)
	return field.Index[0]
}

func pointerOf(item *badger.Item) pointer {
	fields := reflect.ValueOf(item).Elem()
	b := fields.Field(itemPointer).Bytes()
	if fields.Field(itemMeta).Uint()&metaPointer == 0 || len(b) < 12 {
		return pointer{}
	}
	order := binary.NativeEndian
	return pointer{order.Uint32(b), order.Uint32(b[4:]), order.Uint32(b[8:])}
}

// A ReadError says that a key's value could not be read. That tells nothing about the value.
type ReadError struct {
	Key string
	Err error
}

func (e *ReadError) Error() string { return e.Err.Error() }
func (e *ReadError) Unwrap() error { return e.Err }

// read returns a key as it is stored in a version, and its value. The value is nil if the key is absent, and also if
// two reads from the same place found it damaged.
func (d *database) read(key string, version uint64) (c Change, value []byte, err error) {
	var before pointer
	for second := false; ; second = true {
		stored, at, err := d.lookUp(key, version)
		if err != nil {
			return Change{}, nil, &ReadError{key, err}
		}
		if at != (pointer{}) {
			stored, err = d.readEntry(key, at, second)
		}
		if err != nil {
			err = &ReadError{key, err}
		}
		c = Change{key, stored}
		value = c.Value()
		// Reclaiming may move a value between the look-up and the read.
		if value != nil || stored == nil && err == nil || second && at == before {
			return c, value, err
		}
		before = at
	}
}

// lookUp returns a small value itself, and a pointer to a large one.
func (d *database) lookUp(key string, version uint64) (stored []byte, at pointer, err error) {
	defer func() { d.touch(len(stored)) }()
	defer catch(&err, debug.SetPanicOnFault(true))
	txn := d.badger.NewTransactionAt(version, false)
	defer txn.Discard()
	item, err := txn.Get([]byte(key))
	if errors.Is(err, badger.ErrKeyNotFound) {
		return nil, pointer{}, nil
	} else if err != nil {
		return nil, pointer{}, err
	}
	if at := pointerOf(item); at != (pointer{}) {
		return nil, at, nil
	}
	stored, err = item.ValueCopy(nil)
	if len(stored) == 0 {
		stored = []byte{0} // it is present, and fails its checksum
	}
	return stored, pointer{}, err
}

// readEntry returns the value in an entry of a value log, or the whole entry if its framing is damaged.
func (d *database) readEntry(key string, at pointer, uncached bool) ([]byte, error) {
	f, err := os.Open(valueLogPath(d.dir, int(at.file)))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if uncached {
		durable.Uncache(f)
	}
	entry := make([]byte, at.size)
	if _, err := f.ReadAt(entry, int64(at.offset)); err != nil {
		return nil, fmt.Errorf("read %d bytes at offset %d of %s: %w", at.size, at.offset, f.Name(), err)
	}
	if e := parseLogEntry(entry); e.size == len(entry) && len(e.key) == len(key)+versionBytes {
		return entry[e.size-crc32.Size-len(e.value) : e.size-crc32.Size], nil
	}
	return entry, nil
}

// eachPointer visits the keys of a span that Badger has, each with its pointer or with the zero pointer.
func (d *database) eachPointer(keys span, visit func(key []byte, at pointer) bool) (err error) {
	defer d.touch(0)
	defer catch(&err, debug.SetPanicOnFault(true))
	d.mapped.RLock()
	defer d.mapped.RUnlock()
	txn := d.badger.NewTransactionAt(newest, false)
	defer txn.Discard()
	it := txn.NewIterator(badger.IteratorOptions{Prefix: []byte(keys.prefix)})
	defer it.Close()
	it.Seek([]byte(max(keys.prefix, keys.from)))
	for it.Valid() && visit(it.Item().Key(), pointerOf(it.Item())) {
		it.Next()
	}
	return nil
}
