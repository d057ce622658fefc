package codec

import (
	"encoding/binary"
	"math"
)

// A Builder appends a list or a map, one element at a time.
type Builder struct {
	b     []byte
	start int // of its size
	count uint32
}

// AppendDescriptor appends what makes the next value a Described.
func AppendDescriptor(b []byte, d Descriptor) []byte {
	if d > math.MaxUint8 {
		return binary.BigEndian.AppendUint64(append(b, codeDescribed, codeUlong), uint64(d))
	}
	return append(b, codeDescribed, codeUlong8, byte(d))
}

// BeginList starts a described list at the end of b.
func BeginList(b []byte, d Descriptor) Builder { return begin(AppendDescriptor(b, d), codeList8) }

// BeginPlainList starts a list at the end of b.
func BeginPlainList(b []byte) Builder { return begin(b, codeList8) }

// BeginMap starts a map at the end of b. Keys and values follow in turn.
func BeginMap(b []byte) Builder { return begin(b, codeMap8) }

func begin(b []byte, code byte) Builder {
	return Builder{b: append(b, code|wide, 0, 0, 0, 0, 0, 0, 0, 0), start: len(b) + 1}
}

// End returns b with the finished value.
func (l *Builder) End() []byte {
	binary.BigEndian.PutUint32(l.b[l.start:], uint32(len(l.b)-l.start-4))
	binary.BigEndian.PutUint32(l.b[l.start+4:], l.count)
	return l.b
}

// Len returns the number of elements so far.
func (l *Builder) Len() int { return int(l.count) }

func (l *Builder) add(b []byte) *Builder {
	l.b = b
	l.count++
	return l
}

// Null adds a null.
func (l *Builder) Null() *Builder { return l.add(append(l.b, codeNull)) }

// Value adds a value that is already encoded.
func (l *Builder) Value(v Value) *Builder {
	if len(v) == 0 {
		return l.Null()
	}
	return l.add(append(l.b, v...))
}

// Bool adds a boolean.
func (l *Builder) Bool(v bool) *Builder {
	if v {
		return l.add(append(l.b, codeTrue))
	}
	return l.add(append(l.b, codeFalse))
}

// Byte adds a signed byte.
func (l *Builder) Byte(n int8) *Builder { return l.add(append(l.b, codeByte, byte(n))) }

// Ubyte adds an unsigned byte.
func (l *Builder) Ubyte(n uint8) *Builder { return l.add(append(l.b, codeUbyte, n)) }

// Ushort adds an unsigned short.
func (l *Builder) Ushort(n uint16) *Builder {
	return l.add(binary.BigEndian.AppendUint16(append(l.b, codeUshort), n))
}

// Uint adds an unsigned int.
func (l *Builder) Uint(n uint32) *Builder {
	if n <= math.MaxUint8 {
		return l.add(append(l.b, codeUint8, byte(n)))
	}
	return l.add(binary.BigEndian.AppendUint32(append(l.b, codeUint), n))
}

// Ulong adds an unsigned long.
func (l *Builder) Ulong(n uint64) *Builder { return l.add64(codeUlong, n) }

// Long adds a signed long.
func (l *Builder) Long(n int64) *Builder { return l.add64(codeLong, uint64(n)) }

// Timestamp adds milliseconds since 1970.
func (l *Builder) Timestamp(ms int64) *Builder { return l.add64(codeTimestamp, uint64(ms)) }

func (l *Builder) add64(code byte, n uint64) *Builder {
	return l.add(binary.BigEndian.AppendUint64(append(l.b, code), n))
}

// Binary adds bytes.
func (l *Builder) Binary(v []byte) *Builder {
	return l.add(append(AppendBinaryHead(l.b, len(v)), v...))
}

// String adds a string, which must be UTF-8.
func (l *Builder) String(v string) *Builder {
	return l.add(append(AppendStringHead(l.b, len(v)), v...))
}

// OptionalString adds a string, or null for "".
func (l *Builder) OptionalString(v string) *Builder {
	if v == "" {
		return l.Null()
	}
	return l.String(v)
}

// Symbol adds a symbol, or null for "".
func (l *Builder) Symbol(v string) *Builder {
	if v == "" {
		return l.Null()
	}
	return l.add(append(appendHead(l.b, codeSymbol8, len(v)), v...))
}

// Symbols adds an array of symbols, or null for none.
func (l *Builder) Symbols(symbols []string) *Builder {
	if len(symbols) == 0 {
		return l.Null()
	}
	array := begin(l.b, codeArray8)
	array.b = append(array.b, codeSymbol8|wide)
	for _, s := range symbols {
		array.add(append(binary.BigEndian.AppendUint32(array.b, uint32(len(s))), s...))
	}
	return l.add(array.End())
}

// AppendNull appends a null.
func AppendNull(b []byte) []byte { return append(b, codeNull) }

// AppendBinaryHead appends all of a binary but its size bytes.
func AppendBinaryHead(b []byte, size int) []byte { return appendHead(b, codeBinary8, size) }

// AppendStringHead appends all of a string but its size bytes.
func AppendStringHead(b []byte, size int) []byte { return appendHead(b, codeString8, size) }

func appendHead(b []byte, code byte, size int) []byte {
	if size <= math.MaxUint8 {
		return append(b, code, byte(size))
	}
	return binary.BigEndian.AppendUint32(append(b, code|wide), uint32(size))
}
