package client

import (
	"bytes"
	"fmt"
	"os"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
)

// groupMemoryBytes is how much of a group is kept in memory before it goes to a temporary file.
const groupMemoryBytes = 1 << 20

// A Group collects the members of an all-or-nothing message. Add them, put a Message with the Group set, and Close it.
// If that put has the id ID, the members have ID.1, ID.2 and so on.
//
// Bytes are copied, to a temporary file once they are many. Files are only noted, and are read by the put.
// The zero value is an empty group. A Group is not safe for concurrent use.
type Group struct {
	count     int
	buf       []byte // follows what is in spill
	spill     *os.File
	spilled   int64
	digest    *blake3.Hasher // of spill
	files     []sourceFile
	fileBytes int64
	err       error // a failed write, after which the group is incomplete
}

// Add appends a member with m's Body, or its File and FileName, and its Name, Type, Key, CorrelationID and Headers.
// Everything else comes from the message that carries the group.
func (g *Group) Add(m Message) error {
	var h message.Header
	if err := m.describe(&h); err != nil {
		return err
	}
	switch {
	case g.err != nil:
		return g.err
	case h.Kind == message.Group:
		return fault.New(fault.Invalid, "groups do not nest").WithRemedy("add the members to one group")
	case g.count == message.MaxMembers:
		return fault.New(fault.Invalid, "a group has at most %d members", message.MaxMembers).WithRemedy("split it")
	}
	var file sourceFile
	if h.Kind == message.File {
		var err error
		file, err = statFile(m.File, &h)
		if err != nil {
			return err
		}
	}
	buf, err := message.AppendMember(g.buf, &h)
	if err != nil {
		return err
	}
	g.buf = append(buf, m.Body...)
	g.count++
	if h.Kind == message.File {
		file.at = g.spilled + int64(len(g.buf))
		g.files, g.fileBytes = append(g.files, file), g.fileBytes+h.Size
	}
	if len(g.buf) >= groupMemoryBytes {
		return g.flush()
	}
	return nil
}

func (g *Group) flush() (err error) {
	if g.spill == nil {
		g.spill, err = os.CreateTemp("", "postroad-group-")
		if err == nil {
			os.Remove(g.spill.Name()) // Where an open file can be removed, a crash then leaves nothing.
			g.digest = blake3.New()
		}
	}
	if err == nil {
		_, err = g.spill.Write(g.buf)
	}
	if err != nil {
		g.err = fmt.Errorf("cannot collect the group: %w; make room, or set TMPDIR to another folder", err)
		return g.err
	}
	_, _ = g.digest.Write(g.buf) // A hash takes everything.
	g.spilled, g.buf = g.spilled+int64(len(g.buf)), g.buf[:0]
	return nil
}

func (g *Group) content() (*content, error) {
	body := &content{files: g.files, size: g.spilled + int64(len(g.buf)) + g.fileBytes}
	if g.err != nil {
		return body, g.err
	}
	if g.spill == nil {
		sum := blake3.Sum256(g.buf)
		body.bytes, body.digest = bytes.NewReader(g.buf), sum[:]
		return body, nil
	}
	err := g.flush()
	body.bytes, body.digest = g.spill, g.digest.Sum(nil)
	return body, err
}

// Len returns the number of members.
func (g *Group) Len() int { return g.count }

// Close frees the temporary file, and leaves the group empty.
func (g *Group) Close() error {
	spill := g.spill
	*g = Group{}
	if spill == nil {
		return nil
	}
	defer os.Remove(spill.Name())
	return spill.Close()
}
