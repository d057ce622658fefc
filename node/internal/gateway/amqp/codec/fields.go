package codec

import (
	"iter"
	"math"
)

// Fields reads the elements of a list or a map in turn. Past the last one, and after an error, each is null. So a
// decoder checks Err once, at the end.
type Fields struct {
	rest []byte
	left uint64
	err  error
}

// Fields starts to read a value that must be of the given kind, List or Map, or else null.
func (v Value) Fields(kind Kind) Fields {
	if v.IsNull() || kind == List && v[0] == codeList0 {
		return Fields{}
	}
	content, width := v.Bytes(), sizeBytes(v[0])
	if v.Kind() != kind || len(content) < width {
		return Fields{err: ErrMalformed}
	}
	f := Fields{rest: content[width:], left: bigEndian(content[:width])}
	if f.left > uint64(len(f.rest)) || kind == Map && f.left%2 != 0 {
		return Fields{err: ErrMalformed}
	}
	return f
}

// Err returns ErrMalformed if any read has failed.
func (f *Fields) Err() error { return f.err }

func (f *Fields) fail() { *f = Fields{err: ErrMalformed} }

// check takes over the error of a nested value.
func (f *Fields) check(err error) {
	if err != nil {
		f.fail()
	}
}

// Next returns the next element.
func (f *Fields) Next() Value {
	if f.left == 0 {
		return nil
	}
	v, rest, err := Split(f.rest)
	f.rest, f.left = rest, f.left-1
	f.check(err)
	return v
}

// Pairs visits the keys and values of a map.
func (f *Fields) Pairs() iter.Seq2[Value, Value] {
	return func(visit func(key, value Value) bool) {
		for f.left > 0 {
			key, value := f.Next(), f.Next()
			if f.err != nil || !visit(key, value) {
				return
			}
		}
	}
}

// Skip passes over n elements.
func (f *Fields) Skip(n int) {
	for range n {
		f.Next()
	}
}

// nextOf returns the next element, which must be null or of the given kind.
func (f *Fields) nextOf(kind Kind) Value {
	v := f.Next()
	if !v.IsNull() && v.Kind() != kind {
		f.fail()
		return nil
	}
	return v
}

// Bool reads a boolean, or false for null.
func (f *Fields) Bool() bool { return f.nextOf(Bool).Bool() }

// Binary reads a binary, or nothing for null.
func (f *Fields) Binary() []byte { return f.nextOf(Binary).Bytes() }

// Text reads a string or a symbol, or "" for null.
func (f *Fields) Text() string {
	v := f.Next()
	if kind := v.Kind(); kind != String && kind != Symbol && kind != Null {
		f.fail()
	}
	return v.Text()
}

// Uint reads an unsigned number of up to 32 bits, or returns otherwise for null.
func (f *Fields) Uint(otherwise uint32) uint32 {
	if n, ok := f.OptionalUint(); ok {
		return n
	}
	return otherwise
}

// OptionalUint reads an unsigned number of up to 32 bits, and reports false for null.
func (f *Fields) OptionalUint() (uint32, bool) {
	v := f.nextOf(Unsigned)
	if v.Uint() > math.MaxUint32 {
		f.fail()
	}
	return uint32(v.Uint()), !v.IsNull()
}

// RequiredUint reads an unsigned number of up to 32 bits that may not be null.
func (f *Fields) RequiredUint() uint32 {
	n, ok := f.OptionalUint()
	if !ok {
		f.fail()
	}
	return n
}

// Symbols reads a field that may have several symbols: null, one, or an array.
func (f *Fields) Symbols() (symbols []string) {
	v := f.Next()
	if v.Kind() != Array {
		if text := v.Text(); text != "" {
			symbols = append(symbols, text)
		}
		return symbols
	}
	content, width := v.Bytes(), sizeBytes(v[0])
	if len(content) <= width {
		return nil
	}
	count, code, rest := bigEndian(content[:width]), content[width], content[width+1:]
	for ; count > 0; count-- {
		symbol, after, err := splitContent(code, rest)
		if err != nil || kinds[code] != Symbol && kinds[code] != String {
			f.fail()
			return nil
		}
		symbols, rest = append(symbols, string(symbol)), after
	}
	return symbols
}

// Lookup returns the value that a map has for a string or a symbol, or null.
func (v Value) Lookup(name string) Value {
	entries := v.Fields(Map)
	for key, value := range entries.Pairs() {
		if string(key.Bytes()) == name {
			return value
		}
	}
	return nil
}
