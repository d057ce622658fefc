// Package folder lands files in a folder that other programs watch, and reads files that they may still be writing.
//
// Landing has four steps, and each may cover many files, so that they share the syncs:
//
//  1. Part.Write, or Part.Add for each file of a group, fills a hidden temporary name.
//  2. Folder.Flush makes those parts durable.
//  3. Part.Place gives each its name by one rename, which never overwrites.
//  4. Folder.Sync makes the names durable.
//
// Nothing is written outside the folder, whatever symbolic links it holds. A Folder is for one goroutine.
package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/postroad-mq/postroad/internal/durable"
)

const (
	partPrefix = ".postroad-"
	partSuffix = ".part"

	// parallelSyncs is how many syncs wait at once. A file system merges those into one commit.
	parallelSyncs = 16
)

// ErrName marks a failure that lies in a file's name: other files can land, and this one never will.
var ErrName = errors.New("the name cannot be written")

// A Folder is an open folder.
type Folder struct {
	root    *os.Root
	changed map[string]bool // folders whose entries are not yet synced
}

// Open opens dir, and makes it if it is missing.
func Open(dir string) (*Folder, error) {
	if err := durable.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	return &Folder{root: root, changed: map[string]bool{}}, nil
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

// Sweep discards the parts whose tokens begin with prefix.
func (f *Folder) Sweep(prefix string) error {
	entries, err := f.List(".")
	for _, entry := range entries {
		if token, ok := PartToken(entry.Name()); ok && strings.HasPrefix(token, prefix) {
			err = errors.Join(err, f.Part(token).Discard())
		}
	}
	return err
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
	return f.each(names, os.O_WRONLY, func(err error) error { return err })
}

func (f *Folder) syncDirs(names []string) error {
	if runtime.GOOS == "windows" {
		return nil // It cannot sync a folder.
	}
	return f.each(names, os.O_RDONLY, func(err error) error {
		// An application may take a folder away as soon as it appears, and some network file systems cannot sync one.
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
			return nil
		}
		return err
	})
}

// each syncs every name, and passes each outcome through judge.
func (f *Folder) each(names []string, mode int, judge func(error) error) error {
	var group errgroup.Group
	group.SetLimit(parallelSyncs)
	for _, name := range names {
		group.Go(func() error {
			file, err := f.root.OpenFile(name, mode, 0)
			if err == nil {
				err = errors.Join(file.Sync(), file.Close())
			}
			return judge(err)
		})
	}
	return group.Wait()
}

// makeParents makes the folders above name, and adds them to made, which also spares making them twice.
func (f *Folder) makeParents(name string, made map[string]bool) error {
	dir := path.Dir(name)
	if made[dir] {
		return nil
	}
	if err := f.root.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	for ; !made[dir]; dir = path.Dir(dir) {
		made[dir] = true
	}
	return nil
}

// blameName wraps err in ErrName, unless it is a state of the machine that may pass.
func blameName(name string, err error) error {
	for _, passing := range []error{
		syscall.ENOSPC, syscall.EDQUOT, syscall.EIO, syscall.EROFS, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM,
		syscall.ESTALE, fs.ErrNotExist,
	} {
		if errors.Is(err, passing) {
			return err
		}
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err) // The system's text names the temporary file, which tells the user nothing.
	}
	return fmt.Errorf("%w: %q: %w", ErrName, name, err)
}
