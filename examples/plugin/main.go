// Command plugin is postroad with two plug-ins: the codec lz4 and the cipher sm4-gcm.
package main

import (
	"crypto/cipher"
	"errors"
	"slices"

	"github.com/emmansun/gmsm/sm4"
	"github.com/pierrec/lz4/v4"

	"github.com/postroad-mq/postroad/cmd/cli"
	"github.com/postroad-mq/postroad/plugins"
)

func init() {
	plugins.RegisterCodec("lz4", lz4Codec{})
	plugins.RegisterCipher("sm4-gcm", sm4GCM{})
}

func main() { cli.Main() }

// lz4Codec uses LZ4's block format, which never writes past the buffer that it is given.
type lz4Codec struct{}

func (lz4Codec) Compress(dst, src []byte) ([]byte, error) {
	bound := lz4.CompressBlockBound(len(src))
	dst = slices.Grow(dst, bound)
	n, err := lz4.CompressBlock(src, dst[len(dst):len(dst)+bound], nil)
	return dst[:len(dst)+n], err
}

func (lz4Codec) Decompress(dst, src []byte) error {
	n, err := lz4.UncompressBlock(src, dst)
	if err == nil && n != len(dst) {
		return errors.New("lz4: the block is shorter than declared")
	}
	return err
}

// sm4GCM is the SM4 block cipher in Galois/Counter Mode.
type sm4GCM struct{}

func (sm4GCM) KeySize() int { return 16 }

func (sm4GCM) New(key []byte) (cipher.AEAD, error) {
	block, err := sm4.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}
