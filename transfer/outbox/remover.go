package outbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/postroad-mq/postroad/internal/folder"
)

// These begin the tokens of a sent file and of its ready marker, while they are set aside.
const (
	sentToken   = "sent-"
	markerToken = "ready-"
)

// A remover takes sent files out of an outbox, in steps from each of which a later scan can go on.
type remover struct {
	dir     *folder.Folder
	archive *folder.Folder // nil if sent files are deleted
	late    *lateWrites
	suffix  string // of ready markers
}

// markerAside is where a file's ready marker lies once the file's removal has begun.
func markerAside(name, token string) string {
	return path.Join(path.Dir(name), folder.PartName(markerToken+token))
}

// remove takes a file and its marker away. It fails with folder.ErrChanged or folder.ErrBeingWritten, and leaves the
// file, if a writer has come since it was read.
func (r remover) remove(ctx context.Context, f *file) error {
	token := f.version.Token()
	if r.archive != nil {
		if err := r.archive.Prepare(f.name); err != nil {
			return fmt.Errorf("in the archive %s: %w", r.archive.Path("."), err)
		}
	}
	if r.suffix != "" {
		if _, err := r.dir.SetAside(f.name+r.suffix, markerToken+token); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	aside, err := r.dir.SetAside(f.name, sentToken+token)
	if err != nil {
		return err
	}
	if err := r.finish(ctx, aside, f.name); err != nil {
		// Putting it back has given it another version, though it is no newer.
		if v, err := r.dir.Version(f.name); err == nil && v.Token() == token {
			f.version = v
		}
		return err
	}
	if r.suffix == "" {
		return nil
	}
	if err := r.dir.Remove(markerAside(f.name, token)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// finish deletes or archives a file that was set aside. If it cannot, or it is not what was sent, it puts it back.
func (r remover) finish(ctx context.Context, aside, name string) error {
	open, err := r.dir.CheckAside(aside, tokenOf(aside))
	if err == nil && r.archive != nil {
		err = r.dir.MoveTo(ctx, aside, r.archive, name)
	} else if err == nil {
		err = r.dir.Remove(aside)
	}
	if open != nil && err == nil && r.archive == nil {
		r.late.watch(open, name, tokenOf(aside))
	} else if open != nil {
		open.Close()
	}
	if err == nil {
		return nil
	}
	if err := r.dir.PutBack(aside, name); err != nil {
		return err
	}
	return err
}

// tokenOf returns the Version.Token in the name of a file that was set aside.
func tokenOf(aside string) string {
	token, _ := folder.PartToken(path.Base(aside))
	return strings.TrimPrefix(token, sentToken)
}

// sync makes the removals durable.
func (r remover) sync() error {
	if r.archive != nil {
		if err := r.archive.Sync(); err != nil {
			return err
		}
	}
	return r.dir.Sync()
}

func (r remover) close() {
	r.dir.Close()
	if r.archive != nil {
		r.archive.Close()
	}
}

// openRemover opens the outbox's folder and its archive.
func openRemover(opts *Options, late *lateWrites) (r remover, err error) {
	r.suffix, r.late = opts.ReadySuffix, late
	r.dir, err = folder.Location{Dir: opts.Dir, StateDir: opts.StateDir}.Open()
	if err != nil || opts.Archive == "" {
		return r, err
	}
	r.archive, err = folder.Location{Dir: opts.Archive, StateDir: opts.StateDir}.Open()
	if err != nil {
		return r, errors.Join(fmt.Errorf("its archive %s: %w", opts.Archive, err), r.dir.Close())
	}
	return r, nil
}
