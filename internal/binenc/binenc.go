// Package binenc reads and writes the varints and counted strings that records, frames and stored values are made of.
package binenc

import (
	"encoding/binary"
	"errors"
	"math"
)

// ErrMalformed reports input that ends early or holds an impossible value.
var ErrMalformed = errors.New("truncated or malformed data")

// AppendUint appends v as a varint.
func AppendUint(b []byte, v uint64) []byte { return binary.AppendUvarint(b, v) }

// AppendInt appends v as a zig-zag varint.
func AppendInt(b []byte, v int64) []byte { return binary.AppendVarint(b, v) }

// AppendBytes appends v's length and then v.
func AppendBytes[T string | []byte](b []byte, v T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(v))), v...)
}

// AppendBool appends one byte.
func AppendBool(b []byte, v bool) []byte {
	if v {
		return append(b, 1)
	}
	return append(b, 0)
}

// A Reader takes values from the front of a buffer. After the first failure every method returns a zero value,
// so a decoder checks Err once, at the end.
type Reader struct {
	rest   []byte
	failed bool
}

// NewReader reads b. The slices that the Reader returns point into b.
func NewReader(b []byte) Reader { return Reader{rest: b} }

// Err returns ErrMalformed if any read has failed.
func (r *Reader) Err() error {
	if r.failed {
		return ErrMalformed
	}
	return nil
}

// Fail marks the input as malformed.
func (r *Reader) Fail() { r.rest, r.failed = nil, true }

// Len returns the number of unread bytes.
func (r *Reader) Len() int { return len(r.rest) }

// Uint reads a varint.
func (r *Reader) Uint() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.Fail()
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

// Int reads a zig-zag varint.
func (r *Reader) Int() int64 {
	v := r.Uint()
	return int64(v>>1) ^ -int64(v&1)
}

// Max reads a varint that must not exceed limit.
func (r *Reader) Max(limit int64) int64 {
	v := r.Uint()
	if v > uint64(limit) {
		r.Fail()
		return 0
	}
	return int64(v)
}

// Size reads a varint that must fit an int64.
func (r *Reader) Size() int64 { return r.Max(math.MaxInt64) }

// Count reads the length of a list whose items take at least a byte each, so it is safe to allocate by.
func (r *Reader) Count() int { return int(r.Max(int64(len(r.rest)))) }

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if b := r.Take(1); len(b) == 1 {
		return b[0]
	}
	return 0
}

// Bool reads what AppendBool wrote.
func (r *Reader) Bool() bool { return r.Byte() != 0 }

// Take reads exactly n bytes.
func (r *Reader) Take(n int) []byte {
	if n > len(r.rest) {
		r.Fail()
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

// Bytes reads what AppendBytes wrote.
func (r *Reader) Bytes() []byte { return r.Take(r.Count()) }

// Text reads what AppendBytes wrote, as a string.
func (r *Reader) Text() string { return string(r.Bytes()) }

// Rest reads everything that is left.
func (r *Reader) Rest() []byte { return r.Take(len(r.rest)) }
