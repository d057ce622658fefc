// Package codec reads and writes AMQP 1.0: its types (part 1 of the standard), frames (parts 2 and 5) and the
// sections of a message (part 3).
//
// A value stays in its encoded form until it is asked for. So reading allocates little, nesting costs no stack, and
// what a node only passes on keeps its exact type.
package codec

import (
	"encoding/binary"
	"math"

	"github.com/postroad-mq/postroad/internal/fault"
)

// ErrMalformed reports input that ends early, or has a value of the wrong type.
var ErrMalformed = fault.New(fault.Invalid, "the AMQP encoding is malformed").WithRemedy("use an AMQP 1.0 library")

// Format codes: the first byte of a value. Its upper four bits give the width of what follows.
const (
	codeDescribed = 0x00
	codeNull      = 0x40
	codeTrue      = 0x41
	codeFalse     = 0x42
	codeUint0     = 0x43
	codeUlong0    = 0x44
	codeList0     = 0x45
	codeUbyte     = 0x50
	codeByte      = 0x51
	codeUint8     = 0x52
	codeUlong8    = 0x53
	codeInt8      = 0x54
	codeLong8     = 0x55
	codeBool      = 0x56
	codeUshort    = 0x60
	codeShort     = 0x61
	codeUint      = 0x70
	codeInt       = 0x71
	codeFloat     = 0x72
	codeChar      = 0x73
	codeUlong     = 0x80
	codeLong      = 0x81
	codeDouble    = 0x82
	codeTimestamp = 0x83
	codeUUID      = 0x98
	codeBinary8   = 0xa0
	codeString8   = 0xa1
	codeSymbol8   = 0xa3
	codeList8     = 0xc0
	codeMap8      = 0xc1
	codeArray8    = 0xe0

	// wide turns one of the last six codes into the one whose size takes four bytes.
	wide = 0x10
)

// A Kind is a family of types that are read in the same way.
type Kind uint8

const (
	Other Kind = iota // such as a decimal
	Null
	Bool
	Unsigned
	Signed
	Float
	Char
	Timestamp
	UUID
	Binary
	String
	Symbol
	List
	Map
	Array
	Described
)

var kinds = [256]Kind{
	codeDescribed: Described, codeNull: Null, codeTrue: Bool, codeFalse: Bool, codeBool: Bool,
	codeUint0: Unsigned, codeUlong0: Unsigned, codeUbyte: Unsigned, codeUint8: Unsigned, codeUlong8: Unsigned,
	codeUshort: Unsigned, codeUint: Unsigned, codeUlong: Unsigned,
	codeByte: Signed, codeInt8: Signed, codeLong8: Signed, codeShort: Signed, codeInt: Signed, codeLong: Signed,
	codeFloat: Float, codeDouble: Float, codeChar: Char, codeTimestamp: Timestamp, codeUUID: UUID,
	codeBinary8: Binary, codeBinary8 | wide: Binary, codeString8: String, codeString8 | wide: String,
	codeSymbol8: Symbol, codeSymbol8 | wide: Symbol, codeList0: List, codeList8: List, codeList8 | wide: List,
	codeMap8: Map, codeMap8 | wide: Map, codeArray8: Array, codeArray8 | wide: Array,
}

// A Value is one whole encoded value, as Split returns it. An empty one is null.
type Value []byte

// Split takes the first value from b. It checks the value's length, and not what is nested in it.
func Split(b []byte) (v Value, rest []byte, err error) {
	rest = b
	for missing := 1; missing > 0; missing-- {
		if len(rest) > 0 && rest[0] == codeDescribed {
			rest, missing = rest[1:], missing+2 // a descriptor and a value take its place
			continue
		}
		if len(rest) == 0 {
			return nil, nil, ErrMalformed
		}
		_, rest, err = splitContent(rest[0], rest[1:])
		if err != nil {
			return nil, nil, err
		}
	}
	size := len(b) - len(rest)
	return Value(b[:size:size]), rest, nil
}

// splitContent takes from b the bytes that follow a format code, without their size.
func splitContent(code byte, b []byte) (content, rest []byte, err error) {
	var size uint64
	switch category := code >> 4; {
	case category < 4:
		return nil, nil, ErrMalformed
	case category <= 9:
		size = 1 << (category - 4) >> 1
	case len(b) < sizeBytes(code):
		return nil, nil, ErrMalformed
	default:
		size, b = bigEndian(b[:sizeBytes(code)]), b[sizeBytes(code):]
	}
	if size > uint64(len(b)) {
		return nil, nil, ErrMalformed
	}
	return b[:size], b[size:], nil
}

// sizeBytes returns the width of the size and the count of a value that has them.
func sizeBytes(code byte) int {
	if code&wide != 0 {
		return 4
	}
	return 1
}

func bigEndian(b []byte) (n uint64) {
	for _, digit := range b {
		n = n<<8 | uint64(digit)
	}
	return n
}

// Kind returns the value's kind.
func (v Value) Kind() Kind {
	if len(v) == 0 {
		return Null
	}
	return kinds[v[0]]
}

// IsNull reports whether the value is null or absent.
func (v Value) IsNull() bool { return v.Kind() == Null }

// Bytes returns the content of a binary, a string, a symbol or any other simple value.
func (v Value) Bytes() []byte {
	switch {
	case len(v) == 0:
		return nil
	case v[0] >= codeBinary8:
		return v[1+sizeBytes(v[0]):]
	}
	return v[1:]
}

// Text returns the content of a string or a symbol, and otherwise "".
func (v Value) Text() string {
	if kind := v.Kind(); kind != String && kind != Symbol {
		return ""
	}
	return string(v.Bytes())
}

// Bool reports whether the value is true.
func (v Value) Bool() bool { return v.Kind() == Bool && (v[0] == codeTrue || v.Uint() != 0) }

// Uint returns an Unsigned or a Char.
func (v Value) Uint() uint64 { return bigEndian(v.Bytes()) }

// Int returns a Signed, an Unsigned or a Timestamp, and otherwise 0.
func (v Value) Int() int64 {
	switch v.Kind() {
	case Unsigned:
		return int64(min(v.Uint(), math.MaxInt64))
	case Signed, Timestamp:
		unused := 64 - 8*len(v.Bytes())
		return int64(v.Uint()) << unused >> unused
	}
	return 0
}

// Float returns a Float, and its width in bits.
func (v Value) Float() (f float64, bits int) {
	if v[0] == codeFloat {
		return float64(math.Float32frombits(binary.BigEndian.Uint32(v[1:]))), 32
	}
	return math.Float64frombits(v.Uint()), 64
}

// Described returns the descriptor and the value of a Described. For any other kind the descriptor is Unknown.
func (v Value) Described() (Descriptor, Value) {
	if v.Kind() != Described {
		return Unknown, v
	}
	name, inner, err := Split(v[1:])
	switch {
	case err != nil:
		return Unknown, nil
	case name.Kind() == Unsigned:
		return Descriptor(name.Uint()), inner
	}
	return descriptorsByName[name.Text()], inner
}
