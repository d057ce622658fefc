package zeromq

import (
	"bytes"
	"encoding/binary"
	"io"
	"strings"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/node/internal/gateway"
)

// The flags of a ZMTP 3 frame.
const (
	flagMore = 1 << iota
	flagLong
	flagCommand
)

const (
	maxCommandBytes = 8 << 10
	maxFrames       = 1024 // of one message
)

// A packet is a command, or a whole message.
type packet struct {
	command string // empty for a message
	data    []byte // what follows a command's name, or a message's frames end to end
	sizes   []int  // of a message's frames
}

func malformed(what string) error {
	return fault.New(fault.Invalid, "the peer sent %s", what).WithRemedy("this port speaks ZMTP 3.0 and 3.1")
}

// readPacket refuses a message of more than limit bytes before it reads them.
func readPacket(in *gateway.Reader, limit int) (p packet, err error) {
	for {
		flags, size, err := readFrameHead(in)
		switch {
		case err != nil:
			return p, err
		case flags&flagCommand != 0 && (flags&flagMore != 0 || p.sizes != nil):
			return p, malformed("a command within a message")
		case flags&flagCommand != 0:
			return readCommand(in, size)
		case size > uint64(limit-len(p.data)):
			return p, gateway.TooLarge(limit)
		case len(p.sizes) == maxFrames:
			return p, fault.New(fault.TooLarge, "a message may have %d frames", maxFrames).WithRemedy("join some")
		}
		p.sizes = append(p.sizes, int(size))
		p.data, err = in.ReadMore(p.data, int(size))
		if err != nil || flags&flagMore == 0 {
			return p, err
		}
	}
}

func readFrameHead(in *gateway.Reader) (flags byte, size uint64, err error) {
	flags, err = in.ReadByte()
	if err != nil {
		return 0, 0, err
	} else if flags > flagMore|flagLong|flagCommand {
		return 0, 0, malformed("a frame with unknown flags")
	}
	var number [8]byte
	digits := number[7:]
	if flags&flagLong != 0 {
		digits = number[:]
	}
	_, err = io.ReadFull(in, digits)
	return flags, binary.BigEndian.Uint64(number[:]), err
}

func readCommand(in *gateway.Reader, size uint64) (packet, error) {
	if size > maxCommandBytes {
		return packet{}, fault.New(fault.TooLarge, "a command may have %d bytes", maxCommandBytes).
			WithRemedy("shorten it")
	}
	body, err := in.ReadMore(nil, int(size))
	if err != nil {
		return packet{}, err
	}
	name, data, ok := cutShort(body)
	if !ok || name == "" {
		return packet{}, malformed("a command without a name")
	}
	return packet{command: name, data: data}, nil
}

// cutShort cuts off a string that has one byte of length.
func cutShort(b []byte) (text string, rest []byte, ok bool) {
	if len(b) == 0 || int(b[0]) >= len(b) {
		return "", nil, false
	}
	end := 1 + int(b[0])
	return string(b[1:end]), b[end:], true
}

func appendShort(b []byte, text string) []byte { return append(append(b, byte(len(text))), text...) }

func appendFrameHead(b []byte, flags byte, size int64) []byte {
	if size > 255 {
		return binary.BigEndian.AppendUint64(append(b, flags|flagLong), uint64(size))
	}
	return append(b, flags, byte(size))
}

func command(name string, data []byte) []byte {
	body := append(appendShort(nil, name), data...)
	return append(appendFrameHead(nil, flagCommand, int64(len(body))), body...)
}

const socketTypeProperty = "Socket-Type"

func metadata(socketType string) []byte {
	b := binary.BigEndian.AppendUint32(appendShort(nil, socketTypeProperty), uint32(len(socketType)))
	return append(b, socketType...)
}

// socketType finds that property in the metadata of READY or INITIATE.
func socketType(metadata []byte) (string, error) {
	for {
		name, rest, ok := cutShort(metadata)
		if !ok || len(rest) < 4 || uint64(binary.BigEndian.Uint32(rest)) > uint64(len(rest)-4) {
			return "", malformed("no socket type")
		}
		end := 4 + int(binary.BigEndian.Uint32(rest))
		if strings.EqualFold(name, socketTypeProperty) {
			return string(rest[4:end]), nil
		}
		metadata = rest[end:]
	}
}

// A greeting is 64 bytes: a signature with the major version, then the minor version, the mechanism and a role.
const (
	signature      = "\xff\x00\x00\x00\x00\x00\x00\x00\x01\x7f\x03"
	greetingBytes  = 64
	mechanismBytes = 20
)

type greeting struct {
	mechanism string
	commands  bool // version 3.1 or later, where a subscription is a command
}

// readGreeting looks at the signature first, because an older peer never sends the rest.
func readGreeting(in *gateway.Reader) (g greeting, err error) {
	var b [greetingBytes]byte
	if _, err := io.ReadFull(in, b[:len(signature)]); err != nil {
		return g, err
	}
	major := b[len(signature)-1]
	if b[0] != 0xff || b[9]&1 == 0 || major < 3 {
		return g, malformed("the greeting of another protocol or version")
	}
	rest := b[len(signature):]
	_, err = io.ReadFull(in, rest)
	return greeting{string(bytes.TrimRight(rest[1:1+mechanismBytes], "\x00")), major > 3 || rest[0] > 0}, err
}

// greetingEnd is what follows the signature.
func greetingEnd(mechanism string) []byte {
	b := make([]byte, greetingBytes-len(signature))
	b[0] = 1
	copy(b[1:], mechanism)
	if mechanism == "PLAIN" {
		b[1+mechanismBytes] = 1 // as the server
	}
	return b
}
