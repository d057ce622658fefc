package codec

import (
	"encoding/binary"
	"io"
	"slices"

	"github.com/postroad-mq/postroad/internal/fault"
)

// Each layer of a connection begins with its header, in both directions.
const (
	HeaderAMQP = "AMQP\x00\x01\x00\x00"
	HeaderSASL = "AMQP\x03\x01\x00\x00"
)

// Types of frame.
const (
	FrameAMQP = 0
	FrameSASL = 1
)

const (
	// MinFrameBytes is the size of frame that every peer must take.
	MinFrameBytes  = 512
	frameHeadBytes = 8
)

// Heartbeat is an empty frame.
var Heartbeat = []byte{0, 0, 0, frameHeadBytes, 2, FrameAMQP, 0, 0}

// A Frame points into the buffer of its FrameReader.
type Frame struct {
	Channel      uint16
	Performative Descriptor // Unknown for a heartbeat
	Fields       Fields
	Payload      []byte
}

// A FrameReader reads frames of up to MaxBytes.
type FrameReader struct {
	In       io.Reader
	MaxBytes int
	buf      []byte
}

// Read returns the next frame, which is valid until the next call.
func (r *FrameReader) Read() (Frame, error) {
	r.buf = slices.Grow(r.buf[:0], frameHeadBytes)[:frameHeadBytes]
	if _, err := io.ReadFull(r.In, r.buf); err != nil {
		return Frame{}, err
	}
	size, start := int64(binary.BigEndian.Uint32(r.buf)), 4*int64(r.buf[4])
	f := Frame{Channel: binary.BigEndian.Uint16(r.buf[6:])}
	if size > int64(r.MaxBytes) {
		return f, fault.New(fault.Invalid, "a frame of %d bytes was announced, and the limit is %d", size, r.MaxBytes).
			WithRemedy("keep to the node's max-frame-size")
	} else if start < frameHeadBytes || start > size {
		return f, ErrMalformed
	}
	r.buf = slices.Grow(r.buf[:0], int(size))[:size]
	if _, err := io.ReadFull(r.In, r.buf[frameHeadBytes:]); err != nil || start == size {
		return f, err
	}
	body, payload, err := Split(r.buf[start:])
	performative, fields := body.Described()
	if err != nil || performative == Unknown {
		return f, ErrMalformed
	}
	f.Performative, f.Fields, f.Payload = performative, fields.Fields(List), payload
	return f, nil
}

// A Performative is the body of a frame that a node sends.
type Performative interface {
	Append(b []byte) []byte
}

// AppendFrame appends a frame, up to its payload. That many bytes must follow.
func AppendFrame[P Performative](b []byte, frameType byte, channel uint16, p P, payload int) []byte {
	start := len(b)
	b = p.Append(binary.BigEndian.AppendUint16(append(b, 0, 0, 0, 0, frameHeadBytes/4, frameType), channel))
	binary.BigEndian.PutUint32(b[start:], uint32(len(b)-start+payload))
	return b
}

// SASLMechanisms is the first SASL frame of a server.
type SASLMechanisms []string

func (m SASLMechanisms) Append(b []byte) []byte {
	l := BeginList(b, IsSASLMechanisms)
	return l.Symbols(m).End()
}

// A SASLChallenge asks for the response that a client left out of its first frame.
type SASLChallenge struct{}

func (SASLChallenge) Append(b []byte) []byte {
	l := BeginList(b, IsSASLChallenge)
	return l.Binary(nil).End()
}

// A SASLOutcome ends the SASL layer.
type SASLOutcome uint8

const (
	SASLOK       SASLOutcome = 0
	SASLRefused  SASLOutcome = 1
	SASLTryLater SASLOutcome = 4
)

func (o SASLOutcome) Append(b []byte) []byte {
	l := BeginList(b, IsSASLOutcome)
	return l.Ubyte(uint8(o)).End()
}
