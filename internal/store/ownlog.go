package store

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"

	"github.com/postroad-mq/postroad/internal/commitlog"
	"github.com/postroad-mq/postroad/internal/kv"
)

const (
	logName = "log"
	// maxKeptBuffer is the largest buffer that stays allocated between two commits of a busy unit. It holds a full batch.
	maxKeptBuffer = 8 << 20
)

// An ownLog is a commit log that serves one engine. A commit waits only for the log.
type ownLog struct {
	log    *commitlog.Log
	engine *kv.Engine
	last   uint64 // the index of the last commit
	buf    []byte
}

func openOwnLog(dir string, logger *slog.Logger, damaged func(string)) (*ownLog, error) {
	log, err := commitlog.Open(filepath.Join(dir, logName))
	if err != nil {
		return nil, err
	}
	engine, err := kv.Open(kv.Options{Dir: dir, Log: logger, Damaged: damaged, Flushed: log.Trim})
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	l := &ownLog{log: log, engine: engine, last: engine.Position().Whole}
	if err := l.recover(dir, damaged); err != nil {
		engine.Fail(err) // so that it stores no half of a replay as whole
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// recover brings the engine up to the end of the log, and then empties the log.
func (l *ownLog) recover(dir string, damaged func(string)) error {
	synced, err := l.replayJournal(dir, damaged)
	if err != nil {
		return err
	}
	synced = max(synced, l.log.Synced())
	first, last := l.log.Bounds()
	if l.last == 0 && l.engine.LostWrites() == 0 && l.engine.Position().Partial == 0 {
		// Either the store is new, or only the note of its position is damaged. Applying a batch again does no harm.
		l.last = first - 1
		if last < first && l.hasKeys() {
			l.last = synced
		}
	}
	sound := true
	for l.last+1 >= first && l.last < last {
		e, err := l.log.Read(l.last + 1)
		if err != nil && !errors.Is(err, commitlog.ErrDamaged) {
			return err
		}
		// A damaged entry is kept if it can be parsed, since its values have their own checksums.
		b, parseErr := kv.ParseBatch(e.Data)
		if parseErr != nil {
			break
		} else if err != nil {
			sound = false
			damaged(fmt.Sprintf("commit %d in %s is damaged", e.Index, dir))
		}
		l.last++
		l.engine.Apply(l.last, b)
	}
	if l.last < l.engine.Position().Partial {
		return fmt.Errorf("the log of an unfinished commit: %w", ErrDamaged)
	}
	if l.last < max(synced, last) {
		sound = false
		damaged(fmt.Sprintf("the last %d commits in %s are lost to damage, so messages that they stored are missing and "+
			"messages that they acknowledged will be delivered again (what is left of the log is kept in %s)",
			max(synced, last)-l.last, dir, l.engine.DamagedDir()))
	}
	if !sound {
		if err := l.log.CopyTo(l.engine.DamagedDir()); err != nil {
			return err
		}
	}
	l.engine.Apply(l.last, kv.Batch{})
	if err := l.engine.Flush(); err != nil {
		return err
	}
	// After a failed sync, what was read here may have been only in the system's cache. Nothing may build on it.
	if err := l.log.Reset(l.last); err != nil {
		return err
	}
	return removeJournal(dir)
}

func (l *ownLog) hasKeys() (found bool) {
	l.engine.Scan("", "", func(string) bool { found = true; return false })
	return found
}

// Commit returns when the batch is synced and visible.
func (l *ownLog) Commit(b kv.Batch) error {
	if err := l.engine.AwaitRoom(b.Size()); err != nil {
		return err
	}
	data := b.Append(l.buf[:0])
	if cap(data) <= maxKeptBuffer {
		l.buf = data
	}
	if err := l.log.Append(commitlog.Entry{Index: l.last + 1, Data: data}); err != nil {
		l.engine.Fail(err)
		return err
	}
	l.last++
	l.engine.Apply(l.last, b)
	return nil
}

func (l *ownLog) Free() (int64, error) { return l.engine.Free() }

func (l *ownLog) Maintain() error {
	idle, err := l.engine.Maintain()
	if err != nil {
		return err
	}
	l.engine.Fail(l.log.Checkpoint())
	if idle {
		l.buf = nil
		l.engine.Fail(l.log.DropSpares())
	}
	return l.engine.Err()
}

func (l *ownLog) Close() error {
	err := l.engine.Close()
	if err == nil && l.engine.Err() == nil {
		err = l.log.Reset(l.last)
	}
	return errors.Join(err, l.log.Close())
}
