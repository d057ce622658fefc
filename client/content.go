package client

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
)

// stampTick is how coarsely a file system may stamp writes.
const stampTick = 12 * time.Millisecond

// content is a body that can be read again from its start: bytes, with files set in between them.
type content struct {
	bytes io.ReaderAt
	files []sourceFile
	size  int64
	// digest identifies the bytes. With the files' paths and stamps it names the body without reading the files.
	digest []byte
}

// A sourceFile is a file as it was when it was added.
type sourceFile struct {
	at    int64 // how many of the content's own bytes come before it
	path  string
	stamp stamp
}

// A stamp changes whenever a file's content does.
type stamp struct{ size, modified, changed int64 }

func stampOf(info os.FileInfo) stamp {
	return stamp{size: info.Size(), modified: info.ModTime().UnixNano(), changed: changeTime(info)}
}

func (m *Message) fileName() string {
	if m.FileName != "" {
		return m.FileName
	}
	return filepath.Base(m.File)
}

// content returns m's body, and completes h from it.
func (m *Message) content(h *message.Header) (*content, error) {
	switch h.Kind {
	case message.Group:
		body, err := m.Group.content()
		h.Size = body.size
		return body, err
	case message.File:
		file, err := statFile(m.File, h)
		return &content{files: []sourceFile{file}, size: h.Size}, err
	}
	return &content{bytes: bytes.NewReader(m.Body), size: h.Size}, nil
}

// statFile notes a file's present state, and describes it in h.
func statFile(path string, h *message.Header) (sourceFile, error) {
	info, err := os.Stat(path)
	if err != nil {
		return sourceFile{}, fmt.Errorf("cannot send the file: %w", err)
	}
	if !info.Mode().IsRegular() {
		return sourceFile{}, fault.New(fault.Invalid, "%q is not a regular file", path).
			WithRemedy("send a folder's files one by one or as a group, and a stream as bytes")
	}
	h.Size, h.ModTime, h.Executable = info.Size(), info.ModTime(), info.Mode()&0o100 != 0
	path, err = filepath.Abs(path)
	return sourceFile{path: path, stamp: stampOf(info)}, err
}

func (b *content) readAll() ([]byte, error) {
	r := b.open()
	defer r.Close()
	data := make([]byte, b.size)
	return data, r.fill(data)
}

func (b *content) open() *contentReader { return &contentReader{bytes: b.bytes, files: b.files} }

type contentReader struct {
	bytes io.ReaderAt
	at    int64        // in bytes
	files []sourceFile // not yet finished
	file  *os.File     // files[0], once it is reached
	left  int64        // of file
}

// fill reads the next len(p) bytes. All that it returns of a file was read while that had its first stamp.
func (r *contentReader) fill(p []byte) error {
	for {
		if len(r.files) > 0 && r.files[0].at == r.at {
			n, err := r.readFile(p)
			p = p[n:]
			if err != nil || r.file != nil {
				return err
			}
			continue
		}
		if len(p) == 0 {
			return nil
		}
		n := int64(len(p))
		if len(r.files) > 0 {
			n = min(n, r.files[0].at-r.at)
		}
		if got, err := r.bytes.ReadAt(p[:n], r.at); int64(got) < n {
			return fmt.Errorf("cannot read the group's temporary file: %w", err)
		}
		r.at, p = r.at+n, p[n:]
	}
}

// readFile reads from the current file, and closes it if it then has no more.
func (r *contentReader) readFile(p []byte) (n int, err error) {
	source := &r.files[0]
	if r.file == nil {
		// A write in the same tick as the last one would leave the stamp as it is, so that tick must be over.
		if age := time.Since(time.Unix(0, source.stamp.modified)); age >= 0 && age < stampTick {
			time.Sleep(stampTick - age)
		}
		r.file, err = os.Open(source.path)
		if err != nil {
			return 0, fmt.Errorf("cannot send the file: %w", err)
		}
		r.left = source.stamp.size
	}
	n, err = io.ReadFull(r.file, p[:min(int64(len(p)), r.left)])
	short := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	info, statErr := r.file.Stat()
	err = errors.Join(err, statErr)
	if err != nil && !short {
		return 0, fmt.Errorf("cannot send the file: %w", err)
	}
	r.left -= int64(n)
	if short || stampOf(info) != source.stamp || r.left == 0 && hasMore(r.file) {
		return 0, fmt.Errorf("%w: %q changed while it was being sent, so nothing was put; "+
			"send it again once it is complete", ErrChanged, source.path)
	}
	if r.left == 0 {
		r.Close()
		r.files = r.files[1:]
	}
	return n, nil
}

// hasMore catches files whose size is not their length, such as those that a kernel makes up.
func hasMore(f *os.File) bool {
	n, _ := f.Read(make([]byte, 1))
	return n > 0
}

func (r *contentReader) Close() {
	if r.file != nil {
		r.file.Close()
		r.file = nil
	}
}
