package message

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
)

// A Record is an encoded header followed by the inline body:
//
//	header length (2 bytes, little endian) | kind | priority | flags | size | tagged fields | body
//
// Each field is a tag, a length and a value. Unknown tags are kept as they are, so later releases can add fields.
type Record []byte

const (
	flagTransient = 1 << iota
	flagOwnID
	flagSpooled
	flagExecutable

	knownFlags = 1<<iota - 1
)

// Tags are stored and sent. Add new ones at the end.
const (
	tagID = iota + 1
	tagOrigin
	tagPutAt
	tagTTL
	tagDelay
	tagRetries
	tagName
	tagType
	tagKey
	tagProducer
	tagCorrelationID
	tagReplyTo
	tagReceipt
	tagField
	tagTopic
	tagEpoch
	tagNumber
	tagParts
	tagHash
	tagPath
	tagModTime
	tagMembers
	tagCustody
	tagFieldTypes // one byte for each tagField before it
	tagSenderID
	tagPrivate
	tagPublisher
)

// Append appends the record of h and body to b. It fails if the header is too large.
// For a spooled body, or a header on its own, body is nil.
func Append(b []byte, h *Header, body []byte) (Record, error) {
	start := len(b)
	b = append(b, 0, 0, byte(h.Kind), h.Priority,
		flag(h.Transient, flagTransient)|flag(h.OwnID, flagOwnID)|flag(h.Spooled, flagSpooled)|
			flag(h.Executable, flagExecutable)|h.Unknown.flags)
	b = binenc.AppendUint(b, uint64(h.Size))
	b = appendText(b, tagOrigin, h.Origin)
	b = appendText(b, tagID, h.ID)
	b = appendNumber(b, tagPutAt, h.PutAt.UnixMilli(), !h.PutAt.IsZero())
	b = appendNumber(b, tagTTL, int64(h.TTL), h.TTL != 0)
	b = appendNumber(b, tagDelay, int64(h.Delay), h.Delay != 0)
	b = appendNumber(b, tagRetries, int64(h.Retries), h.HasRetries)
	b = appendText(b, tagName, h.Name)
	b = appendText(b, tagType, h.Type)
	b = appendText(b, tagKey, h.Key)
	b = appendText(b, tagProducer, h.Producer)
	b = appendText(b, tagCorrelationID, h.CorrelationID)
	b = appendText(b, tagReplyTo, h.ReplyTo)
	b = appendText(b, tagReceipt, h.Receipt)
	for _, f := range h.Fields {
		b = appendText(b, tagField, append(binenc.AppendBytes(nil, f.Name), f.Value...))
	}
	b = appendText(b, tagFieldTypes, fieldTypes(h.Fields))
	b = appendText(b, tagSenderID, h.SenderID)
	b = appendText(b, tagPrivate, h.Private)
	b = appendText(b, tagPublisher, h.Publisher)
	b = appendText(b, tagTopic, h.Topic)
	b = appendNumber(b, tagEpoch, int64(h.Epoch), h.Epoch != 0)
	b = appendNumber(b, tagNumber, int64(h.Number), h.Number != 0)
	b = appendText(b, tagParts, h.Parts)
	if h.Hash != (Hash{}) {
		b = appendText(b, tagHash, h.Hash[:])
	}
	b = appendText(b, tagPath, h.Path)
	b = appendNumber(b, tagModTime, h.ModTime.UnixNano(), !h.ModTime.IsZero())
	b = appendNumber(b, tagMembers, int64(h.Members), h.Members != 0)
	b = appendText(b, tagCustody, h.Custody.encode())
	b = append(b, h.Unknown.fields...)

	size := len(b) - start - 2
	if size > MaxHeaderBytes {
		return nil, errHeaderSize(size)
	}
	binary.LittleEndian.PutUint16(b[start:], uint16(size))
	return append(b, body...), nil
}

// Encode returns a new record with h and body.
func Encode(h *Header, body []byte) (Record, error) {
	return Append(make([]byte, 0, len(body)+96), h, body)
}

// fieldTypes returns nothing if no field has a type.
func fieldTypes(fields []Field) []byte {
	if !slices.ContainsFunc(fields, func(f Field) bool { return f.Type != Untyped }) {
		return nil
	}
	types := make([]byte, len(fields))
	for i, f := range fields {
		types[i] = byte(f.Type)
	}
	return types
}

func flag(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

func appendText[T string | []byte](b []byte, tag byte, v T) []byte {
	if len(v) == 0 {
		return b
	}
	return binenc.AppendBytes(append(b, tag), v)
}

func appendNumber(b []byte, tag byte, v int64, set bool) []byte {
	if !set {
		return b
	}
	at := len(b) + 1
	b = binenc.AppendInt(append(b, tag, 0), v)
	b[at] = byte(len(b) - at - 1)
	return b
}

// Body returns the inline body of a record that Decode accepts.
func (r Record) Body() []byte { return r[2+int(binary.LittleEndian.Uint16(r)):] }

// Decode fills h from a whole record, and checks that the body is as long as the header says.
func (r Record) Decode(h *Header) error {
	if err := r.DecodeHeader(h); err != nil {
		return err
	}
	want := h.Size
	if h.Spooled {
		want = 0
	}
	if got := int64(len(r.Body())); got != want || want > MaxInline {
		return fmt.Errorf("record with an inline body of %d bytes, declared as %d: %w", got, want, binenc.ErrMalformed)
	}
	return nil
}

// DecodeHeader fills h and does not look at what follows the header. h does not point into r.
func (r Record) DecodeHeader(h *Header) error {
	*h = Header{}
	if len(r) < 2 {
		return binenc.ErrMalformed
	}
	size := int(binary.LittleEndian.Uint16(r))
	if size > MaxHeaderBytes || 2+size > len(r) {
		return binenc.ErrMalformed
	}
	text := string(r[2 : 2+size]) // one allocation serves every string
	in := binenc.NewReader(r[2 : 2+size])
	h.Kind, h.Priority = Kind(in.Byte()), in.Byte()
	flags := in.Byte()
	h.Transient, h.OwnID = flags&flagTransient != 0, flags&flagOwnID != 0
	h.Spooled, h.Executable = flags&flagSpooled != 0, flags&flagExecutable != 0
	h.Unknown.flags = flags &^ knownFlags
	h.Size = in.Max(1 << 60)
	for in.Len() > 0 {
		tag, value := in.Byte(), in.Bytes()
		end := size - in.Len()
		if !h.setField(tag, value, text[end-len(value):end]) {
			in.Fail()
		}
	}
	if h.Kind > Group || h.Priority > MaxPriority {
		in.Fail()
	}
	return in.Err()
}

func (h *Header) setField(tag byte, value []byte, text string) bool {
	in := binenc.NewReader(value)
	upTo := func(limit int64) int64 {
		v := in.Int()
		if v < 0 || v > limit {
			in.Fail()
		}
		return v
	}
	switch tag {
	case tagID:
		h.ID = text
	case tagOrigin:
		h.Origin = text
	case tagPutAt:
		h.PutAt = time.UnixMilli(in.Int())
	case tagTTL:
		h.TTL = time.Duration(upTo(int64(MaxDuration)))
	case tagDelay:
		h.Delay = time.Duration(upTo(int64(MaxDuration)))
	case tagRetries:
		h.Retries, h.HasRetries = int(upTo(MaxRetries)), true
	case tagName:
		h.Name = text
	case tagType:
		h.Type = text
	case tagKey:
		h.Key = text
	case tagProducer:
		h.Producer = text
	case tagCorrelationID:
		h.CorrelationID = text
	case tagReplyTo:
		h.ReplyTo = text
	case tagReceipt:
		h.Receipt = text
	case tagField:
		h.Fields = append(h.Fields, Field{Name: in.Text(), Value: string(in.Rest())})
	case tagFieldTypes:
		for i := range min(len(value), len(h.Fields)) {
			h.Fields[i].Type = FieldType(value[i])
		}
	case tagSenderID:
		h.SenderID = text
	case tagPrivate:
		h.Private = text
	case tagPublisher:
		h.Publisher = text
	case tagTopic:
		h.Topic = text
	case tagEpoch:
		h.Epoch = uint64(in.Int())
	case tagNumber:
		h.Number = uint64(in.Int())
	case tagParts:
		h.Parts = []byte(text)
	case tagHash:
		copy(h.Hash[:], in.Take(len(h.Hash)))
	case tagPath:
		h.Path = text
	case tagModTime:
		h.ModTime = time.Unix(0, in.Int())
	case tagMembers:
		h.Members = int(upTo(MaxMembers))
	case tagCustody:
		h.Custody = readStamp(&in)
	default:
		h.Unknown.fields = binenc.AppendBytes(append(h.Unknown.fields, tag), value)
	}
	return in.Err() == nil
}
