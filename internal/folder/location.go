package folder

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/internal/durable"
)

// movedName is the file by which an operator says that a folder has left its disk for good.
const movedName = ".postroad-moved"

// mountFiles is held while a mount point is read or stored. Inboxes that share a folder share that file, and Windows
// does not open a file while it is being replaced.
var mountFiles sync.RWMutex

// A Location is a folder that a node uses for years, and opens afresh for each piece of work because applications may
// replace it.
//
// When a disk or a share is not mounted, its path leads to the disk below, where files would be hidden and lost. So a
// Location remembers the mount point that the folder was under, and does not open while nothing is mounted there.
type Location struct {
	Dir      string
	FileMode fs.FileMode // of the files that land; 0 leaves it to the umask
	StateDir string      // where the mount point is remembered
}

// Open opens the folder, and makes it if it is missing from a disk that is there.
func (l Location) Open() (*Folder, error) {
	if err := l.checkMount(); err != nil {
		return nil, err
	}
	return openWithMode(l.Dir, l.FileMode)
}

func (l Location) checkMount() error {
	sum := blake3.Sum256([]byte(l.Dir))
	state := filepath.Join(l.StateDir, "mount-"+hex.EncodeToString(sum[:16]))
	mountFiles.RLock()
	stored, err := os.ReadFile(state)
	mountFiles.RUnlock()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	before := string(stored)
	resolved, mount, err := findMount(l.Dir)
	if err != nil || mount == before {
		return err
	}
	if before != "" && Within(resolved, before) && Within(before, mount) {
		moved := filepath.Join(l.Dir, movedName)
		if err := os.Remove(moved); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("its disk is no longer mounted at %s; mount it, or if it is gone for good create the file %s", before, moved)
		} else if err != nil {
			return err
		}
	}
	if err := durable.MkdirAll(l.StateDir, 0o700); err != nil {
		return err
	}
	mountFiles.Lock()
	defer mountFiles.Unlock()
	return durable.WriteFile(state, []byte(mount), 0o600)
}

// findMount returns dir without symbolic links, and the mount point that it lies under, or would if it were made.
func findMount(dir string) (resolved, mount string, err error) {
	resolved, err = filepath.EvalSymlinks(dir)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		resolved, mount, err = findMount(parent)
		return filepath.Join(resolved, filepath.Base(dir)), mount, err
	} else if err != nil {
		return "", "", err
	}
	info, err := os.Stat(resolved)
	if err != nil {
		return "", "", err
	}
	for mount = resolved; filepath.Dir(mount) != mount; mount = filepath.Dir(mount) {
		above, err := os.Stat(filepath.Dir(mount))
		if err != nil {
			return "", "", err
		}
		if statOf(above).device != statOf(info).device {
			break
		}
	}
	return resolved, mount, nil
}

// Within reports whether path is dir or lies below it. Both are absolute.
func Within(path, dir string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}
