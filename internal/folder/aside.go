package folder

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"syscall"
)

// SetAside renames a file to the temporary name for token, in the same folder, and returns that name. No program can
// then replace or open it, so what is checked afterwards still holds when it is removed.
func (f *Folder) SetAside(name, token string) (string, error) {
	aside := path.Join(path.Dir(name), PartName(token))
	f.changed[path.Dir(name)] = true
	return aside, f.root.Rename(name, aside)
}

// CheckAside fails with ErrChanged unless the file that was set aside has the given Version.Token, and with
// ErrBeingWritten if a program has it open for writing.
func (f *Folder) CheckAside(aside, token string) error {
	v, err := f.Version(aside)
	if err != nil {
		return err
	}
	if v.Token() != token {
		return ErrChanged
	}
	source, err := f.OpenSource(aside, v)
	if errors.Is(err, fs.ErrPermission) {
		return nil // Nothing more can be known of it.
	} else if err != nil {
		return err
	}
	return source.Close()
}

// PutBack gives a file that was set aside its name again, or a numbered one if that has been taken since.
func (f *Folder) PutBack(aside, name string) error {
	_, err := f.claim(name, func(free string) error { return renameNew(f.root, aside, f.root, free) })
	return err
}

// Remove removes a file.
func (f *Folder) Remove(name string) error {
	f.changed[path.Dir(name)] = true
	return f.root.Remove(name)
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
	part := &Part{folder: to, name: path.Base(aside)}
	if err := f.copyTo(ctx, aside, part, name); err != nil {
		return errors.Join(err, part.Discard())
	}
	return f.Remove(aside)
}

// copyTo lands a durable copy of a file.
func (f *Folder) copyTo(ctx context.Context, from string, part *Part, name string) error {
	file, err := f.root.OpenFile(from, os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	attrs := Attributes{ModTime: info.ModTime(), Executable: info.Mode()&0o100 != 0, Private: info.Mode()&0o077 == 0}
	if err := part.Write(ctx, 0, file, attrs); err != nil {
		return err
	}
	if err := part.folder.Flush(part); err != nil {
		return err
	}
	if _, err := part.Place(name); err != nil {
		return err
	}
	return part.folder.Sync()
}
