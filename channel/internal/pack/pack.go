// Package pack compresses and enciphers the blocks that a channel carries: batches, chunks and calls.
//
// What it adds stands at the end of a block, so that one which is sent as it is needs no copy:
//
//	plain:      data | 0
//	compressed: data | length before (4 bytes) | codec
//	enciphered: one of those, sealed | counter (8 bytes)
package pack

import (
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/postroad-mq/postroad/plugins"
)

const (
	// MaxBlockBytes is the size of the largest block.
	MaxBlockBytes = 512 << 10
	// MaxOverhead is the most that packing adds.
	MaxOverhead = 1 + maxTagBytes + counterBytes

	maxTagBytes  = 128
	counterBytes = 8
	lengthBytes  = 4
)

var errMalformed = errors.New("a block is malformed or too large")

var buffers = sync.Pool{New: func() any { return new(make([]byte, 0, MaxBlockBytes+MaxOverhead)) }}

// Borrow lends use an empty buffer in which any block can be packed. All channels share these buffers.
func Borrow(use func(buf []byte)) {
	buf := buffers.Get().(*[]byte)
	defer buffers.Put(buf)
	use(*buf)
}

// Config describes one direction of a session.
type Config struct {
	Compression string        // auto, zstd, s2 or none; for packing only
	Plugin      plugins.Codec // takes the place of Compression
	Cipher      cipher.AEAD   // may be nil
	Metered     bool          // bytes cost more than time, so auto and zstd use a stronger level, and never give it up
	Now         func() time.Time
}

// A Packer packs or unpacks the blocks of one direction. It is safe for concurrent use.
type Packer struct {
	config Config

	mu        sync.Mutex // guards the fields below, and the cipher
	counter   uint64
	nonce     []byte
	autoCodec autoCodec
}

// New returns a packer, unless the cipher does not keep to what package plugins asks of it.
func New(config Config) (*Packer, error) {
	p := &Packer{config: config}
	if c := config.Cipher; c != nil {
		if c.NonceSize() < counterBytes || c.Overhead() > maxTagBytes {
			return nil, fmt.Errorf("it has a nonce of %d bytes and an overhead of %d, where at least %d and at most %d are needed",
				c.NonceSize(), c.Overhead(), counterBytes, maxTagBytes)
		}
		p.nonce = make([]byte, c.NonceSize())
	}
	return p, nil
}

// Pack overwrites block with its packed form, and returns that.
func (p *Packer) Pack(block []byte) []byte {
	block = p.compress(block)
	if p.config.Cipher == nil {
		return block
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counter++
	binary.LittleEndian.PutUint64(p.nonce, p.counter)
	return append(p.config.Cipher.Seal(block[:0], p.nonce, block, nil), p.nonce[:counterBytes]...)
}

// Unpack returns the block that was packed, if it has at most maxBytes. It may overwrite packed, and point into it.
func (p *Packer) Unpack(packed []byte, maxBytes int) ([]byte, error) {
	packed, err := p.decipher(packed)
	if err != nil {
		return nil, err
	}
	if len(packed) == 0 {
		return nil, errMalformed
	}
	maxBytes = min(maxBytes, MaxBlockBytes)
	data, id := packed[:len(packed)-1], codecID(packed[len(packed)-1])
	if id == plain && len(data) <= maxBytes {
		return data, nil
	}
	codec, end := p.codec(id), len(data)-lengthBytes
	if codec == nil || end < 0 || binary.LittleEndian.Uint32(data[end:]) > uint32(maxBytes) {
		return nil, errMalformed
	}
	block := make([]byte, binary.LittleEndian.Uint32(data[end:]))
	if err := codec.Decompress(block, data[:end]); err != nil {
		return nil, fmt.Errorf("a block does not decompress: %w", err)
	}
	return block, nil
}

func (p *Packer) decipher(packed []byte) ([]byte, error) {
	if p.config.Cipher == nil {
		return packed, nil
	}
	end := len(packed) - counterBytes
	if end < 0 {
		return nil, errMalformed
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	copy(p.nonce, packed[end:])
	block, err := p.config.Cipher.Open(packed[:0], p.nonce, packed[:end], nil)
	if err != nil {
		return nil, fmt.Errorf("a block does not decipher: %w", err)
	}
	return block, nil
}
