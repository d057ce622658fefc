package delta

import (
	"context"
	"encoding/binary"
	"math/bits"
)

const (
	keyBytes  = 24 // of the base, by which a place in it is found
	minStride = 16
	// The table has at most 1<<blockBits entries of four bytes: 32 MiB.
	blockBits = 23
	blockMask = 1<<blockBits - 1
)

// An index finds places in the base by their first bytes. It holds one place in each stride, which grows with the base.
// A run that the two files share is found at any of those, and then followed in both directions.
type index struct {
	stride int64    // a power of two
	table  []uint32 // more bits of the key's hash, and the number of its block plus one; 0 is empty
	shift  int
}

func newIndex(ctx context.Context, base File) (*index, error) {
	size, stride := base.Size(), int64(minStride)
	for size/stride >= blockMask {
		stride *= 2
	}
	tableBits := min(bits.Len64(uint64(size/stride))+1, blockBits)
	x := &index{stride: stride, table: make([]uint32, 1<<tableBits), shift: 64 - tableBits}
	step := max(stride, 1<<20)
	buf := make([]byte, 1<<20+keyBytes)
	for start := int64(0); start < size; start += step {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		data := buf[:min(int64(len(buf)), size-start)]
		if err := readFull(base, data, start); err != nil {
			return nil, err
		}
		for i := int64(0); i < step && i+keyBytes <= int64(len(data)); i += stride {
			hash := hashKey(data[i:])
			x.table[hash>>x.shift] = checkBits(hash) | uint32((start+i)/stride+1)
		}
	}
	return x, nil
}

// find returns a place at which the base probably has the first keyBytes of b.
func (x *index) find(b []byte) (offset int64, ok bool) {
	hash := hashKey(b)
	entry := x.table[hash>>x.shift]
	return int64(entry&blockMask-1) * x.stride, entry != 0 && entry&^blockMask == checkBits(hash)
}

func checkBits(hash uint64) uint32 { return uint32(hash) &^ blockMask }

// hashKey has no seed, so that a delta is the same after a restart and its transfer can resume.
func hashKey(b []byte) uint64 {
	mix := func(a, b uint64) uint64 {
		high, low := bits.Mul64(a^0x9e3779b97f4a7c15, b^0xc2b2ae3d27d4eb4f)
		return high ^ low
	}
	word := binary.LittleEndian.Uint64
	return mix(mix(word(b), word(b[8:])), word(b[16:]))
}
