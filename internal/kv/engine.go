// Package kv is a unit's keys and values, kept in Badger. It is the only package that knows Badger.
//
// An engine makes nothing durable in time for a commit. Its owner writes each batch to a log first, and then applies
// it here under the log's index. Reads see the batch at once, and a background flush takes it to Badger. After a crash
// the owner applies again what came after the engine's Position.
//
// Every value carries a CRC32C of its key and itself. A value that fails it in two reads is damaged. Any other error
// concludes nothing about the data: it takes the engine out of service, until it is closed and opened again.
//
// Keys that start with the byte 0x00 or 0xFF are the engine's own.
package kv

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/wake"
)

var (
	// ErrDamaged reports a value that is not what was written.
	ErrDamaged = errors.New("stored value fails its checksum")
	// ErrDiskFull reports an engine that did not open on a full disk, and so may well be sound.
	ErrDiskFull = errors.New("the disk is full")
)

// closeTimeout is how long Close waits for Badger after a failure. Badger tries a failed write again for ever.
const closeTimeout = 3 * time.Second

// Options describe an engine.
type Options struct {
	Dir string
	Log *slog.Logger
	// Damaged hears of damage that Open finds and can go on after.
	Damaged func(text string)
	// Flushed hears, in the background, that Badger has every batch up to an index. Its error fails the engine.
	Flushed func(index uint64) error
}

// A Position says how much of the owner's log Badger has.
type Position struct {
	Whole   uint64 // it has every batch up to this index
	Partial uint64 // and parts of those up to this one, which must be applied again before the engine is used
}

// Engine is safe for concurrent use, but calls of Apply must not overlap.
// Locks are taken in this order: writing, mu, and then those of the database.
type Engine struct {
	*failure
	opts Options
	room *room
	db   *database

	writing sync.Mutex // held to write to Badger, which one goroutine at a time may do

	mu        sync.Mutex // guards this group
	recent    recent
	applied   uint64 // the index of the last batch
	position  Position
	unflushed int // the bytes applied since the last flush began
	turnover  turnover
	idle      bool          // nothing was applied since the last Maintain
	flushed   chan struct{} // closed and replaced after each flush

	flushDue  wake.Signal
	reclaimer reclaimer
	ahead     chan span

	background     sync.WaitGroup
	stopBackground context.CancelFunc
}

// Open opens or creates an engine in a folder that exists.
func Open(opts Options) (*Engine, error) {
	e := &Engine{
		failure: &failure{failed: make(chan struct{})}, opts: opts, room: newRoom(opts.Dir, opts.Log), recent: newRecent(),
		flushed: make(chan struct{}), flushDue: wake.New(), ahead: make(chan span, maxAheadWaiting),
		reclaimer: reclaimer{wake: make(chan struct{})},
	}
	var err error
	e.db, e.position, err = openDatabase(opts, e.room, e.failure)
	if err != nil {
		// A disk that fills while Badger opens shows as a fault in a mapped file, just as damage does.
		if free, freeErr := durable.FreeDisk(opts.Dir); freeErr == nil && free < MinFree {
			return nil, fmt.Errorf("%w (%w)", ErrDiskFull, err)
		}
		return nil, err
	}
	e.applied = e.position.Whole
	if e.db.files.valueLogs > 2 {
		e.reclaimer.garbage.Add(idleGarbage) // the last run may have ended before its round
	}
	e.room.restoreBallast()
	var ctx context.Context
	ctx, e.stopBackground = context.WithCancel(context.Background())
	e.background.Go(func() { e.flushWhenDue(ctx) })
	e.background.Go(func() { e.reclaimWhenDue(ctx) })
	e.background.Go(func() { e.serveReadAhead(ctx) })
	return e, nil
}

// Close flushes and closes the engine. Snapshots must have been closed. If Badger is stuck after a failure, Close
// leaves it to finish in the background, and until then the folder cannot be opened again.
func (e *Engine) Close() error {
	e.stopBackground()
	done := make(chan error, 1)
	go func() {
		e.background.Wait()
		var err error
		if e.Err() == nil {
			err = e.Flush()
		}
		done <- errors.Join(err, e.db.close())
	}()
	select {
	case err := <-done:
		return err
	case <-e.failed:
	}
	select {
	case err := <-done:
		return err
	case <-time.After(closeTimeout):
		return fmt.Errorf("the store in %s does not close: %w", e.opts.Dir, e.Err())
	}
}

// Position returns how much of the log Badger has.
func (e *Engine) Position() Position {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.position
}

// LostWrites returns how many of Badger's synced transactions were gone at the start, because its log was damaged.
func (e *Engine) LostWrites() uint64 { return e.db.lostWrites }

// DamagedDir returns the folder in which damaged bytes are kept for an operator. It may not exist yet.
func (e *Engine) DamagedDir() string { return filepath.Join(e.opts.Dir, "damaged") }

// Get returns a key's value, or nil if there is none. Any error but ErrDamaged has failed the engine.
func (e *Engine) Get(key string) ([]byte, error) {
	e.mu.Lock()
	c, ok := e.recent.get(key)
	e.mu.Unlock()
	var value []byte
	if ok {
		value = c.Value()
	} else {
		var err error
		c, value, err = e.db.read(key, newest)
		if err != nil {
			return nil, e.failWith(err)
		}
	}
	if value == nil && c.Stored != nil {
		return nil, e.keepAside(c)
	}
	return value, nil
}

// keepAside saves the bytes of a damaged value, and returns the error that reports it.
func (e *Engine) keepAside(c Change) error {
	path := filepath.Join(e.DamagedDir(), fmt.Sprintf("%.48x-%08x", c.Key, checksum(c.Key, c.Stored)))
	err := durable.MkdirAll(e.DamagedDir(), 0o700)
	if err == nil {
		err = durable.WriteFile(path, c.Stored, 0o600)
	}
	if err != nil {
		return e.failWith(fmt.Errorf("keep a damaged value: %w", err))
	}
	return fmt.Errorf("%w (its bytes are kept in %s)", ErrDamaged, path)
}

// Scan visits the keys with the prefix, in order, starting at from, until visit returns false. visit must not use the
// engine. If the scan cannot go on, the engine fails, so that nothing is committed that was concluded from half of it.
func (e *Engine) Scan(prefix, from string, visit func(key string) bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.Fail(e.db.scan(&e.recent, prefix, from, newest, visit))
}

// Free returns the bytes that the disk can still take, once Badger has everything.
func (e *Engine) Free() (int64, error) {
	free, err := e.room.free()
	e.mu.Lock()
	defer e.mu.Unlock()
	return max(free-int64(e.recent.bytes()), 0), err
}

// Maintain does the periodic upkeep. Call it about once a second. It reports whether nothing was applied since then.
func (e *Engine) Maintain() (idle bool, err error) {
	e.mu.Lock()
	idle, e.idle = e.idle, true
	if idle && e.unflushed >= idleFlushBytes {
		e.flushDue.Notify()
	}
	e.mu.Unlock()
	free, err := e.Free()
	if err != nil {
		return idle, e.failWith(err)
	}
	if e.reclaimer.due(time.Now(), free, e.room.ballast.Load()) {
		select {
		case e.reclaimer.wake <- struct{}{}:
		default:
		}
	}
	e.room.adjustBallast()
	if e.writing.TryLock() {
		e.Fail(e.db.witness.Sync())
		e.writing.Unlock()
	}
	e.db.shedLeftovers()
	return idle, e.Err()
}
