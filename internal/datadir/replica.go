package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/postroad-mq/postroad/internal/durable"
)

// The folders of a unit.
const (
	StoreName = "store"
	SpoolName = "spool"
)

// replicatedFormat is the format of a replica's folder, and of the node's folder that holds it. A release without
// replicas refuses both.
const replicatedFormat = 3

// OpenReplica opens or makes the folder of one replica, which lies in the node's data folder.
func OpenReplica(dir, node, replica string) (*Dir, error) {
	// An empty replica would join a group that was founded elsewhere, and the messages would stay behind unseen.
	if single, found := labelOf(dir); found && single.Replica == "" {
		return nil, fmt.Errorf("%s holds the data of %s as a single node; run `postroad replica init` on this machine to convert it, "+
			"or move the folder aside if it is not wanted", dir, single.Node)
	}
	return openReplica(dir, node, replica)
}

func openReplica(dir, node, replica string) (*Dir, error) {
	d, err := lock(filepath.Join(dir, replica), node)
	if err != nil {
		return nil, err
	}
	d.Replica = replica
	err = d.readLabel()
	if err == nil {
		err = d.writeLabel()
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// Convert is OpenReplica that first moves a single node's data, if dir holds any, into the replica's folder. It can be
// run again if it was cut short.
func Convert(dir, node, replica string) (*Dir, error) {
	if _, err := os.Stat(filepath.Join(dir, labelName)); errors.Is(err, fs.ErrNotExist) {
		return OpenReplica(dir, node, replica)
	}
	single, err := lock(dir, node)
	if err != nil {
		return nil, err
	}
	defer single.Close()
	single.Replica = replica
	if owner, _ := labelOf(dir); owner.Replica == "" {
		single.Replica = ""
	}
	if err := single.readLabel(); err != nil {
		return nil, err
	}
	d, err := openReplica(dir, node, replica)
	if err != nil {
		return nil, err
	}
	if err := d.takeOver(single); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Dir) takeOver(single *Dir) error {
	if single.Replica == "" {
		if _, err := os.Stat(filepath.Join(d.Path, unitsName)); !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("both %s and %s hold data; move aside the one that is not wanted", single.Path, d.Path)
		}
		d.Store, d.Starts, d.ResetKey = single.Store, single.Starts, single.ResetKey
		d.restored, d.formerNames = single.restored, single.formerNames
		if err := d.writeLabel(); err != nil {
			return err
		}
		single.Replica = d.Replica // from here on, no single node starts from the folder
		if err := single.writeLabel(); err != nil {
			return err
		}
	}
	for _, name := range []string{unitsName, stateName, "versions"} {
		if err := os.Rename(filepath.Join(single.Path, name), filepath.Join(d.Path, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%w; move that folder yourself, and run this again", err)
		}
	}
	return errors.Join(durable.SyncDir(d.Path), durable.SyncDir(single.Path))
}

// MarkRestored has the node's next start treat the folder as one that came from a backup.
func (d *Dir) MarkRestored() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.restored = true
	return d.writeLabel()
}

func (d *Dir) format() int {
	if d.Replica != "" {
		return replicatedFormat
	}
	return Format
}

// checkReplica refuses a folder that belongs to another replica than this one, which may be none.
func (d *Dir) checkReplica(owner string) error {
	switch {
	case owner == d.Replica:
		return nil
	case d.Replica == "":
		return fmt.Errorf("the data folder %s belongs to replica %s of node %s; put `replicas` back in the network file, "+
			"or restore a backup into an empty folder to make a single node", d.Path, owner, d.Node)
	case owner == "":
		return fmt.Errorf("%s is the data folder of a single node; move it up to %s, and run `postroad replica init`",
			d.Path, filepath.Dir(d.Path))
	}
	return fmt.Errorf("the data folder %s belongs to replica %s, not to %s; a replica must never start from another's copy, "+
		"so move the folder aside and start it empty", d.Path, owner, d.Replica)
}

// replicaWithin returns a replica whose folder lies in this one, or "".
func (d *Dir) replicaWithin() (string, error) {
	entries, err := os.ReadDir(d.Path)
	for _, entry := range entries {
		if l, ok := labelOf(filepath.Join(d.Path, entry.Name())); ok && l.Replica != "" {
			return l.Replica, nil
		}
	}
	return "", err
}
