package queue

import (
	"cmp"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/store"
)

// ReadNotes lets read look at the lasting notes of a unit that is not open, for what must be known before it can be.
// No message is touched. read is not called if the unit does not exist yet. It calls damaged as store.Open does.
func ReadNotes(data *datadir.Dir, unit string, log *slog.Logger, damaged func(text string), read func(NoteReader)) error {
	dir := filepath.Join(data.UnitDir(unit), storeName)
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	disk, err := store.Open(dir, log, damaged)
	if err != nil {
		return err
	}
	read(closedNotes{disk})
	return cmp.Or(disk.Err(), disk.Close())
}

// NotesOf is ReadNotes for a store that a replica keeps open.
func NotesOf(disk store.Reader) NoteReader { return closedNotes{disk} }

// closedNotes reads notes straight from a store. A damaged one reads as absent, and the open unit reports it.
type closedNotes struct{ disk store.Reader }

func (n closedNotes) Get(table, key string) []byte {
	stored, err := n.disk.Get(notePrefix + table + key)
	in := binenc.NewReader(stored)
	if err != nil || stored == nil || in.Int() != 0 {
		return nil
	}
	return in.Rest()
}

func (n closedNotes) Keys(table, prefix, from string, limit int) (keys []string) {
	base := notePrefix + table
	n.disk.Scan(base+prefix, base+max(prefix, from), func(key string) bool {
		keys = append(keys, key[len(base):])
		return len(keys) != limit
	})
	return keys
}
