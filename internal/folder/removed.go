package folder

import (
	"context"
	"errors"
	"io"
	"os"
)

// A Removed is a file that has lost its name, and is kept open because a program may still be writing to it.
type Removed struct{ file *os.File }

// Version returns the file's present version.
func (r *Removed) Version() (Version, error) {
	info, err := r.file.Stat()
	if err != nil {
		return Version{}, err
	}
	return VersionOf(info), nil
}

// Restore lands a durable copy of the file, as name or a numbered one.
func (r *Removed) Restore(ctx context.Context, to *Folder, name string) error {
	v, err := r.Version()
	if err != nil {
		return err
	}
	if _, err := r.file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return to.Part("restore-"+v.ID(name)).landCopy(ctx, r.file, name)
}

// Close lets the system free the file.
func (r *Removed) Close() error { return r.file.Close() }

// landCopy takes the part through all steps of landing, as a copy of file. It leaves no part behind.
func (p *Part) landCopy(ctx context.Context, file *os.File, name string) (err error) {
	defer func() { err = errors.Join(err, p.Discard()) }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	attrs := Attributes{ModTime: info.ModTime(), Executable: info.Mode()&0o100 != 0, Private: info.Mode()&0o077 == 0}
	if err := p.Write(ctx, 0, file, attrs); err != nil {
		return err
	}
	if err := p.folder.Flush(p); err != nil {
		return err
	}
	if _, err := p.Place(name); err != nil {
		return err
	}
	return p.folder.Sync()
}
