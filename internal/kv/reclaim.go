package kv

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dgraph-io/badger/v4"

	"github.com/postroad-mq/postroad/internal/wake"
)

// Space is reclaimed once so many bytes have been freed: the first while more keep coming, the second otherwise.
const (
	busyGarbage = 2 * valueLogBytes
	idleGarbage = valueLogBytes / 8
)

// A store that is being drained does not grow. So on a disk with room, its consumers go first for a while, which
// makes a long drain about a quarter faster.
const (
	maxPutOff  = 5 * time.Minute
	roomyBytes = 4 << 30
)

// A reclaimer gives the space of deleted values back to the disk, in the background. Badger alone does not while its
// tree is small, because it learns what is dead only by compacting.
type reclaimer struct {
	garbage atomic.Int64  // bytes freed since the last round
	seen    int64         // garbage, at the last Maintain
	logged  atomic.Int64  // bytes added to the value log since the last Maintain
	dueAt   time.Time     // since when a round has been put off
	wake    chan struct{} // takes a signal only between two rounds
}

func (e *Engine) reclaimWhenDue(ctx context.Context) {
	for e.Err() == nil {
		select {
		case <-ctx.Done():
			return
		case <-e.reclaimer.wake:
		}
		e.reclaimer.garbage.Store(0)
		rest, err := e.reclaim(ctx)
		e.Fail(err)
		wake.Sleep(ctx, rest)
	}
}

// due reports whether a round should start, given what has happened since it was last asked.
func (r *reclaimer) due(now time.Time, free int64, ballast bool) bool {
	garbage, draining := r.garbage.Load(), r.logged.Swap(0) == 0
	idle := garbage == r.seen
	r.seen = garbage
	if garbage < busyGarbage {
		r.dueAt = now
	}
	putOff := draining && free > roomyBytes && now.Sub(r.dueAt) < maxPutOff
	return garbage >= busyGarbage && !putOff || garbage >= idleGarbage && (idle || !ballast)
}

// reclaim compacts the tree, and then removes each value log that is half dead. It returns how long to rest, so that
// compacting a large tree takes a small share of the time.
func (e *Engine) reclaim(ctx context.Context) (rest time.Duration, err error) {
	defer catch(&err, debug.SetPanicOnFault(true))
	began := time.Now()
	if err := e.Flush(); err != nil {
		return 0, err
	}
	if err := e.whileWriting(e.db.emptyMemTable); err != nil {
		return 0, err
	}
	var treeBytes int64
	for _, level := range e.db.badger.Levels() {
		treeBytes += level.Size
	}
	if e.room.has(min(treeBytes, 256<<20)) {
		if err := e.db.badger.Flatten(1); err != nil {
			e.opts.Log.Warn("the store was not compacted", "dir", e.opts.Dir, "error", err)
		}
	}
	rest = 10 * time.Since(began)
	for ctx.Err() == nil && e.room.has(valueLogBytes/2) {
		if err := e.whileWriting(e.db.collect); errors.Is(err, badger.ErrNoRewrite) {
			break
		} else if err != nil {
			return rest, err
		}
		e.db.shed(true)
	}
	return rest, nil
}

// whileWriting runs a step that writes to Badger between two flushes. A failed step fails the engine before the next
// flush can begin.
func (e *Engine) whileWriting(step func(Position) error) (err error) {
	e.writing.Lock()
	defer e.writing.Unlock()
	defer func() {
		if !errors.Is(err, badger.ErrNoRewrite) {
			e.Fail(err)
		}
	}()
	defer catch(&err, debug.SetPanicOnFault(true))
	if err := e.Err(); err != nil {
		return err
	}
	err = step(e.Position())
	return cmp.Or(e.db.files.scan(e.db.dir), err)
}

// emptyMemTable moves the memtable down into the tree. Dropping a prefix is the only call that does so, and it does
// nothing unless some key has the prefix.
func (d *database) emptyMemTable(position Position) error {
	if !d.room.has(memTableBytes) {
		return nil
	}
	if _, err := d.write(slices.Values([]Change{Set(lowestKey, nil)}), position, position); err != nil {
		return err
	}
	d.mapped.RLock()
	defer d.mapped.RUnlock()
	return d.badger.DropPrefix([]byte(lowestKey))
}

// collect removes the value log with the most dead bytes, if it is half dead, and keeps its live values.
func (d *database) collect(position Position) error {
	file, partlyAlive, err := nextToCollect(d.dir)
	if err != nil {
		return err
	}
	if partlyAlive {
		log, end, err := readLog(valueLogPath(d.dir, file))
		if err != nil {
			return err
		}
		// Badger would keep only the values before a bad entry.
		if skipSound(log, logHeaderBytes) < end {
			if err := d.rescue(file, position); err != nil {
				return err
			}
		}
	}
	d.mapped.RLock()
	defer d.mapped.RUnlock()
	return d.rewriteValueLog()
}

// rescue writes again each value that lies in a damaged value log. One that is itself damaged stays so.
func (d *database) rescue(file int, position Position) error {
	d.versions.Lock()
	inUse := len(d.snapshots) > 0
	d.versions.Unlock()
	if inUse {
		return badger.ErrNoRewrite // a snapshot would not see the new copies
	}
	var keys []string
	err := d.eachPointer(span{}, func(key []byte, at pointer) bool {
		if at != (pointer{}) && int(at.file) == file {
			keys = append(keys, string(key))
		}
		return true
	})
	changes := make([]Change, len(keys))
	for i := 0; i < len(keys) && err == nil; i++ {
		changes[i], _, err = d.read(keys[i], newest)
	}
	if err == nil {
		_, err = d.write(slices.Values(changes), position, position)
	}
	return err
}

// nextToCollect returns the value log that Badger will pick. Its DISCARD file lists each log and its dead bytes.
func nextToCollect(dir string) (file int, partlyAlive bool, err error) {
	f, err := os.Open(filepath.Join(dir, discardName))
	if err != nil {
		return 0, false, err
	}
	defer f.Close()
	var most int64
	for in, pair := bufio.NewReader(f), make([]byte, 16); ; {
		if _, err := io.ReadFull(in, pair); err != nil && !errors.Is(err, io.EOF) {
			return 0, false, err
		} else if err != nil || binary.BigEndian.Uint64(pair) == 0 {
			break
		}
		if dead := int64(binary.BigEndian.Uint64(pair[8:])); dead > most {
			file, most = int(binary.BigEndian.Uint64(pair)), dead
		}
	}
	info, err := os.Stat(valueLogPath(dir, file))
	if errors.Is(err, os.ErrNotExist) {
		return 0, false, nil
	} else if err != nil {
		return 0, false, err
	}
	return file, most >= info.Size()/2 && most < info.Size()-ValueThreshold, nil
}
