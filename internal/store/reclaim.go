package store

import (
	"context"
	"errors"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/dgraph-io/badger/v4"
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
	garbage atomic.Int64 // bytes freed since the last round
	seen    int64        // garbage, at the last Maintain
	logged  atomic.Int64 // bytes added to the value log since the last Maintain
	dueAt   time.Time    // since when a round has been put off
	wake    chan struct{}
}

func (r *reclaimer) start(ctx context.Context, s *Store) {
	if s.files.valueLogs > 2 {
		r.garbage.Add(idleGarbage) // the last run may have ended before its round
	}
	r.wake = make(chan struct{})
	s.background.Go(func() {
		for s.Err() == nil {
			select {
			case <-ctx.Done():
				return
			case <-r.wake:
			}
			r.garbage.Store(0)
			rest, err := s.reclaim(ctx)
			s.fail(err)
			select {
			case <-ctx.Done():
			case <-time.After(rest):
			}
		}
	})
}

// Maintain does the store's periodic upkeep. The committer calls it about once a second, between commits,
// and like Commit it may overlap with reads.
func (s *Store) Maintain() error {
	free, _ := s.Free() // a disk that cannot answer counts as full
	if s.reclaimer.due(time.Now(), free, s.ballast.Load()) {
		select {
		case s.reclaimer.wake <- struct{}{}:
		default:
		}
	}
	if s.writing.TryLock() {
		if s.unsynced {
			s.unsynced = false
			s.fail(s.witness.Sync())
		}
		_ = s.checkRoom(0) // only a write fails for lack of room
		s.restoreBallast()
		s.writing.Unlock()
	}
	if s.touched.Load() > 0 {
		s.shed(false)
	}
	return s.Err()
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
func (s *Store) reclaim(ctx context.Context) (rest time.Duration, err error) {
	defer catch(&err, debug.SetPanicOnFault(true))
	began := time.Now()
	if err := s.flush(); err != nil {
		return 0, err
	}
	var treeBytes int64
	for _, level := range s.db.Levels() {
		treeBytes += level.Size
	}
	if s.checkRoom(min(treeBytes, 256<<20)) == nil {
		if err := s.db.Flatten(1); err != nil {
			s.log.Warn("the store was not compacted", "dir", s.dir, "error", err)
		}
	}
	rest = 10 * time.Since(began)
	for ctx.Err() == nil && s.checkRoom(valueLogBytes/2) == nil {
		if err := mendNextToCollect(s.dir); err != nil {
			return rest, err
		}
		if err := s.collect(); errors.Is(err, badger.ErrNoRewrite) {
			break
		} else if err != nil {
			// Most likely a file that Badger cannot parse. It stays, and reads report what is damaged.
			s.log.Warn("the store's space was not reclaimed", "dir", s.dir, "error", err)
			break
		}
		s.shed(true)
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	return rest, s.files.scan(s.dir)
}

// flush moves the memtable down into the tree. Dropping a prefix is the only call that does so. It refuses writes
// meanwhile, and does nothing unless some key has the prefix.
func (s *Store) flush() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.checkRoom(memTableBytes) != nil {
		return nil
	}
	if err := s.writeToBadger([]change{{[]byte(lowestKey), appendChecksum([]byte(lowestKey), nil)}}, 1); err != nil {
		return err
	}
	s.mapped.RLock()
	defer s.mapped.RUnlock()
	return s.db.DropPrefix([]byte(lowestKey))
}

func (s *Store) collect() error {
	if collectBetweenCommits {
		s.writing.Lock()
		defer s.writing.Unlock()
	}
	s.collecting.Lock()
	defer s.collecting.Unlock()
	s.mapped.RLock()
	defer s.mapped.RUnlock()
	return s.db.RunValueLogGC(0.5)
}
