package delta

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/postroad-mq/postroad/internal/binenc"
)

// Apply writes the target, which must have exactly size bytes. Whatever delta holds, it writes no more than that.
func Apply(ctx context.Context, out io.Writer, base File, delta io.Reader, size int64) error {
	var first [1]byte
	if _, err := io.ReadFull(delta, first[:]); err != nil || first[0] != format {
		return errors.Join(ErrMalformed, err)
	}
	unpacked, err := zstd.NewReader(delta, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(zstdWindowBytes))
	if err != nil {
		return err
	}
	defer unpacked.Close()
	r := sectionReader{in: bufio.NewReader(unpacked), base: newPages(base)}
	for r.position < size {
		if err := ctx.Err(); err != nil {
			return err
		}
		section, err := r.next(min(size-r.position, sectionBytes))
		if r.base.err != nil {
			return r.base.err
		} else if err != nil {
			return fmt.Errorf("%w: %w", ErrMalformed, err)
		}
		if _, err := out.Write(section); err != nil {
			return err
		}
	}
	if _, err := r.in.ReadByte(); !errors.Is(err, io.EOF) {
		return fmt.Errorf("%w: it goes on after %d bytes", ErrMalformed, size)
	}
	return nil
}

var errInstruction = errors.New("an instruction is empty, or leads outside the base or its section")

type sectionReader struct {
	in   *bufio.Reader
	base *pages

	position              int64 // in the target
	shift                 int64 // of the last copy
	instructions, section []byte
}

// next returns the next section, which must have size bytes. It is good until the next call.
func (r *sectionReader) next(size int64) ([]byte, error) {
	length, err := binary.ReadUvarint(r.in)
	if err != nil {
		return nil, err
	} else if length > maxInstructionBytes {
		return nil, errInstruction
	}
	r.instructions = slices.Grow(r.instructions[:0], int(length))[:length]
	if _, err := io.ReadFull(r.in, r.instructions); err != nil {
		return nil, err
	}
	r.section = slices.Grow(r.section[:0], int(size))[:size]
	rest := r.section
	for in := binenc.NewReader(r.instructions); in.Len() > 0; {
		literal := in.Max(int64(len(rest)))
		copied := in.Max(int64(len(rest)) - literal)
		r.shift += in.Int()
		// Only the last instruction of a section may copy nothing.
		if in.Err() != nil || copied < minCopyBytes && (copied > 0 || literal == 0 || in.Len() > 0) {
			return nil, errInstruction
		}
		if _, err := io.ReadFull(r.in, rest[:literal]); err != nil {
			return nil, err
		}
		r.position, rest = r.position+literal, rest[literal:]
		for copied > 0 {
			n := int64(copy(rest[:copied], r.base.from(r.position+r.shift)))
			if n == 0 {
				return nil, errInstruction
			}
			r.position, rest, copied = r.position+n, rest[n:], copied-n
		}
	}
	if len(rest) > 0 {
		return nil, io.ErrUnexpectedEOF
	}
	return r.section, nil
}
