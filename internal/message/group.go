package message

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/postroad-mq/postroad/internal/fault"
)

// AppendMember appends the start of a group's member to b. The member's h.Size bytes of content must follow.
//
// A group is one record whose body is its members, end to end. So it is stored, sent, leased and dead-lettered by
// the code that does so for any other body, and is whole or absent for the same reason that a file is.
func AppendMember(b []byte, h *Header) ([]byte, error) {
	return Append(b, &Header{
		Kind: h.Kind, Size: h.Size, Name: h.Name, Type: h.Type, Key: h.Key, CorrelationID: h.CorrelationID,
		Fields: h.Fields, Path: h.Path, ModTime: h.ModTime, Executable: h.Executable,
	}, nil)
}

// A GroupReader walks through a group's body, as a tar reader does.
type GroupReader struct {
	group   Header
	in      *bufio.Reader
	content io.LimitedReader
	seen    int
	buf     Record
}

// NewGroupReader reads the members of the group with the given header and body.
func NewGroupReader(group *Header, body io.Reader) *GroupReader {
	in := bufio.NewReaderSize(body, int(min(group.Size, 64<<10)))
	return &GroupReader{group: *group, in: in, content: io.LimitedReader{R: in}}
}

// Next moves to the next member and returns its header, completed from the group's. After the last it returns io.EOF.
func (g *GroupReader) Next() (Header, error) {
	if _, err := io.Copy(io.Discard, g); err != nil {
		return Header{}, err
	}
	if g.seen == g.group.Members {
		if _, err := g.in.Peek(1); err != nil {
			return Header{}, err // io.EOF if all is well
		}
		return Header{}, g.malformed("data follows the last member")
	}
	g.seen++
	var own Header
	if err := g.readHeader(&own); err != nil {
		return Header{}, err
	}
	if own.Kind == Group {
		return Header{}, g.malformed("groups do not nest")
	}
	g.content.N = own.Size
	return g.complete(&own), nil
}

func (g *GroupReader) readHeader(h *Header) error {
	size, err := g.in.Peek(2)
	if err == nil {
		n := 2 + int(binary.LittleEndian.Uint16(size))
		g.buf = slices.Grow(g.buf[:0], n)[:n]
		_, err = io.ReadFull(g.in, g.buf)
	}
	if endsEarly(err) {
		err = io.ErrUnexpectedEOF
	} else if err != nil {
		return err // It says nothing about the group, and may pass.
	} else {
		err = g.buf.DecodeHeader(h)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", g.malformed("its header cannot be read"), err)
	}
	return nil
}

func endsEarly(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

func (g *GroupReader) complete(own *Header) Header {
	h := g.group
	h.ID, h.Members, h.Spooled, h.Hash = MemberID(h.ID, g.seen), 0, false, Hash{}
	h.Kind, h.Size, h.Path, h.ModTime, h.Executable = own.Kind, own.Size, own.Path, own.ModTime, own.Executable
	for _, text := range [...][2]*string{
		{&h.Name, &own.Name}, {&h.Type, &own.Type}, {&h.Key, &own.Key}, {&h.CorrelationID, &own.CorrelationID},
	} {
		if *text[1] != "" {
			*text[0] = *text[1]
		}
	}
	if own.Fields != nil {
		h.Fields = own.Fields
	}
	return h
}

// Read reads the current member's content.
func (g *GroupReader) Read(p []byte) (int, error) {
	n, err := g.content.Read(p)
	if errors.Is(err, io.EOF) && g.content.N > 0 {
		err = g.malformed("its content ends early")
	}
	return n, err
}

func (g *GroupReader) malformed(why string) error {
	return fault.New(fault.Invalid, "member %d of a group of %d: %s", g.seen, g.group.Members, why)
}
