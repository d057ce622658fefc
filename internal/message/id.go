package message

import (
	"crypto/rand"
	"strconv"
	"strings"
	"sync/atomic"
)

// A Source is a random name under which one producer numbers its messages. No clock is involved.
type Source string

const sourceBytes = 16 // of base 32, so 80 bits

// NewSource draws a Source.
func NewSource() Source { return Source(strings.ToLower(rand.Text()[:sourceBytes])) }

// Valid reports whether s has the form that NewSource gives.
func (s Source) Valid() bool {
	return len(s) == sourceBytes && strings.Trim(string(s), "abcdefghijklmnopqrstuvwxyz234567") == ""
}

// ID returns the id of the source's nth message.
func (s Source) ID(n uint64) string {
	var buf [sourceBytes + 21]byte
	return string(strconv.AppendUint(append(append(buf[:0], s...), '-'), n, 10))
}

// Stem returns what id shares with the thousand ids around it if a Source made it, and otherwise id.
// An index of stems needs one key for a run of messages, where an index of ids would need one for each.
func Stem(id string) string {
	if len(id) <= sourceBytes+1 || id[sourceBytes] != '-' {
		return id
	}
	for _, c := range []byte(id[sourceBytes+1:]) {
		if c < '0' || c > '9' {
			return id
		}
	}
	return id[:max(sourceBytes+1, len(id)-3)]
}

// IDs makes ids for messages that come without one. It is safe for concurrent use.
type IDs struct {
	source Source
	last   atomic.Uint64
}

// NewIDs returns a maker of ids that no other shares.
func NewIDs() *IDs { return &IDs{source: NewSource()} }

// Next returns a new id.
func (g *IDs) Next() string { return g.source.ID(g.last.Add(1)) }

// MemberID returns the id of a group's nth member, counted from 1.
func MemberID(group string, n int) string { return group + "." + strconv.Itoa(n) }

// GroupOf undoes MemberID. It returns "" for an id of another form.
func GroupOf(member string) string {
	dot := strings.LastIndexByte(member, '.')
	if dot < 0 {
		return ""
	}
	if _, err := strconv.ParseUint(member[dot+1:], 10, 32); err != nil {
		return ""
	}
	return member[:dot]
}
