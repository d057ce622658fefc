package revision

import (
	"bytes"
	"compress/flate"
	"errors"
	"io"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/fault"
)

// minCopyBytes is the shortest line that is looked up in the base. Shorter ones cost less to send.
const minCopyBytes = 8

// Pack returns s as a compressed difference from base, which may be nil.
//
// The difference is a series of steps. Each has new bytes, and then the offset and length of bytes to copy from the
// base. It is found line by line, which also serves for certificates, as their random bytes hold line feeds.
func Pack(s, base *Signed) ([]byte, error) {
	old := base.body()
	offsets, at := map[string]int{}, 0
	for line := range bytes.Lines(old) {
		if _, seen := offsets[string(line)]; !seen && len(line) >= minCopyBytes {
			offsets[string(line)] = at
		}
		at += len(line)
	}
	var steps, added []byte
	from, length := 0, 0
	endStep := func() {
		steps = binenc.AppendUint(binenc.AppendUint(binenc.AppendBytes(steps, added), uint64(from)), uint64(length))
		added, length = added[:0], 0
	}
	for line := range bytes.Lines(s.Bytes) {
		if length > 0 && bytes.HasPrefix(old[from+length:], line) {
			length += len(line)
			continue
		}
		if length > 0 {
			endStep()
		}
		if offset, found := offsets[string(line)]; found {
			from, length = offset, len(line)
		} else {
			added = append(added, line...)
		}
	}
	endStep()
	return compress(steps)
}

func compress(steps []byte) ([]byte, error) {
	var packed bytes.Buffer
	w, err := flate.NewWriter(&packed, flate.DefaultCompression)
	if err != nil {
		return nil, err
	}
	_, err = w.Write(steps)
	err = errors.Join(err, w.Close())
	if packed.Len() > MaxPackedBytes {
		return nil, errTooLarge()
	}
	return packed.Bytes(), err
}

// Unpack reverses Pack, given the same base. It does not check the signature.
func Unpack(packed []byte, base *Signed) (*Signed, error) {
	steps, err := io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(packed)), MaxBytes+1))
	if len(steps) > MaxBytes {
		return nil, errTooLarge()
	}
	old, in := base.body(), binenc.NewReader(steps)
	var data []byte
	for in.Len() > 0 && len(data) <= MaxBytes {
		data = append(data, in.Bytes()...)
		from := in.Max(int64(len(old)))
		data = append(data, old[from:][:in.Max(int64(len(old))-from)]...)
	}
	if err != nil || in.Err() != nil {
		return nil, fault.New(fault.Invalid, "the revision is damaged")
	}
	return Decode(data)
}

// body is the base of a difference. Unlike the signature, it is the same wherever the hash is.
func (s *Signed) body() []byte {
	if s == nil {
		return nil
	}
	return s.Body
}
