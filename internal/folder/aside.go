package folder

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"syscall"

	"github.com/postroad-mq/postroad/internal/durable"
)

// SetAside renames a file to the temporary name for token, in the same folder, and returns that name. No program can
// then replace or open it, so what is checked afterwards still holds when it is removed.
func (f *Folder) SetAside(name, token string) (string, error) {
	aside := path.Join(path.Dir(name), PartName(token))
	f.changed[path.Dir(name)] = true
	return aside, f.root.Rename(name, aside)
}

// CheckAside fails with ErrChanged unless the file that was set aside has the given Version.Token, and with
// ErrBeingWritten if a program has it open for writing. Where the system cannot tell that, it returns the file, open.
func (f *Folder) CheckAside(aside, token string) (*Removed, error) {
	v, err := f.Version(aside)
	if err != nil {
		return nil, err
	}
	if v.Token() != token {
		return nil, ErrChanged
	}
	source, err := f.OpenSource(aside, v)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, nil // Nothing more can be known of it.
	case err != nil:
		return nil, err
	case source.writers == unknownWriters && !source.Linked: // Another name would keep whatever is written.
		return &Removed{source.file}, nil
	}
	return nil, source.Close()
}

// PutBack gives a file that was set aside its name again, or a numbered one if that has been taken since.
func (f *Folder) PutBack(aside, name string) error {
	_, err := f.claim(name, func(free string) error { return renameNew(f.root, aside, f.root, free) })
	return err
}

// Remove removes a file.
func (f *Folder) Remove(name string) error {
	f.changed[path.Dir(name)] = true
	return durable.WhileHeld(func() error { return f.root.Remove(name) })
}

// MoveTo moves a file that was set aside into another folder, as name or a numbered one. Sync both folders afterwards.
func (f *Folder) MoveTo(ctx context.Context, aside string, to *Folder, name string) error {
	if err := to.makeParents(name, to.changed); err != nil {
		return err
	}
	_, err := to.claim(name, func(free string) error { return renameNew(f.root, aside, to.root, free) })
	if errno, ok := errors.AsType[syscall.Errno](err); !ok || errno != errOtherDisk {
		return err
	}
	file, err := f.root.Open(aside)
	if err != nil {
		return err
	}
	part := &Part{folder: to, name: path.Base(aside)}
	if err := errors.Join(part.landCopy(ctx, file, name), file.Close()); err != nil {
		return err
	}
	return f.Remove(aside)
}
