// Package password makes and checks the password hashes of the network file: argon2id and bcrypt.
package password

import (
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/crypto/argon2"
	"golang.org/x/crypto/bcrypt"
)

// Limits on a password, and on what checking one may cost.
const (
	MaxBytes       = 4096
	MaxMemoryBytes = 256 << 20

	maxPasses      = 16
	maxBcryptCost  = 15
	maxBcryptBytes = 72 // bcrypt ignores the rest
)

// The cost of a new hash.
const (
	memoryKiB  = 19 << 10
	passes     = 2
	bcryptCost = 10
)

const costFormat = "m=%d,t=%d,p=%d"

var encoding = base64.RawStdEncoding

// Argon2id returns a new hash of password.
func Argon2id(password string) string {
	salt := make([]byte, 16)
	rand.Read(salt)
	key := argon2.IDKey([]byte(password), salt, passes, memoryKiB, 1, 32)
	return fmt.Sprintf("$argon2id$v=19$"+costFormat+"$%s$%s",
		memoryKiB, passes, 1, encoding.EncodeToString(salt), encoding.EncodeToString(key))
}

// Bcrypt returns a new hash of password.
func Bcrypt(password string) (string, error) {
	if len(password) > maxBcryptBytes {
		return "", fmt.Errorf("bcrypt takes passwords of up to %d bytes; use argon2id, or a shorter password", maxBcryptBytes)
	}
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcryptCost)
	return string(hash), err
}

// A Hash is a password hash whose cost lies within the limits.
type Hash struct {
	bcrypt []byte // or else the rest is set

	memoryKiB, passes uint32
	threads           uint8
	salt, key         []byte
}

var errMalformed = errors.New("this is not a whole argon2id or bcrypt hash; make one with `postroad user hash`, and put it in quotes")

// Parse reads a hash. Its errors never repeat text, which may be a password.
func Parse(text string) (Hash, error) {
	if strings.HasPrefix(text, "$2") {
		return parseBcrypt([]byte(text))
	}
	parts := strings.Split(text, "$")
	if len(parts) != 6 || parts[0] != "" || parts[1] != "argon2id" || parts[2] != "v=19" {
		return Hash{}, errMalformed
	}
	var h Hash
	var costErr, saltErr, keyErr error
	_, costErr = fmt.Sscanf(parts[3], costFormat, &h.memoryKiB, &h.passes, &h.threads)
	h.salt, saltErr = encoding.DecodeString(parts[4])
	h.key, keyErr = encoding.DecodeString(parts[5])
	switch {
	case errors.Join(costErr, saltErr, keyErr) != nil, parts[3] != fmt.Sprintf(costFormat, h.memoryKiB, h.passes, h.threads),
		h.passes == 0, h.threads == 0, len(h.salt) < 8, len(h.key) < 16:
		return Hash{}, errMalformed
	case h.MemoryBytes() > MaxMemoryBytes || h.passes > maxPasses:
		return Hash{}, fmt.Errorf("this hash costs more than the limit of %d MiB and %d passes; make one with `postroad user hash`",
			MaxMemoryBytes>>20, maxPasses)
	}
	return h, nil
}

func parseBcrypt(text []byte) (Hash, error) {
	switch cost, err := bcrypt.Cost(text); {
	case err != nil || len(text) != 60:
		return Hash{}, errMalformed
	case cost > maxBcryptCost:
		return Hash{}, fmt.Errorf("this hash has a cost above the limit of %d; make one with `postroad user hash`", maxBcryptCost)
	}
	return Hash{bcrypt: text}, nil
}

// MemoryBytes returns about how much memory Matches takes.
func (h Hash) MemoryBytes() int64 { return int64(h.memoryKiB) << 10 }

// Matches reports whether h is a hash of password.
func (h Hash) Matches(password string) bool {
	if h.bcrypt != nil {
		return bcrypt.CompareHashAndPassword(h.bcrypt, []byte(password)) == nil && len(password) <= maxBcryptBytes
	}
	key := argon2.IDKey([]byte(password), h.salt, h.passes, h.memoryKiB, h.threads, uint32(len(h.key)))
	return subtle.ConstantTimeCompare(key, h.key) == 1
}
