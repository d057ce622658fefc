package queue

import (
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/event"
)

// noteStore is the notes of one area.
type noteStore struct {
	unit *Unit
	area *area
}

const notesPerSweep = 1000

// Notes returns the unit's notes on disk or, if transient, those in memory.
func (tx *ReadTx) Notes(transient bool) NoteReader { return &tx.unit.area(transient).notes }

// Notes returns the unit's notes on disk or, if transient, those in memory.
func (tx *Tx) Notes(transient bool) NoteWriter { return &tx.unit.area(transient).notes }

func (n *noteStore) Get(table, key string) []byte {
	value, ends := n.read(notePrefix + table + key)
	if ends != 0 && ends <= n.unit.now {
		return nil
	}
	return value
}

func (n *noteStore) read(key string) (value []byte, ends instant) {
	value, err := n.area.Get(key)
	if err != nil {
		n.unit.event(event.Damage, "", "unit %s: the note %q is lost: %v; messages that it guarded may be repeated",
			n.unit.opts.Name, key[len(notePrefix):], err)
		n.area.Delete(key)
	}
	if value == nil {
		return nil, 0
	}
	in := binenc.NewReader(value)
	ends = instant(in.Int())
	return in.Rest(), ends
}

func (n *noteStore) Set(table, key string, value []byte, keep time.Duration) {
	var ends instant
	if keep > 0 {
		ends = n.unit.now.add(keep)
	}
	n.area.Set(notePrefix+table+key, append(binenc.AppendInt(make([]byte, 0, len(value)+12), int64(ends)), value...))
}

func (n *noteStore) Delete(table, key string) { n.area.Delete(notePrefix + table + key) }

func (n *noteStore) Keys(table, prefix, from string, limit int) []string {
	base := notePrefix + table
	keys := n.area.keys(base+prefix, base+from, limit)
	for i := range keys {
		keys[i] = keys[i][len(base):]
	}
	return keys
}

// sweepNotes looks at the next few notes and removes those whose time is up. It looks at more while it finds many,
// and rests between rounds so that an idle unit stays idle.
func (u *Unit) sweepNotes(a *area) {
	if a.swept == "" && u.now < a.sweepAt {
		return
	}
	for range 20 {
		keys, removed := a.keys(notePrefix, a.swept, notesPerSweep), 0
		for _, key := range keys {
			if _, ends := a.notes.read(key); ends != 0 && ends <= u.now {
				a.Discard(key)
				removed++
			}
		}
		if len(keys) < notesPerSweep {
			a.swept, a.sweepAt = "", u.now.add(10*time.Minute)
			return
		}
		a.swept = keys[len(keys)-1]
		if removed < notesPerSweep/10 {
			return
		}
	}
}
