// Package data is a replica's copy of the node's units. It applies committed entries to their engines, and keeps each
// body for as long as a key or an entry refers to it.
//
// Entries only set and delete keys, whatever those held. So a key may be given a value from a later entry, as a copy
// or a repair does, and is right again once that entry has been applied.
package data

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/durable"
	"github.com/postroad-mq/postroad/internal/kv"
	"github.com/postroad-mq/postroad/internal/spool"
	"github.com/postroad-mq/postroad/internal/wake"
)

// checkpointBytes is how much is applied before a checkpoint is due. It bounds what a start reads from the log.
const checkpointBytes = 11 << 20

var errClosed = errors.New("the replica's stores are closed")

// Options describe a Data.
type Options struct {
	Dir     *datadir.Dir
	Applied uint64 // every unit has the entries up to this one
	Copies  func(unit string) spool.Copies
	Damaged func(text string) // hears of damage that opening a unit finds
	Log     *slog.Logger
}

// Data is safe for concurrent use. Its locks are taken in the order in which they are listed.
type Data struct {
	opts  Options
	holds holds
	// CheckpointDue is notified when much has been applied since the last Checkpoint.
	CheckpointDue wake.Signal

	paused sync.Mutex // held to apply an entry, or to keep all entries waiting

	applying  sync.Mutex // held to change an engine; guards unflushed, and changes to applied
	applied   atomic.Uint64
	unflushed int

	opening sync.Mutex // held to add a unit; guards closed
	closed  bool
	units   atomic.Pointer[map[string]*Unit]
}

// New opens no unit yet, so that the bodies of the log's entries can be held first.
func New(opts Options) *Data {
	d := &Data{opts: opts, holds: holds{until: map[Body]uint64{}}, CheckpointDue: wake.New()}
	d.applied.Store(opts.Applied)
	d.units.Store(&map[string]*Unit{})
	return d
}

// OpenStored opens every unit that has a folder.
func (d *Data) OpenStored() error {
	stored, err := d.opts.Dir.Units()
	for i := 0; i < len(stored) && err == nil; i++ {
		_, err = d.Unit(stored[i])
	}
	return err
}

// Find returns a unit if it is open, or nil.
func (d *Data) Find(name string) *Unit { return (*d.units.Load())[name] }

// Unit returns a unit, and opens or creates it if need be.
func (d *Data) Unit(name string) (*Unit, error) {
	if u := d.Find(name); u != nil {
		return u, nil
	}
	d.opening.Lock()
	defer d.opening.Unlock()
	if u := d.Find(name); u != nil {
		return u, nil
	} else if d.closed {
		return nil, errClosed
	}
	u, err := d.openUnit(name)
	if err != nil {
		return nil, err
	}
	units := maps.Clone(*d.units.Load())
	units[name] = u
	d.units.Store(&units)
	return u, nil
}

// Units returns the open units, by name.
func (d *Data) Units() []*Unit {
	return slices.SortedFunc(maps.Values(*d.units.Load()), func(a, b *Unit) int { return strings.Compare(a.Name, b.Name) })
}

// Hold keeps the bodies of an entry until an entry with its index has been applied.
func (d *Data) Hold(e *pb.Entry) {
	for _, b := range BodiesOf(e) {
		d.holds.add(b, e.GetIndex())
	}
}

// Applied returns the index of an entry that every later read sees.
func (d *Data) Applied() uint64 { return d.applied.Load() }

// Seen returns the index of the last entry that any earlier read may have seen.
func (d *Data) Seen() uint64 {
	d.applying.Lock()
	defer d.applying.Unlock()
	return d.applied.Load()
}

// Apply applies the next committed entry.
func (d *Data) Apply(e *pb.Entry) error {
	d.paused.Lock()
	defer d.paused.Unlock()
	var u *Unit
	var batch kv.Batch
	if HasBatch(e) {
		var err error
		u, batch, err = d.prepare(e.GetData())
		if err != nil {
			return fmt.Errorf("apply entry %d: %w", e.GetIndex(), err)
		}
	}
	d.applying.Lock()
	if u != nil && e.GetIndex() > u.Opened.Whole {
		u.Engine.Apply(e.GetIndex(), batch)
	}
	d.applied.Store(e.GetIndex())
	d.unflushed += len(e.GetData())
	if d.unflushed >= checkpointBytes {
		d.CheckpointDue.Notify()
	}
	d.applying.Unlock()

	for _, c := range batch.Changes {
		if hash, ok := hashIn(c.Key); ok && c.Stored == nil {
			u.Spool.Collect(hash)
		}
	}
	for _, b := range d.holds.release(e.GetIndex()) {
		if holder := d.Find(b.Unit); holder != nil {
			holder.Spool.Collect(b.Hash)
		}
	}
	return nil
}

// prepare decodes an entry, and waits until its unit has room for it.
func (d *Data) prepare(entry []byte) (*Unit, kv.Batch, error) {
	name, batch, err := decode(entry)
	if err != nil {
		return nil, kv.Batch{}, err
	}
	u, err := d.Unit(name)
	if err != nil {
		return nil, kv.Batch{}, err
	}
	return u, batch, u.Engine.AwaitRoom(len(entry))
}

// Import stores changes that are not in the log. No entry is applied meanwhile, and fetch must return the keys as they
// were at the entry that it is told, or later. The changes last from the next Checkpoint.
func (d *Data) Import(fetch func(applied uint64) (unit string, changes []kv.Change, err error)) error {
	d.paused.Lock()
	defer d.paused.Unlock()
	name, changes, err := fetch(d.Applied())
	if err != nil || len(changes) == 0 {
		return err
	}
	u, err := d.Unit(name)
	if err != nil {
		return err
	}
	batch := kv.Batch{Changes: changes}
	if err := u.Engine.AwaitRoom(batch.Size()); err != nil {
		return err
	}
	d.applying.Lock()
	defer d.applying.Unlock()
	u.Engine.Apply(d.Applied(), batch)
	return nil
}

// Checkpoint writes all that is applied to Badger, and returns the last entry of that and the units that now have it.
func (d *Data) Checkpoint() (flushed uint64, unitNames []string, err error) {
	d.applying.Lock()
	flushed, units := d.Applied(), d.Units()
	for _, u := range units {
		u.Engine.Apply(flushed, kv.Batch{})
	}
	d.unflushed = 0
	select {
	case <-d.CheckpointDue: // this one serves that request
	default:
	}
	d.applying.Unlock()
	for _, u := range units {
		if err := u.Engine.Flush(); err != nil {
			return 0, nil, err
		}
		unitNames = append(unitNames, u.Name)
	}
	return flushed, unitNames, nil
}

// Maintain does the engines' upkeep, and returns the room on the fullest disk. Call it about once a second.
func (d *Data) Maintain() (free int64, err error) {
	free = math.MaxInt64
	for _, u := range d.Units() {
		if _, err := u.Engine.Maintain(); err != nil {
			return 0, fmt.Errorf("unit %s: %w", u.Name, err)
		}
		room, err := u.Engine.Free()
		if err != nil {
			return 0, err
		}
		free = min(free, room)
	}
	if free == math.MaxInt64 {
		return durable.FreeDisk(d.opts.Dir.Path)
	}
	return free, nil
}

// Close closes every unit. Nothing may use them any more.
func (d *Data) Close() (err error) {
	d.opening.Lock()
	defer d.opening.Unlock()
	d.closed = true
	for _, u := range d.Units() {
		err = errors.Join(err, u.close())
	}
	return err
}

// Exists reports whether a data folder has any store.
func Exists(dir *datadir.Dir) (bool, error) {
	units, err := dir.Units()
	return slices.ContainsFunc(units, func(name string) bool {
		_, err := os.Stat(filepath.Join(dir.UnitDir(name), datadir.StoreName))
		return err == nil
	}), err
}

// Erase removes the stores and spools of a data folder. The units' own folders stay, since they may be other disks.
func Erase(dir *datadir.Dir) error {
	units, err := dir.Units()
	for _, name := range units {
		unit := dir.UnitDir(name)
		err = errors.Join(err, os.RemoveAll(filepath.Join(unit, datadir.StoreName)), os.RemoveAll(filepath.Join(unit, datadir.SpoolName)),
			durable.SyncDir(unit))
	}
	return err
}
