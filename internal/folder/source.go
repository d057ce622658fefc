package folder

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"syscall"

	"github.com/zeebo/blake3"
)

var (
	// ErrChanged says that a file is no longer the version that was asked for.
	ErrChanged = errors.New("the file changed while it was read")
	// ErrBeingWritten says that a program has a file open for writing.
	ErrBeingWritten = errors.New("a program has it open for writing")
)

// listChunk is how many entries of a folder are in memory at once.
const listChunk = 1024

// A Version tells one state of a file from every other that its name has had.
type Version struct {
	Size, ModNanos int64
	inode          uint64
	changeNanos    int64 // set by the system alone, so it differs even for a copy that keeps times and reuses the inode
}

// VersionOf returns the version that info describes.
func VersionOf(info fs.FileInfo) Version {
	s := statOf(info)
	return Version{Size: info.Size(), ModNanos: info.ModTime().UnixNano(), inode: s.inode, changeNanos: s.changeNanos}
}

// stat is what systems say of a file beyond fs.FileInfo, each in its own way.
type stat struct {
	device, inode, links uint64
	changeNanos          int64
}

// ID returns a short text that stands for this version of the named file.
func (v Version) ID(name string) string {
	sum := blake3.Sum256(fmt.Appendf(nil, "%d %d %d %d %s", v.Size, v.ModNanos, v.inode, v.changeNanos, name))
	return hex.EncodeToString(sum[:16])
}

// Token is like ID, but stays the same when the file gets another name, owner or permissions.
func (v Version) Token() string {
	v.changeNanos = 0
	return v.ID("")
}

// List yields the entries of a subfolder, or of ".", and ends at the first error. Unlike package fs, it takes names
// that are not UTF-8.
func (f *Folder) List(name string) iter.Seq2[fs.DirEntry, error] {
	return func(yield func(fs.DirEntry, error) bool) {
		dir, err := f.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			yield(nil, err)
			return
		}
		defer dir.Close()
		for err == nil {
			var entries []fs.DirEntry
			entries, err = dir.ReadDir(listChunk)
			for _, entry := range entries {
				if !yield(entry, nil) {
					return
				}
			}
		}
		if !errors.Is(err, io.EOF) {
			yield(nil, err)
		}
	}
}

// Version returns the present version of a name, without following a link.
func (f *Folder) Version(name string) (Version, error) {
	info, err := f.root.Lstat(name)
	if err != nil {
		return Version{}, err
	}
	return VersionOf(info), nil
}

// A Source reads one version of a file. It reaches io.EOF only if the file was that version throughout.
type Source struct {
	Attributes
	BirthNanos int64 // when the file was made; 0 if the system does not say
	Linked     bool  // it has other names too

	file    *os.File
	version Version
	left    int64
	writers writers
}

// OpenSource opens a file, and fails with ErrChanged unless it is the given version. It fails with
// ErrBeingWritten where the system can tell that.
func (f *Folder) OpenSource(name string, v Version) (*Source, error) {
	// Without O_NONBLOCK, a pipe that had taken the file's name would hold the call for ever.
	file, err := f.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if isLocked(err) {
		return nil, ErrBeingWritten
	} else if err != nil {
		return nil, err
	}
	s := &Source{file: file, version: v, left: v.Size}
	s.writers = writersOf(file)
	info, err := s.check() // second, so that it sees all that the last writer did
	if err == nil && s.writers == someWriters {
		err = ErrBeingWritten
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	s.Attributes = Attributes{ModTime: info.ModTime(), Executable: info.Mode()&0o100 != 0}
	s.BirthNanos, s.Linked = birthOf(file), statOf(info).links > 1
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

// writers is what the system says about programs that have a file open for writing.
type writers int

const (
	unknownWriters writers = iota // any would go on writing to a removed file, and not notice
	noWriters                     // or none that keeping the file open would help
	someWriters
)
