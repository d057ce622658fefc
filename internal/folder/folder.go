// Package folder lands files in a folder that other programs watch, and reads files that they may still be writing.
//
// Landing has four steps, and each may cover many files, so that they share the syncs:
//
//  1. Part.Write, or Part.Add for each file of a group, fills a hidden temporary name.
//  2. Folder.Flush makes those parts durable.
//  3. Part.Place, which never overwrites, or Part.Replace gives each its name by one rename.
//  4. Folder.Sync makes the names durable.
//
// Nothing is written outside the folder, whatever symbolic links it holds. A Folder is for one goroutine.
package folder

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/postroad-mq/postroad/internal/durable"
)

const (
	partPrefix = ".postroad-"
	partSuffix = ".part"

	// parallelSyncs is how many syncs wait at once. A file system merges those into one commit.
	parallelSyncs = 16
)

var (
	// ErrName marks a failure that lies in a file's name: other files can land, and this one never will.
	ErrName = errors.New("the name cannot be written")
	// ErrInTheWay marks a file that can land once something is moved: a file or a link where it needs a folder, or a
	// folder that it would replace.
	ErrInTheWay = errors.New("something is in the way")
)

// A Folder is an open folder.
type Folder struct {
	root    *os.Root
	mode    fs.FileMode     // of the files that land; 0 leaves it to the umask
	changed map[string]bool // folders whose entries are not yet synced
}

// Open opens dir, and makes it if it is missing.
func Open(dir string) (*Folder, error) { return openWithMode(dir, 0) }

func openWithMode(dir string, mode fs.FileMode) (*Folder, error) {
	_, err := os.Lstat(dir)
	missing := errors.Is(err, fs.ErrNotExist)
	if err := durable.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	if runtime.GOOS == "windows" {
		mode = 0 // Files inherit their permissions there, and a mode could only make them read-only.
	}
	f := &Folder{root: root, mode: mode, changed: map[string]bool{}}
	if missing {
		if err := f.setFolderMode("."); err != nil {
			return nil, errors.Join(err, root.Close())
		}
	}
	return f, nil
}

// Path returns the whole path of a name in the folder.
func (f *Folder) Path(name string) string {
	return filepath.Join(f.root.Name(), filepath.FromSlash(name))
}

// Close releases the folder. It neither syncs nor discards.
func (f *Folder) Close() error { return f.root.Close() }

// PartName returns the temporary name for a token.
func PartName(token string) string { return partPrefix + token + partSuffix }

// PartToken undoes PartName, and reports whether name is a temporary one.
func PartToken(name string) (token string, ok bool) {
	token, ok = strings.CutPrefix(name, partPrefix)
	if !ok {
		return "", false
	}
	token, ok = strings.CutSuffix(token, partSuffix)
	if !ok {
		return "", false
	}
	return token, true
}

// Sweep discards the parts whose tokens are unwanted.
func (f *Folder) Sweep(unwanted func(token string) bool) error {
	var failures error
	for entry, err := range f.List(".") {
		if err != nil {
			return err
		}
		if token, ok := PartToken(entry.Name()); ok && unwanted(token) {
			failures = errors.Join(failures, f.Part(token).Discard())
		}
	}
	return failures
}

// Flush makes the parts, and their temporary names, durable.
func (f *Folder) Flush(parts ...*Part) error {
	var files []string
	dirs := []string{"."}
	for _, p := range parts {
		files = append(files, p.unsynced...)
		for dir := range p.dirs {
			dirs = append(dirs, dir)
		}
		p.unsynced, p.dirs = nil, nil
	}
	return errors.Join(f.syncFiles(files), f.syncDirs(dirs))
}

// Sync makes the names that were given or removed so far durable.
func (f *Folder) Sync() error {
	var dirs []string
	for dir := range f.changed {
		dirs = append(dirs, dir)
	}
	clear(f.changed)
	return f.syncDirs(dirs)
}

func (f *Folder) syncFiles(names []string) error {
	return each(names, func(name string) error { return syncIn(f.root, name, openToSync) })
}

func (f *Folder) syncDirs(names []string) error {
	return each(names, func(name string) error { return syncFolder(f.root, name) })
}

func each(names []string, sync func(name string) error) error {
	var group errgroup.Group
	group.SetLimit(parallelSyncs)
	for _, name := range names {
		group.Go(func() error { return sync(name) })
	}
	return group.Wait()
}

func syncIn(root *os.Root, name string, flag int) error {
	return durable.WhileHeld(func() error {
		file, err := root.OpenFile(name, flag, 0)
		if err != nil {
			return err
		}
		return errors.Join(file.Sync(), file.Close())
	})
}
