// Package plugins lets a program add codecs and ciphers to Postroad's channels.
//
// Register them and then call cli.Main. A channel names them in its `compression` and `extra_cipher` keys.
// Each batch of messages and each chunk of a file is compressed, then enciphered, and then sent inside TLS.
// examples/plugin is a complete program.
package plugins

import (
	"crypto/cipher"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"
)

// A Codec compresses blocks of up to 512 KiB, each on its own. Its methods are called from many goroutines at once,
// and must not keep their arguments.
type Codec interface {
	// Compress appends the compressed form of src to dst. After an error, src is sent as it is.
	Compress(dst, src []byte) ([]byte, error)
	// Decompress fills dst, which is as long as the sender says the block was. src comes from the network: it must
	// fail if src holds more or less than that, and must not take memory by what src declares.
	Decompress(dst, src []byte) error
}

// A Cipher is an authenticated cipher. Each direction of each session gets a key of its own, derived from TLS.
type Cipher interface {
	// KeySize returns the length of a key in bytes.
	KeySize() int
	// New returns the cipher for a key. Its nonce must have at least 8 bytes, and its overhead at most 128.
	// It is used by one goroutine at a time, and never with the same nonce twice.
	New(key []byte) (cipher.AEAD, error)
}

var (
	mu      sync.Mutex // guards both maps
	codecs  = map[string]Codec{}
	ciphers = map[string]Cipher{}
)

// RegisterCodec makes a codec available under a name of up to 64 lower-case letters, digits, '-', '_' and '.'.
// It panics if the name is invalid, built in or taken.
func RegisterCodec(name string, codec Codec) { register(codecs, name, codec) }

// RegisterCipher makes a cipher available. The rules for its name are those of RegisterCodec.
func RegisterCipher(name string, cipher Cipher) { register(ciphers, name, cipher) }

func register[T comparable](registry map[string]T, name string, plugin T) {
	mu.Lock()
	defer mu.Unlock()
	var none T
	switch {
	case plugin == none:
		panic(fmt.Sprintf("plugins: %q is nil", name))
	case !regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]{0,63}$`).MatchString(name):
		panic(fmt.Sprintf("plugins: %q is not a valid name; use up to 64 lower-case letters, digits, '-', '_' and '.'", name))
	case registry[name] != none || slices.Contains([]string{"auto", "zstd", "s2", "none"}, name):
		panic(fmt.Sprintf("plugins: the name %q is taken; choose another", name))
	}
	registry[name] = plugin
}

// Codecs returns a copy of the registered codecs, by name.
func Codecs() map[string]Codec {
	mu.Lock()
	defer mu.Unlock()
	return maps.Clone(codecs)
}

// Ciphers returns a copy of the registered ciphers, by name.
func Ciphers() map[string]Cipher {
	mu.Lock()
	defer mu.Unlock()
	return maps.Clone(ciphers)
}
