package amqp

import (
	"bytes"
	"cmp"
	"io"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/gateway"
	"github.com/postroad-mq/postroad/node/internal/gateway/amqp/codec"
	"github.com/postroad-mq/postroad/node/internal/session"
)

// maxSectionBytes is the size of the data sections of a file too large for one.
const maxSectionBytes = 1 << 30

// outgoing is a stored message on its way to a client.
type outgoing struct {
	node   string // that delivers it
	from   session.Consumer
	tag    uint64
	entry  *message.Entry
	whole  *message.Header // of its group, if it is a member, and otherwise header
	index  int             // in that group, from 1
	header *message.Header
	body   io.Reader
}

// encode returns the message and its size. The body is read as the result is.
func (m *outgoing) encode() (io.Reader, int64, error) {
	h := m.header
	sections, form, fromAMQP := restore(h)
	var err error
	if fromAMQP {
		sections.Properties, err = m.withAddresses(sections.Properties)
	} else {
		sections = foreignSections(h)
		form, err = m.foreignForm()
	}
	if err != nil {
		return nil, 0, err
	}
	head := m.appendHeader(make([]byte, 0, 128+len(h.Parts)))
	head = codec.AppendSection(head, codec.IsMessageAnnotations, sections.Annotations)
	head = codec.AppendSection(head, codec.IsProperties, sections.Properties)
	head = m.appendApplicationProperties(head, sections.ApplicationProperties, fromAMQP)

	var pieces []io.Reader
	var size int64
	for left := h.Size; left > 0 || pieces == nil; head = nil {
		n := left
		if form == formData {
			n = min(left, maxSectionBytes)
		}
		head = appendBodyHead(head, form, int(n))
		pieces = append(pieces, bytes.NewReader(head), io.LimitReader(m.body, n))
		size, left = size+int64(len(head))+n, left-n
	}
	if footer := codec.AppendSection(nil, codec.IsFooter, sections.Footer); footer != nil {
		pieces, size = append(pieces, bytes.NewReader(footer)), size+int64(len(footer))
	}
	return io.MultiReader(pieces...), size, nil
}

// restore returns what putOf has kept. It reports false for a message that came by another protocol.
func restore(h *message.Header) (_ codec.Message, _ bodyForm, fromAMQP bool) {
	if len(h.Parts) >= 2 && h.Parts[0] == partsMark && bodyForm(h.Parts[1]) <= formNull {
		if sections, err := codec.ReadMessage(h.Parts[2:]); err == nil {
			return sections, bodyForm(h.Parts[1]), true
		}
	}
	return codec.Message{}, formData, false
}

func appendBodyHead(b []byte, form bodyForm, size int) []byte {
	switch form {
	case formData:
		return codec.AppendBinaryHead(codec.AppendDescriptor(b, codec.IsData), size)
	case formString:
		return codec.AppendStringHead(codec.AppendDescriptor(b, codec.IsValue), size)
	case formBinary:
		return codec.AppendBinaryHead(codec.AppendDescriptor(b, codec.IsValue), size)
	case formNull:
		return codec.AppendNull(codec.AppendDescriptor(b, codec.IsValue))
	}
	return b
}

func (m *outgoing) appendHeader(b []byte) []byte {
	h, header := m.header, codec.BeginList(b, codec.IsHeader)
	header.Bool(!h.Transient).Ubyte(h.Priority)
	if left := (h.TTL - m.entry.Age).Milliseconds(); h.TTL > 0 && left <= math.MaxUint32 {
		header.Uint(uint32(max(left, 1)))
	} else {
		header.Null()
	}
	return header.Bool(false).Uint(uint32(max(m.entry.Attempts-1, 0))).End()
}

// withAddresses returns an AMQP sender's properties with what a receiver lacks in them: the topic, which a subscriber to
// a pattern cannot know, and an address for replies that holds at this node.
func (m *outgoing) withAddresses(section codec.Value) (codec.Value, error) {
	h := m.header
	if h.Topic == "" && h.ReplyTo == "" {
		return section, nil
	}
	properties, err := codec.ReadProperties(section)
	if err != nil {
		return nil, err
	}
	if h.Topic != "" && properties[codec.To].IsNull() {
		properties.SetString(codec.To, session.TopicPrefix+h.Topic)
		section = properties.Encode()
	}
	if h.ReplyTo != "" && (h.Origin != m.node || properties[codec.ReplyTo].IsNull()) {
		properties.SetString(codec.ReplyTo, h.ReplyTo)
		section = properties.Encode()
	}
	return section, nil
}

// foreignSections returns the annotations and properties of a message that came by another protocol.
func foreignSections(h *message.Header) (m codec.Message) {
	annotations, to := codec.BeginMap(nil), ""
	if h.Topic != "" {
		to = session.TopicPrefix + h.Topic
		annotations.Symbol(annotationTo).Byte(jmsTopic)
	}
	if strings.HasPrefix(h.ReplyTo, session.TopicPrefix) {
		annotations.Symbol(annotationReplyTo).Byte(jmsTopic)
	} else if h.ReplyTo != "" {
		annotations.Symbol(annotationReplyTo).Byte(jmsQueue)
	}
	if annotations.Len() > 0 {
		m.Annotations = annotations.End()
	}

	list := codec.BeginPlainList(nil)
	addID(&list, cmp.Or(h.SenderID, h.ID))
	list.Null().OptionalString(to).OptionalString(validText(h.Type)).OptionalString(h.ReplyTo)
	addID(&list, h.CorrelationID)
	// The end of its life is left to the header's ttl, so that no client drops it because of its own clock.
	list.Symbol(asciiOnly(contentTypeOf(h))).Null().Null().Timestamp(h.PutAt.UnixMilli()).OptionalString(validText(h.Key))
	m.Properties = list.End()
	return m
}

func validText(text string) string { return strings.ToValidUTF8(text, "\ufffd") }

func asciiOnly(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return ""
	}
	return text
}

func addID(list *codec.Builder, id string) {
	if id == "" {
		list.Null()
	} else {
		addText(list, id)
	}
}

// addText adds a string, or a binary if the text is not UTF-8.
func addText(list *codec.Builder, text string) {
	if utf8.ValidString(text) {
		list.String(text)
	} else {
		list.Binary([]byte(text))
	}
}

func contentTypeOf(h *message.Header) string {
	for _, f := range h.Fields {
		if strings.EqualFold(f.Name, contentType) {
			return f.Value
		}
	}
	return ""
}

// appendApplicationProperties appends the user's own, and those that stand for parts of Postroad's header.
func (m *outgoing) appendApplicationProperties(b []byte, kept codec.Value, fromAMQP bool) []byte {
	h, all := m.header, codec.BeginMap(codec.AppendDescriptor(b, codec.IsApplicationProperties))
	if fromAMQP {
		entries := kept.Fields(codec.Map)
		for key, value := range entries.Pairs() {
			all.Value(key).Value(value)
		}
	} else {
		seen := map[string]bool{"": true}
		for _, f := range h.Fields {
			name := validText(f.Name)
			if !seen[name] && !strings.HasPrefix(name, ownPrefix) && !strings.EqualFold(name, contentType) {
				addText(all.String(name), f.Value)
			}
			seen[name] = true
		}
	}
	add := func(name, value string) {
		if value != "" {
			all.String(name).String(validText(value))
		}
	}
	add(ownPrefix+"origin", h.Origin)
	add(ownPrefix+"name", h.Name)
	add(ownPrefix+"file", h.Path)
	if m.entry.Dead != "" {
		add(ownPrefix+"dead_reason", m.entry.Dead)
		add(ownPrefix+"dead_queue", m.entry.For)
	}
	if m.whole.Kind == message.Group {
		add(ownPrefix+"group_id", m.whole.ID)
		all.String(ownPrefix + "group_index").Long(int64(m.index)).String(ownPrefix + "group_count").Long(int64(m.whole.Members))
	}
	return all.End()
}

func (m *outgoing) foreignForm() (bodyForm, error) {
	text, err := m.isText()
	if text {
		return formString, err
	}
	return formData, err
}

// isText reports whether a body from another protocol arrives as a string: it is no file, no content type says
// otherwise, and it is UTF-8 without zero bytes.
func (m *outgoing) isText() (bool, error) {
	h := m.header
	mediaType, _, _ := strings.Cut(strings.ToLower(contentTypeOf(h)), ";")
	textual := mediaType == "" || strings.HasPrefix(mediaType, "text/") || strings.HasSuffix(mediaType, "json") || strings.HasSuffix(mediaType, "xml")
	switch {
	case h.Kind != message.Bytes || !textual:
		return false, nil
	case h.Size <= message.MaxInline:
		body := make([]byte, h.Size)
		_, err := io.ReadFull(m.body, body)
		m.body = bytes.NewReader(body)
		return gateway.IsText(body), err
	case m.whole.Kind == message.Group:
		return false, nil
	}
	return gateway.IsSpooledText(m.from, m.tag)
}
