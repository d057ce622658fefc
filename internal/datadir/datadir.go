// Package datadir owns a node's data folder: its format version, whose it is, and the lock that keeps out a second
// process.
package datadir

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/postroad-mq/postroad/internal/durable"
)

// Format is the version of the layout and of every stored value. Opening a folder of an earlier format raises it.
const Format = 2

const (
	labelName = "node.json"
	lockName  = "lock"
	spareName = "spare" // holds room for the next label, so that a node starts on a full disk
	unitsName = "units"
	stateName = "state"
)

var errLocked = errors.New("locked")

// Dir is a locked data folder. It is safe for concurrent use.
type Dir struct {
	Node     string
	Replica  string // empty on a node that has none
	Path     string
	Store    uint64   // drawn when the folder is made, and again by a restore; never 0
	Starts   uint64   // how often the folder has been opened, this time included
	ResetKey [32]byte // lets a restarted node reset the connections of its predecessor

	lock     *os.File
	siblings []Sibling

	mu          sync.Mutex // guards the fields below, and the label on disk
	restored    bool
	formerNames []string
}

// A label is the content of node.json.
type label struct {
	Format   int    `json:"format"`
	Node     string `json:"node"`
	Replica  string `json:"replica,omitempty"`
	Store    uint64 `json:"store,string"`
	Starts   uint64 `json:"starts"`
	ResetKey []byte `json:"reset_key"`
	Restored bool   `json:"restored,omitempty"`

	FormerNames []string  `json:"former_names,omitempty"`
	Siblings    []Sibling `json:"older_siblings,omitempty"`
}

// Open opens or makes the data folder of a node, and counts one more start.
func Open(dir, node string) (*Dir, error) {
	d, err := lock(dir, node)
	if err != nil {
		return nil, err
	}
	err = d.readLabel()
	if err == nil {
		d.Starts++
		err = d.writeLabel()
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// Restore has fill write the content of a folder that must be empty or absent. The folder can only be opened once fill
// has succeeded, and is then marked as restored. If fill fails, what it wrote is removed.
func Restore(dir, node string, fill func(*Dir) error) error {
	d, err := lock(dir, node)
	if err != nil {
		return err
	}
	defer d.Close()
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if name := entry.Name(); name != lockName && name != spareName && name != "lost+found" {
			return fmt.Errorf("the data folder %s is not empty, and a restore never overwrites; move it aside first", dir)
		}
	}
	if err := fill(d); err != nil {
		return errors.Join(err, os.RemoveAll(filepath.Join(dir, unitsName)), os.RemoveAll(filepath.Join(dir, stateName)))
	}
	d.restored = true
	return d.writeLabel()
}

// lock locks the folder and returns it with a fresh identity.
func lock(dir, node string) (*Dir, error) {
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the data folder: %w; set `data` to a place that this user may write to", err)
	}
	f, err := os.OpenFile(filepath.Join(dir, lockName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("lock the data folder: %w; run the node as the user who owns it", err)
	}
	if err := lockFile(f); err != nil {
		_ = f.Close() // nothing was written
		if errors.Is(err, errLocked) {
			return nil, fmt.Errorf("the data folder %s is in use by another process: node %s is already running; "+
				"stop it first, or set `data` to another folder", dir, node)
		}
		return nil, fmt.Errorf("lock the data folder %s: %w; it must be on a local file system", dir, err)
	}
	d := &Dir{Node: node, Path: dir, lock: f}
	var store [8]byte
	_, _ = rand.Read(store[:]) // it cannot fail
	_, _ = rand.Read(d.ResetKey[:])
	d.Store = binary.BigEndian.Uint64(store[:]) | 1
	return d, nil
}

func (d *Dir) readLabel() error {
	path := filepath.Join(d.Path, labelName)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if replica, err := d.replicaWithin(); err != nil {
			return err
		} else if replica != "" {
			return d.checkReplica(replica)
		}
		if units, err := d.Units(); len(units) == 0 {
			d.siblings = findSiblings(d.Path, d.Node)
			return err
		}
		return fmt.Errorf("the data folder %s has units but no %s, as when a restore or a copy was cut short; "+
			"move the folder aside and restore again", d.Path, labelName)
	}
	if err != nil {
		return err
	}
	var l label
	damaged := json.Unmarshal(text, &l) != nil || l.Format < 1 || len(l.ResetKey) != len(d.ResetKey)
	switch {
	case l.Format > replicatedFormat || l.Format > Format && l.Replica == "":
		return fmt.Errorf("the data folder %s has format %d, and this release reads up to format %d; "+
			"run the newer release of postroad that wrote it", d.Path, l.Format, Format)
	case d.Replica != "" && (damaged || l.Node == ""):
		return fmt.Errorf("%s is damaged; move the folder aside and start the replica empty, and it copies the others' data", path)
	case damaged:
		return fmt.Errorf("%s is damaged; put back a copy of it, or move the folder aside and restore a backup", path)
	case l.Node != d.Node:
		return fmt.Errorf("the data folder %s belongs to node %q, not to %s; run that node, set `data` to another folder, "+
			"or hand it over with `postroad rename %[2]s %[3]s --data %[1]s`", d.Path, l.Node, d.Node)
	case l.Replica != d.Replica:
		return d.checkReplica(l.Replica)
	}
	d.Store, d.Starts, d.ResetKey, d.restored = l.Store, l.Starts, [32]byte(l.ResetKey), l.Restored
	d.formerNames, d.siblings = l.FormerNames, l.Siblings
	return nil
}

func (d *Dir) writeLabel() error {
	text, err := json.MarshalIndent(label{d.format(), d.Node, d.Replica, d.Store, d.Starts, d.ResetKey[:], d.restored, d.formerNames, d.siblings}, "", "  ")
	path, spare := filepath.Join(d.Path, labelName), filepath.Join(d.Path, spareName)
	if err == nil && durable.WriteFile(path, append(text, '\n'), 0o600) != nil {
		_ = os.Remove(spare)
		err = durable.WriteFile(path, append(text, '\n'), 0o600)
	}
	if info, statErr := os.Stat(spare); statErr != nil || info.Size() == 0 {
		_ = os.WriteFile(spare, text, 0o600) // into the room that the old label has left
	}
	if err != nil {
		return fmt.Errorf("write to the data folder: %w; check that its disk has room", err)
	}
	return nil
}

// UnitDir returns the folder of a unit. The unit makes it.
func (d *Dir) UnitDir(name string) string { return filepath.Join(d.Path, unitsName, name) }

// StateDir returns a folder for durable state outside the units. Its user makes it.
func (d *Dir) StateDir(name string) string { return filepath.Join(d.Path, stateName, name) }

// Units returns the sorted names of the units that exist on disk.
func (d *Dir) Units() (names []string, err error) {
	entries, err := os.ReadDir(filepath.Join(d.Path, unitsName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if info, err := os.Stat(d.UnitDir(entry.Name())); err == nil && info.IsDir() { // a link may lead to another disk
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// Restored reports whether the folder came from a backup, and ClearRestored has not been called since.
func (d *Dir) Restored() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.restored
}

// ClearRestored records that the node has dealt with the restore.
func (d *Dir) ClearRestored() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.restored = false
	return d.writeLabel()
}

// Close unlocks the folder.
func (d *Dir) Close() error { return d.lock.Close() }
