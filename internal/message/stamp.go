package message

import (
	"encoding/binary"

	"github.com/postroad-mq/postroad/internal/binenc"
)

// A CustodyRole says what a record is to the custody protocol. Roles are stored and sent, so their numbers never change.
type CustodyRole uint8

const (
	NoCustody CustodyRole = iota
	// A message is unnumbered while it waits at its origin, and numbered once it is sent.
	CustodyUnnumbered
	CustodyNumbered

	// The rest are the protocol's own records. They travel as messages do, and no application sees them.

	CustodyProbe
	CustodyAnswer
	CustodySettled // the message with this number expired or was removed on its way
	CustodyRefused // a node refused it; the body is the reason
)

// IsControl reports whether the record is the protocol's own.
func (r CustodyRole) IsControl() bool { return r >= CustodyProbe }

// A Stamp is a record's part in custody. Only nodes set it.
type Stamp struct {
	Role   CustodyRole
	Stream uint64
	Number int64
}

// encode gives every stamp the same size, so a record that has room for one has room for any other.
func (s Stamp) encode() []byte {
	if s.Role == NoCustody {
		return nil
	}
	b := append(make([]byte, 0, 17), byte(s.Role))
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, s.Stream), uint64(s.Number))
}

func readStamp(in *binenc.Reader) Stamp {
	b := in.Take(17)
	if b == nil {
		return Stamp{}
	}
	s := Stamp{CustodyRole(b[0]), binary.BigEndian.Uint64(b[1:]), int64(binary.BigEndian.Uint64(b[9:]))}
	if s.Number < 0 || s.Number >= 1<<60 {
		in.Fail()
	}
	return s
}

// Restamp gives a record and its decoded header another stamp, and leaves the bytes of the old record as they are.
// It does nothing to a header that is within 19 bytes of its limit and has no stamp yet.
func Restamp(e *Entry, h *Header, s Stamp) { new(Stamper).Restamp(e, h, s) }

// A Stamper restamps one record after another in the same memory.
type Stamper struct{ buf []byte }

// Restamp is like the function of that name, but the new record is valid only until the next call.
func (st *Stamper) Restamp(e *Entry, h *Header, s Stamp) {
	before := h.Custody
	if s == before {
		return
	}
	h.Custody = s
	if record, err := Append(st.buf[:0], h, e.Record.Body()); err == nil {
		e.Record, st.buf = record, record
	} else {
		h.Custody = before
	}
}
