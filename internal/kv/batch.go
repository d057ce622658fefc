package kv

import (
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/postroad-mq/postroad/internal/binenc"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A Change is a key and its value as it is stored, with its checksum. A nil value deletes the key.
type Change struct {
	Key    string
	Stored []byte
}

// Set returns the change that stores value. It may use the spare capacity of value for the checksum.
func Set(key string, value []byte) Change {
	return Change{key, binary.LittleEndian.AppendUint32(value, checksum(key, value))}
}

func checksum(key string, value []byte) uint32 {
	return crc32.Update(crc32.Checksum([]byte(key), castagnoli), castagnoli, value)
}

// Value returns the value without its checksum, or nil if it is deleted or damaged.
func (c Change) Value() []byte {
	end := len(c.Stored) - crc32.Size
	if end < 0 || binary.LittleEndian.Uint32(c.Stored[end:]) != checksum(c.Key, c.Stored[:end]) {
		return nil
	}
	return c.Stored[:end:end]
}

// Append encodes the change.
func (c Change) Append(b []byte) []byte {
	return binenc.AppendBytes(binenc.AppendBytes(b, c.Key), c.Stored)
}

// ParseChanges decodes changes that were appended one after another. Their values share the memory of b.
func ParseChanges(b []byte) (changes []Change, err error) {
	in := binenc.NewReader(b)
	for in.Len() > 0 {
		c := Change{in.Text(), in.Bytes()}
		if len(c.Stored) == 0 {
			c.Stored = nil
		}
		changes = append(changes, c)
	}
	return changes, in.Err()
}

// A Batch is what one commit changes.
type Batch struct {
	Changes []Change
	Freed   int64 // the bytes of the values that it deletes, which tells the engine when to reclaim space
}

// Size returns the bytes of the batch's keys and values.
func (b Batch) Size() (bytes int) {
	for _, c := range b.Changes {
		bytes += len(c.Key) + len(c.Stored)
	}
	return bytes
}

// Append encodes the batch.
func (b Batch) Append(to []byte) []byte {
	const lengthsBytes = 2 * binary.MaxVarintLen32
	to = slices.Grow(to, binary.MaxVarintLen64+b.Size()+len(b.Changes)*lengthsBytes)
	to = binenc.AppendInt(to, b.Freed)
	for _, c := range b.Changes {
		to = c.Append(to)
	}
	return to
}

// ParseBatch decodes a batch. Its values share the memory of b.
func ParseBatch(b []byte) (Batch, error) {
	in := binenc.NewReader(b)
	freed := in.Int()
	if in.Err() != nil {
		return Batch{}, in.Err()
	}
	changes, err := ParseChanges(in.Rest())
	return Batch{changes, freed}, err
}
