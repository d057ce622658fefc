package link

import (
	"encoding/binary"
	"fmt"
	"io"
	"math/bits"
	"sync"
)

// Frame is a received control frame or piece.
type Frame struct {
	// Data belongs to the receiver, who may change it or keep it.
	Data []byte
	buf  *[]byte
}

// Release hands Data back for reuse. Call it at most once, when nothing refers
// to Data any more. A frame that is never released is simply collected.
func (f Frame) Release() {
	if f.buf != nil {
		pools[sizeClass(cap(*f.buf))].Put(f.buf)
	}
}

// Buffers come in powers of two plus some slack, so that a round payload with
// its headers does not take the next size up.
const (
	smallestClassBits = 8
	classSlackBytes   = 256
)

var pools [12]sync.Pool

func sizeClass(size int) int {
	return bits.Len(uint(max(size-classSlackBytes, 1)-1) >> smallestClassBits)
}

func newFrame(size int) Frame {
	class := sizeClass(size)
	buf, ok := pools[class].Get().(*[]byte)
	if !ok {
		buf = new(make([]byte, 1<<(class+smallestClassBits)+classSlackBytes))
	}
	return Frame{Data: (*buf)[:size], buf: buf}
}

type kind byte

// What a frame's number and body mean depends on its kind.
const (
	kindHello      kind = iota + 1 // opens a link; number: most stripes
	kindWelcome                    // answers a hello
	kindJoin                       // opens a stripe; body: the link's token
	kindControl                    // body: the owner's
	kindPiece                      // number: counts the link's pieces; body: the owner's
	kindPieceQuiet                 // a piece whose acknowledgement can wait
	kindAck                        // number: pieces received on this stripe so far
	kindPing                       // number: the sender's clock; body: padding
	kindPong                       // number: the ping's; body: padding
	kindBusy                       // the owner is not taking frames, so silence is no fault of the path
	kindWant                       // number: stripes that the accepting side asks for
	kindClose                      // body: the reason
)

// A header is the kind, the body's size in three bytes, and a number in eight.
const headerBytes = 12

type header struct {
	kind   kind
	size   int
	number uint64
}

func (k kind) maxBodyBytes() int {
	switch k {
	case kindPiece, kindPieceQuiet:
		return MaxPieceBytes
	case kindControl:
		return MaxControlBytes
	default:
		return maxReasonBytes
	}
}

func putHeader(b []byte, h header, size int) {
	binary.BigEndian.PutUint32(b, uint32(h.kind)<<24|uint32(size))
	binary.BigEndian.PutUint64(b[4:], h.number)
}

// appendFrame appends a frame whose body is the parts, and sets its size.
func appendFrame(b []byte, h header, parts ...[]byte) []byte {
	b = append(b, make([]byte, headerBytes)...)
	putHeader(b[len(b)-headerBytes:], h, totalLen(parts))
	for _, part := range parts {
		b = append(b, part...)
	}
	return b
}

// readFrame reads one frame, using scratch for its header.
func readFrame(r io.Reader, scratch *[headerBytes]byte) (header, Frame, error) {
	if _, err := io.ReadFull(r, scratch[:]); err != nil {
		return header{}, Frame{}, err
	}
	h := header{
		kind:   kind(scratch[0]),
		size:   int(binary.BigEndian.Uint32(scratch[:]) & 0xffffff),
		number: binary.BigEndian.Uint64(scratch[4:]),
	}
	if h.kind < kindHello || h.kind > kindClose || h.size > h.kind.maxBodyBytes() {
		return h, Frame{}, fmt.Errorf("%w: frame of kind %d and %d bytes", ErrProtocol, h.kind, h.size)
	}
	if h.size == 0 {
		return h, Frame{}, nil
	}
	f := newFrame(h.size)
	if _, err := io.ReadFull(r, f.Data); err != nil {
		f.Release()
		return h, Frame{}, err
	}
	return h, f, nil
}

func totalLen(parts [][]byte) (n int) {
	for _, part := range parts {
		n += len(part)
	}
	return n
}
