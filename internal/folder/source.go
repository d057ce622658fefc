package folder

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"

	"github.com/zeebo/blake3"
)

// ErrChanged says that a file is no longer the version that was asked for.
var ErrChanged = errors.New("the file changed while it was read")

// A Version tells one state of a file from every other that its name has had.
type Version struct {
	Size, ModNanos int64
	inode          uint64
	changeNanos    int64 // set by the system alone, so it differs even for a copy that keeps times and reuses the inode
}

// VersionOf returns the version that info describes.
func VersionOf(info fs.FileInfo) Version {
	v := Version{Size: info.Size(), ModNanos: info.ModTime().UnixNano()}
	v.inode, v.changeNanos = identity(info)
	return v
}

// ID returns a short text that stands for this version of the named file.
func (v Version) ID(name string) string {
	sum := blake3.Sum256(fmt.Appendf(nil, "%d %d %d %d %s", v.Size, v.ModNanos, v.inode, v.changeNanos, name))
	return hex.EncodeToString(sum[:16])
}

// Token is like ID, but stays the same when the file is renamed.
func (v Version) Token() string {
	v.changeNanos = 0
	return v.ID("")
}

// List returns the entries of a subfolder, or of ".". Unlike package fs, it takes names that are not UTF-8.
func (f *Folder) List(name string) ([]fs.DirEntry, error) {
	dir, err := f.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.ReadDir(-1)
}

// Has reports whether name is that version of a file.
func (f *Folder) Has(name string, v Version) bool {
	info, err := f.root.Lstat(name)
	return err == nil && VersionOf(info) == v
}

// A Source reads one version of a file. It reaches io.EOF only if the file was that version throughout.
type Source struct {
	Attributes
	file    *os.File
	version Version
	left    int64
}

// OpenSource opens a file, and fails with ErrChanged unless it is the given version.
func (f *Folder) OpenSource(name string, v Version) (*Source, error) {
	// Without O_NONBLOCK, a pipe that had taken the file's name would hold the call for ever.
	file, err := f.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	s := &Source{file: file, version: v, left: v.Size}
	info, err := s.check()
	if err != nil {
		file.Close()
		return nil, err
	}
	s.Attributes = Attributes{ModTime: info.ModTime(), Executable: info.Mode()&0o100 != 0}
	return s, nil
}

func (s *Source) check() (fs.FileInfo, error) {
	info, err := s.file.Stat()
	if err == nil && VersionOf(info) != s.version {
		err = ErrChanged
	}
	return info, err
}

func (s *Source) Read(p []byte) (int, error) {
	if s.left == 0 {
		if _, err := s.check(); err != nil {
			return 0, err
		}
		return 0, io.EOF
	}
	n, err := s.file.Read(p[:min(int64(len(p)), s.left)])
	s.left -= int64(n)
	if errors.Is(err, io.EOF) {
		err = ErrChanged
	}
	return n, err
}

// Close closes the file.
func (s *Source) Close() error { return s.file.Close() }

// SetAside renames a file to the temporary name for token, in the same folder, and returns that name.
func (f *Folder) SetAside(name, token string) (string, error) {
	aside := path.Join(path.Dir(name), PartName(token))
	f.changed[path.Dir(name)] = true
	return aside, f.root.Rename(name, aside)
}

// RemoveAside removes a file that was set aside under its version's Token. If another file had taken its name just
// before, that one was set aside instead; it then goes back, as name or a numbered one.
//
// Checking first and removing by name would lose a file that arrived between the two.
func (f *Folder) RemoveAside(aside, token, name string) error {
	info, err := f.root.Lstat(aside)
	if err != nil {
		return err
	}
	if VersionOf(info).Token() == token {
		return f.root.Remove(aside)
	}
	_, err = f.claim(name, func(free string) error { return renameNew(f.root, aside, free) })
	return err
}

// Remove removes a file.
func (f *Folder) Remove(name string) error { return f.root.Remove(name) }
