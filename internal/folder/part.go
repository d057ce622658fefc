package folder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"time"

	"github.com/postroad-mq/postroad/internal/durable"
)

// maxUnsynced bounds the names that a group keeps in memory.
const maxUnsynced = 1024

// Attributes are what a file keeps besides its name and content.
type Attributes struct {
	ModTime    time.Time // zero: the time of writing
	Executable bool
	Private    bool // for its owner alone, whatever the folder's file mode
}

// A Part is a file, or a folder of files, under a temporary name.
type Part struct {
	folder   *Folder
	name     string
	unsynced []string
	dirs     map[string]bool
}

// Part returns the part for a token, which must be valid in a file name. It may exist from an earlier try.
func (f *Folder) Part(token string) *Part { return &Part{folder: f, name: PartName(token)} }

// Name returns the temporary name.
func (p *Part) Name() string { return p.name }

// Open reads what the part's file holds so far.
func (p *Part) Open() (*os.File, error) { return p.folder.root.Open(p.name) }

// Write makes the part a file with its first offset bytes as they are, followed by content.
func (p *Part) Write(ctx context.Context, offset int64, content io.Reader, attrs Attributes) error {
	file, err := p.folder.root.OpenFile(p.name, os.O_WRONLY|os.O_CREATE, p.createMode(attrs))
	if err != nil {
		return err
	}
	defer file.Close()
	// Not O_APPEND, which would rule out copying inside the kernel.
	if end, err := file.Seek(0, io.SeekEnd); err != nil {
		return err
	} else if end < offset {
		return fmt.Errorf("%s has been removed or cut short by another program; try again", p.name)
	} else if end > offset {
		if _, err := file.Seek(offset, io.SeekStart); err != nil {
			return err
		}
		if err := file.Truncate(offset); err != nil {
			return err
		}
	}
	return p.fill(ctx, file, p.name, content, attrs)
}

// Add makes the part a folder, and writes one more file into it. A name that it already holds gets a number.
func (p *Part) Add(ctx context.Context, name string, content io.Reader, attrs Attributes) error {
	name = localName(name)
	if err := CheckName(name); err != nil {
		return err
	}
	if p.dirs == nil {
		p.dirs = map[string]bool{}
		if err := p.folder.makeParents(path.Join(p.name, "any"), p.dirs); err != nil {
			return err
		}
	}
	inner := path.Join(p.name, name)
	var file *os.File
	err := p.folder.makeParents(inner, p.dirs)
	if err == nil {
		inner, err = p.folder.claim(inner, func(free string) (err error) {
			file, err = p.folder.root.OpenFile(free, os.O_WRONLY|os.O_CREATE|os.O_EXCL, p.createMode(attrs))
			return err
		})
	}
	if errors.Is(err, ErrInTheWay) { // another member is, and always will be
		return fmt.Errorf("%w: %q: the group has a file where this needs a folder", ErrName, name)
	} else if err != nil {
		return explain(name, err)
	}
	defer file.Close()
	if err := p.fill(ctx, file, inner, content, attrs); err != nil || len(p.unsynced) < maxUnsynced {
		return err
	}
	return p.folder.Flush(p)
}

func (p *Part) fill(ctx context.Context, file *os.File, name string, content io.Reader, attrs Attributes) error {
	for more := true; more; {
		if err := ctx.Err(); err != nil {
			return err
		}
		n, err := copyPiece(file, content)
		if err == nil {
			err = durable.Pace(file)
		}
		if err != nil {
			return err
		}
		more = n == durable.PaceBytes
	}
	if mode := p.folder.mode; mode != 0 && !attrs.Private {
		if attrs.Executable {
			mode = withExecute(mode)
		}
		if err := file.Chmod(mode); err != nil {
			return err
		}
	}
	if err := file.Close(); err != nil {
		return err
	}
	p.unsynced = append(p.unsynced, name)
	if attrs.ModTime.IsZero() {
		return nil
	}
	return durable.WhileHeld(func() error { return p.folder.root.Chtimes(name, time.Time{}, attrs.ModTime) })
}

// copyPiece copies up to durable.PaceBytes: inside the kernel from a file, and with no buffer from memory.
func copyPiece(file *os.File, content io.Reader) (int64, error) {
	if small, ok := content.(interface{ Len() int }); ok && small.Len() < durable.PaceBytes {
		return io.Copy(file, content)
	}
	return io.Copy(file, io.LimitReader(content, durable.PaceBytes))
}

// Place gives a flushed part its name, or a numbered one if that is taken, and returns the name that it got.
func (p *Part) Place(name string) (string, error) {
	if err := CheckName(name); err != nil {
		return "", err
	}
	f := p.folder
	if err := f.makeParents(name, f.changed); err != nil {
		return "", explain(name, err)
	}
	placed, err := f.claim(name, func(free string) error { return renameNew(f.root, p.name, f.root, free) })
	if err != nil {
		return "", explain(name, err)
	}
	return placed, nil
}

// Replace gives a flushed file its name, in place of any file that has it. A reader finds the old file or the new one.
func (p *Part) Replace(name string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	f := p.folder
	if err := f.makeParents(name, f.changed); err != nil {
		return explain(name, err)
	}
	return explain(name, durable.WhileHeld(func() error { return f.root.Rename(p.name, name) }))
}

// Discard removes the part, if it exists.
func (p *Part) Discard() error {
	return durable.WhileHeld(func() error { return p.folder.root.RemoveAll(p.name) })
}

// createMode is the mode that a file has while it is written, before the umask.
func (p *Part) createMode(a Attributes) fs.FileMode {
	mode := fs.FileMode(0o666)
	if a.Executable {
		mode = 0o777
	}
	if a.Private || p.folder.mode != 0 {
		mode &= 0o700
	}
	return mode
}
