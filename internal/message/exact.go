package message

import (
	"cmp"
	"encoding/base64"
	"errors"
	"maps"
	"slices"
	"unicode/utf8"
)

// Base64 is text that JSON shows in base 64. A JSON string cannot hold bytes that are not UTF-8, such as a key in GBK.
// So a field X that may have them has a twin, X_base64, which is set only then.
type Base64 string

// Exact returns the twin of a field: text itself if JSON would spoil it, and otherwise nothing.
func Exact(text string) Base64 {
	if utf8.ValidString(text) {
		return ""
	}
	return Base64(text)
}

// Or returns b if it is set, and otherwise the field whose twin it is.
func (b Base64) Or(text string) string { return cmp.Or(string(b), text) }

// MarshalText implements encoding.TextMarshaler.
func (b Base64) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode(nil, []byte(b)), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (b *Base64) UnmarshalText(text []byte) error {
	data, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil {
		return errors.New("it must be base 64, with + written as %2B in a query")
	}
	*b = Base64(data)
	return nil
}

// ExactSelector holds the twins of a Selector's fields.
type ExactSelector struct {
	IDBase64            Base64 `json:"id_base64,omitempty"`
	KeyBase64           Base64 `json:"key_base64,omitempty"`
	NameBase64          Base64 `json:"name_base64,omitempty"`
	CorrelationIDBase64 Base64 `json:"correlation_id_base64,omitempty"`
}

// Exact returns the twins of s.
func (s Selector) Exact() ExactSelector {
	return ExactSelector{Exact(s.ID), Exact(s.Key), Exact(s.Name), Exact(s.CorrelationID)}
}

// Or returns s with each twin that is set in place of its field.
func (e ExactSelector) Or(s Selector) Selector {
	s.ID, s.Key = e.IDBase64.Or(s.ID), e.KeyBase64.Or(s.Key)
	s.Name, s.CorrelationID = e.NameBase64.Or(s.Name), e.CorrelationIDBase64.Or(s.CorrelationID)
	return s
}

// ExactView holds the twins of a View's fields.
type ExactView struct {
	ExactSelector
	TypeBase64 Base64 `json:"type_base64,omitempty"`
	// HeadersBase64 has every header if any name or value is not UTF-8.
	HeadersBase64 []ExactHeader `json:"headers_base64,omitempty"`
}

// An ExactHeader is a header with its name and value in base 64.
type ExactHeader struct {
	Name  Base64 `json:"name"`
	Value Base64 `json:"value"`
}

// SetExact sets the twins of the fields that are not UTF-8.
func (v *View) SetExact() {
	v.ExactSelector = Selector{ID: v.ID, Key: v.Key, Name: v.Name, CorrelationID: v.CorrelationID}.Exact()
	v.TypeBase64, v.HeadersBase64 = Exact(v.Type), exactHeaders(v.Headers)
	if v.Group != nil {
		v.Group.IDBase64 = Exact(v.Group.ID)
	}
	if v.File != nil {
		v.File.NameBase64, v.File.PathBase64 = Exact(v.File.Name), Exact(v.File.Path)
	}
}

func exactHeaders(headers map[string]string) (all []ExactHeader) {
	valid := true
	for name, value := range headers {
		valid = valid && utf8.ValidString(name) && utf8.ValidString(value)
	}
	if valid {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		all = append(all, ExactHeader{Base64(name), Base64(headers[name])})
	}
	return all
}
