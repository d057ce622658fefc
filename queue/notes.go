package queue

import (
	"fmt"
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
)

const (
	notesPerPage  = 1000
	pagesPerSweep = 20
	sweepRest     = 10 * time.Minute // between rounds, so that an idle unit stays idle
)

// Notes returns the unit's notes on disk or, if transient, those in memory.
func (tx *ReadTx) Notes(transient bool) NoteReader { return tx.unit.area(transient).notes }

// Notes returns the unit's notes on disk or, if transient, those in memory.
func (tx *Tx) Notes(transient bool) NoteWriter { return tx.unit.area(transient).notes }

// notes is the NoteWriter of one area. Each value is stored behind the time at which it ends.
type notes struct {
	prefix       string
	table        *table
	clock        *clock
	reportDamage func(text string)

	damaged   set[string] // keys that have been reported, and wait to be removed
	sweptTo   string      // the key that the sweep has reached
	nextRound instant
}

func newNotes(prefix string, t *table, clock *clock, reportDamage func(string)) *notes {
	return &notes{prefix: prefix, table: t, clock: clock, reportDamage: reportDamage, damaged: set[string]{}}
}

func (n *notes) Get(table, key string) []byte {
	value, _ := n.read(n.prefix + table + key)
	return value
}

func (n *notes) read(key string) (value []byte, ended bool) {
	if _, known := n.damaged[key]; known {
		return nil, false
	}
	stored, damage := n.table.get(key)
	if damage != nil {
		n.damaged.add(key)
		format := "the note %q is lost, so messages that it guarded may be repeated: %v"
		if n.prefix == auditPrefix {
			format = "the row %q of the audit trail is lost, and `postroad audit verify` says if records are: %v"
		}
		n.reportDamage(fmt.Sprintf(format, key[len(n.prefix):], damage))
	}
	if stored == nil {
		return nil, false
	}
	in := binenc.NewReader(stored)
	if ends := instant(in.Int()); ends != 0 && ends <= n.clock.now {
		return nil, true
	}
	return in.Rest(), false
}

func (n *notes) Keys(table, prefix, from string, limit int) []string {
	base := n.prefix + table
	keys := n.table.keys(base+prefix, base+from, limit)
	for i := range keys {
		keys[i] = keys[i][len(base):]
	}
	return keys
}

func (n *notes) Set(table, key string, value []byte, keep time.Duration) {
	var ends instant
	if keep > 0 {
		ends = n.clock.now.add(keep)
	}
	key = n.prefix + table + key
	delete(n.damaged, key)
	n.table.Set(key, append(binenc.AppendInt(make([]byte, 0, len(value)+12), int64(ends)), value...))
}

func (n *notes) Delete(table, key string) { n.table.Delete(n.prefix + table + key) }

func (n *notes) removeDamaged() {
	for key := range n.damaged {
		n.table.Delete(key)
		delete(n.damaged, key)
	}
}

// sweep looks at the next page of notes and removes those that have ended. It looks at more while it finds many.
func (n *notes) sweep() {
	if n.sweptTo == "" && n.clock.now < n.nextRound {
		return
	}
	for range pagesPerSweep {
		keys, removed := n.table.keys(n.prefix, n.sweptTo, notesPerPage), 0
		for _, key := range keys {
			if _, ended := n.read(key); ended {
				n.table.Delete(key)
				removed++
			}
		}
		if len(keys) < notesPerPage {
			n.sweptTo, n.nextRound = "", n.clock.now.add(sweepRest)
			return
		}
		n.sweptTo = keys[len(keys)-1]
		if removed < notesPerPage/10 {
			return
		}
	}
}
