package queue

import (
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/event"
)

// Notes are small named values that commit together with messages: marks, the ids that producers have used,
// subscriptions. A name starts with a word and a slash that say whose it is.
type Notes struct {
	unit *Unit
	area *area
}

const notesPerSweep = 1000

// Notes returns the unit's notes on disk or, if transient, those in memory.
func (tx *Tx) Notes(transient bool) Notes { return Notes{tx.unit, tx.unit.area(transient)} }

// Get returns a note, or nil if there is none. The value must not be changed.
func (n Notes) Get(name string) []byte {
	value, ends := n.read(notePrefix + name)
	if ends != 0 && ends <= n.unit.now {
		return nil
	}
	return value
}

func (n Notes) read(key string) (value []byte, ends instant) {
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

// Set stores a copy of value for the time keep, or for good if keep is 0.
func (n Notes) Set(name string, value []byte, keep time.Duration) {
	var ends instant
	if keep > 0 {
		ends = n.unit.now.add(keep)
	}
	n.area.Set(notePrefix+name, append(binenc.AppendInt(make([]byte, 0, len(value)+12), int64(ends)), value...))
}

// Delete removes a note.
func (n Notes) Delete(name string) { n.area.Delete(notePrefix + name) }

// Names returns up to limit committed names with the prefix, starting at from. A negative limit is none.
func (n Notes) Names(prefix, from string, limit int) []string {
	names := n.area.keys(notePrefix+prefix, notePrefix+from, limit)
	for i := range names {
		names[i] = names[i][len(notePrefix):]
	}
	return names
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
			if _, ends := (Notes{u, a}).read(key); ends != 0 && ends <= u.now {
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
