package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"syscall"
)

// Prepare makes the folders above name, and finds out whether a file could land in them.
func (f *Folder) Prepare(name string) error {
	if err := f.makeParents(name, f.changed); err != nil {
		return explain(name, err)
	}
	if seemsWritable(f.Path(path.Dir(name))) {
		return nil
	}
	// That answer leaves out the process's capabilities, so only an attempt is sure.
	probe := path.Join(path.Dir(name), PartName("probe"))
	file, err := f.root.Create(probe)
	if err != nil {
		return &fs.PathError{Op: "write to", Path: path.Dir(name), Err: errors.Unwrap(err)}
	}
	return errors.Join(file.Close(), f.Remove(probe))
}

// CheckSameDisk fails unless a part can be renamed into the prepared folder above name.
func (f *Folder) CheckSameDisk(name string) error {
	top, err := f.root.Stat(".")
	if err != nil {
		return err
	}
	sub, err := f.root.Stat(path.Dir(name))
	if err == nil && statOf(sub).device != statOf(top).device {
		return fmt.Errorf("%s lies on another file system than the folder above it", path.Dir(name))
	}
	return err
}

// CheckReplaceable fails if name is a folder, which no file can replace.
func (f *Folder) CheckReplaceable(name string) error {
	if info, err := f.root.Lstat(name); err == nil && info.IsDir() {
		return fmt.Errorf("%w: %q is a folder", ErrInTheWay, name)
	}
	return nil
}

// makeParents makes the folders above name, and adds them to made, which also spares making them twice.
func (f *Folder) makeParents(name string, made map[string]bool) error {
	dir := path.Dir(name)
	if made[dir] {
		return nil
	}
	if dir != "." {
		if err := f.makeParents(dir, made); err != nil {
			return err
		}
		if err := f.makeFolder(dir); err != nil {
			return err
		}
	}
	made[dir] = true
	return nil
}

func (f *Folder) makeFolder(dir string) error {
	err := f.root.Mkdir(dir, 0o777)
	if err == nil {
		return f.setFolderMode(dir)
	}
	if info, err := f.root.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%w: %q is not a folder, or is a link that leads out", ErrInTheWay, dir)
	}
	return err
}

// setFolderMode makes a new folder follow the file mode. It keeps the set-group-id bit that the folder has inherited,
// unless a sandbox forbids that bit, as systemd's RestrictSUIDSGID does.
func (f *Folder) setFolderMode(dir string) error {
	if f.mode == 0 {
		return nil
	}
	info, err := f.root.Stat(dir)
	if err != nil {
		return err
	}
	mode := withExecute(f.mode) | 0o700
	err = f.root.Chmod(dir, mode|info.Mode()&fs.ModeSetgid)
	if errors.Is(err, fs.ErrPermission) {
		return f.root.Chmod(dir, mode)
	}
	return err
}

// withExecute lets all who may read also execute.
func withExecute(mode fs.FileMode) fs.FileMode { return mode | mode&0o444>>2 }

// explain wraps err in ErrName if the file system refuses the name itself. Any other failure may pass.
func explain(name string, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok && refusesName(errno) {
		return fmt.Errorf("%w: %q: %w", ErrName, name, errno) // The rest of err names the temporary file.
	}
	if errors.Is(err, ErrInTheWay) {
		return fmt.Errorf("%q cannot be written: %w", name, err)
	}
	return err
}
