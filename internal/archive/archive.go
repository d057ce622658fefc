// Package archive frames the stream of a backup, so that one that was cut short, changed or reordered is refused.
//
// After a first line, each frame is a kind, a length (4 bytes, little endian), the payload, and the CRC32C of every
// frame so far. A frame of kind 0 ends the archive.
package archive

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
)

const (
	magic           = "postroad backup 1\n"
	maxPayloadBytes = 64 << 20
)

// Errors of Reader.
var (
	ErrForeign   = errors.New("this is not an archive that `postroad backup` wrote; if it is compressed, unpack it first")
	ErrTruncated = errors.New("the archive is cut short; copy it again, or use another backup")
	ErrDamaged   = errors.New("the archive is damaged; copy it again, or use another backup")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A Writer writes an archive.
type Writer struct {
	out *bufio.Writer // it keeps its first error, so only the last write of a frame is checked
	sum uint32
}

// NewWriter starts an archive.
func NewWriter(w io.Writer) *Writer {
	out := bufio.NewWriterSize(w, 64<<10)
	_, _ = out.WriteString(magic)
	return &Writer{out: out}
}

// Write writes a frame, whose kind must not be 0.
func (w *Writer) Write(kind byte, payload []byte) error {
	if len(payload) > maxPayloadBytes {
		return fmt.Errorf("a frame of %d bytes is too large for an archive", len(payload))
	}
	head := binary.LittleEndian.AppendUint32([]byte{kind}, uint32(len(payload)))
	w.sum = crc32.Update(crc32.Update(w.sum, castagnoli, head), castagnoli, payload)
	_, _ = w.out.Write(head)
	_, _ = w.out.Write(payload)
	_, err := w.out.Write(binary.LittleEndian.AppendUint32(nil, w.sum))
	return err
}

// Close marks the archive as complete.
func (w *Writer) Close() error {
	if err := w.Write(0, nil); err != nil {
		return err
	}
	return w.out.Flush()
}

// A Reader reads an archive.
type Reader struct {
	in      *bufio.Reader
	started bool
	sum     uint32
	buf     []byte
}

// NewReader reads the archive in r.
func NewReader(r io.Reader) *Reader { return &Reader{in: bufio.NewReaderSize(r, 64<<10)} }

// Next returns the next frame, whose payload is valid until the next call. At a proper end it returns io.EOF.
func (r *Reader) Next() (kind byte, payload []byte, err error) {
	if !r.started {
		r.started = true
		if line, err := r.take(len(magic)); errors.Is(err, ErrTruncated) || err == nil && string(line) != magic {
			return 0, nil, ErrForeign
		} else if err != nil {
			return 0, nil, err
		}
	}
	head, err := r.take(5)
	if err != nil {
		return 0, nil, err
	}
	kind, size := head[0], binary.LittleEndian.Uint32(head[1:])
	if size > maxPayloadBytes {
		return 0, nil, ErrDamaged
	}
	r.sum = crc32.Update(r.sum, castagnoli, head)
	payload, err = r.take(int(size) + crc32.Size)
	if err != nil {
		return 0, nil, err
	}
	r.sum = crc32.Update(r.sum, castagnoli, payload[:size])
	if r.sum != binary.LittleEndian.Uint32(payload[size:]) {
		return 0, nil, ErrDamaged
	}
	if kind != 0 {
		return kind, payload[:size], nil
	}
	_, err = r.in.Peek(1)
	if err == nil {
		err = ErrDamaged
	}
	return 0, nil, err
}

func (r *Reader) take(n int) ([]byte, error) {
	r.buf = slices.Grow(r.buf[:0], n)[:n]
	_, err := io.ReadFull(r.in, r.buf)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = ErrTruncated
	}
	return r.buf, err
}
