package codec

import "github.com/postroad-mq/postroad/internal/fault"

// A Message is the sections of a message. Each points into the encoded message, and is null if it is absent.
type Message struct {
	Header                Value // a list
	Annotations           Value // a map
	Properties            Value // a list
	ApplicationProperties Value // a map
	Footer                Value // a map

	// Body is the sections of the body as they were encoded. If that is one section, it is also in the next two.
	Body      []byte
	BodyKind  Descriptor
	BodyValue Value
}

// ReadMessage splits a message into its sections. It drops the delivery annotations, which are meant for one hop.
func ReadMessage(b []byte) (m Message, err error) {
	bodyStart, bodyEnd := 0, 0
	for rest := b; len(rest) > 0; {
		start := len(b) - len(rest)
		var section Value
		section, rest, err = Split(rest)
		if err != nil {
			return m, err
		}
		switch kind, content := section.Described(); kind {
		case IsHeader:
			m.Header = content
		case IsDeliveryAnnotations:
		case IsMessageAnnotations:
			m.Annotations = content
		case IsProperties:
			m.Properties = content
		case IsApplicationProperties:
			m.ApplicationProperties = content
		case IsFooter:
			m.Footer = content
		case IsData, IsSequence, IsValue:
			if bodyEnd == 0 {
				bodyStart, m.BodyKind, m.BodyValue = start, kind, content
			} else if start == bodyEnd {
				m.BodyKind, m.BodyValue = Unknown, nil
			} else {
				return m, ErrMalformed
			}
			bodyEnd = start + len(section)
		default:
			return m, fault.New(fault.Invalid, "the message has a section that AMQP 1.0 does not define").
				WithRemedy("put that into the body")
		}
	}
	m.Body = b[bodyStart:bodyEnd]
	return m, nil
}

// AppendSection appends a section, unless its content is null.
func AppendSection(b []byte, kind Descriptor, content Value) []byte {
	if content.IsNull() {
		return b
	}
	return append(AppendDescriptor(b, kind), content...)
}

// Properties are the fields of that section, in order, by the constants below.
type Properties [13]Value

// Places in Properties.
const (
	MessageID = iota
	UserID
	To
	Subject
	ReplyTo
	CorrelationID
	ContentType
	ContentEncoding
	AbsoluteExpiryTime
	CreationTime
	GroupID
)

// ReadProperties reads that section.
func ReadProperties(v Value) (p Properties, err error) {
	f := v.Fields(List)
	for i := range p {
		p[i] = f.Next()
	}
	return p, f.Err()
}

// SetString sets the field at a place.
func (p *Properties) SetString(place int, text string) {
	p[place] = append(AppendStringHead(nil, len(text)), text...)
}

// Encode returns the content of that section.
func (p *Properties) Encode() Value {
	list := BeginPlainList(nil)
	for _, value := range p {
		list.Value(value)
	}
	return list.End()
}
