package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postroad-mq/postroad/internal/durable"
)

// Rename hands the data folder of the stopped node from to the node to, and moves it to that node's place. It never
// overwrites, and can be run again if it was cut short.
func Rename(fromDir, from, toDir, to string) error {
	owner, ok := ownerOf(fromDir)
	if !ok || owner != from && owner != to {
		return fmt.Errorf("%s is not a data folder of node %s; check the name, or say where the folder is with --data", fromDir, from)
	}
	moves := filepath.Clean(fromDir) != filepath.Clean(toDir)
	if _, err := os.Lstat(toDir); moves && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s already has the data folder %s, and a rename never overwrites; "+
			"once `postroad queue ls` shows that it holds no messages, stop the node, move that folder aside and rename again", to, toDir)
	}
	d, err := lock(fromDir, owner)
	if err != nil {
		return err
	}
	err = d.readLabel()
	if err == nil && owner == from {
		d.Node, d.formerNames = to, append(slices.DeleteFunc(d.formerNames, func(name string) bool { return name == to }), from)
		err = d.writeLabel()
	}
	if err := errors.Join(err, d.Close()); err != nil || !moves { // Windows moves no folder with an open file
		return err
	}
	if err := durable.MkdirAll(filepath.Dir(toDir), 0o700); err != nil {
		return err
	}
	if err := durable.Rename(fromDir, toDir); err != nil {
		return fmt.Errorf("%w; move the folder there yourself, which completes the rename", err)
	}
	return errors.Join(durable.SyncDir(filepath.Dir(toDir)), durable.SyncDir(filepath.Dir(fromDir)))
}

// FormerNames returns the names that the node had before Rename, until ClearFormerNames.
func (d *Dir) FormerNames() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.formerNames)
}

// ClearFormerNames records that no stored message bears a former name any more.
func (d *Dir) ClearFormerNames() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.formerNames = nil
	return d.writeLabel()
}

// A Sibling is the data folder of another node.
type Sibling struct {
	Node string `json:"node"`
	Path string `json:"path"`
}

// OlderSiblings returns the other nodes' folders that lay beside this one when it was made, and still do. If the
// network file has lost such a node, this node may be that one under a new name.
func (d *Dir) OlderSiblings() []Sibling {
	return slices.DeleteFunc(slices.Clone(d.siblings), func(s Sibling) bool {
		owner, _ := ownerOf(s.Path)
		return owner != s.Node
	})
}

// maxSiblings bounds what a label remembers where many nodes share a machine.
const maxSiblings = 64

// findSiblings looks wherever the folder would lie if the node had another name.
func findSiblings(dir, node string) (siblings []Sibling) {
	at := strings.LastIndex(dir, node)
	if at < 0 {
		return nil
	}
	parent := filepath.Dir(dir[:at] + "x")
	_, below, _ := strings.Cut(dir[at:], string(filepath.Separator))
	entries, err := os.ReadDir(parent)
	if err != nil {
		return nil // a node needs no right to list that folder
	}
	for _, entry := range entries {
		path := filepath.Join(parent, entry.Name(), below)
		if owner, ok := ownerOf(path); ok && owner != node {
			siblings = append(siblings, Sibling{owner, path})
		}
		if len(siblings) == maxSiblings {
			break
		}
	}
	return siblings
}

func ownerOf(dir string) (node string, ok bool) {
	l, ok := labelOf(dir)
	return l.Node, ok
}

func labelOf(dir string) (l label, ok bool) {
	text, err := os.ReadFile(filepath.Join(dir, labelName))
	if err != nil || json.Unmarshal(text, &l) != nil {
		return label{}, false
	}
	return l, l.Node != ""
}
