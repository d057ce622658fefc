package audit

import "encoding/binary"

// Key returns the key of a stored row for a number. Keys sort as their numbers do.
func Key(number uint64) string { return string(binary.BigEndian.AppendUint64(nil, number)) }

// KeyNumber undoes Key. It returns 0 for a key that is too short.
func KeyNumber(key string) uint64 {
	if len(key) < 8 {
		return 0
	}
	return binary.BigEndian.Uint64([]byte(key))
}
