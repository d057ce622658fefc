package amqp

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/gateway/amqp/codec"
	"github.com/postroad-mq/postroad/node/internal/session"
)

// A message from an AMQP client is stored so that every protocol can read it: its body as plain bytes where it is text
// or bytes, and its properties as headers. Header.Parts keeps what an AMQP receiver needs to get it exactly as it was
// sent: partsMark, a bodyForm, and every section but the header and the body.
const partsMark = 0x10

// A bodyForm says what a stored body was in AMQP. Forms are stored, so their numbers never change.
type bodyForm byte

const (
	formSections bodyForm = 0 // the body is the encoded sections
	formData     bodyForm = 1 // one data section
	formString   bodyForm = 2 // a value
	formBinary   bodyForm = 3 // a value
	formNull     bodyForm = 4 // a value
)

// ownPrefix begins the application properties that stand for parts of Postroad's header. They are never stored as
// they came, so a producer cannot forge those that the node sets.
const ownPrefix = "postroad_"

const contentType = "content-type"

// putOf translates a message. to is the link's address, or "" if the message names its own. The body points into m.
func putOf(m *codec.Message, to, publisher string, now time.Time) (p session.Put, err error) {
	properties, err := codec.ReadProperties(m.Properties)
	if err != nil {
		return p, err
	}
	if to == "" {
		to = addressOf(properties[codec.To].Text(), annotatedAsTopic(m.Annotations, annotationTo))
	}
	if to == "" {
		return p, fault.New(fault.Invalid, "neither the link nor the message has an address").WithRemedy("set the message's `to`")
	}
	h := &p.Header
	p.To = to
	if strings.HasPrefix(to, session.TopicPrefix) {
		h.Publisher = publisher
	}
	h.SenderID, h.CorrelationID = textOf(properties[codec.MessageID]), textOf(properties[codec.CorrelationID])
	h.Type, h.Key = properties[codec.Subject].Text(), properties[codec.GroupID].Text()
	if replyTo := properties[codec.ReplyTo].Text(); replyTo != "" {
		h.ReplyTo = addressOf(replyTo, annotatedAsTopic(m.Annotations, annotationReplyTo))
	}
	if session.IsPrivateQueue(h.ReplyTo) { // Its name is a secret. Receivers get the address that the session makes of it.
		properties[codec.ReplyTo] = nil
		m.Properties = properties.Encode()
	}
	if text := properties[codec.ContentType].Text(); text != "" {
		h.Fields = append(h.Fields, message.Field{Name: contentType, Value: text, Type: message.TypeText})
	}
	userProperties, errProperties := setApplicationProperties(h, m.ApplicationProperties)
	if err := cmp.Or(errProperties, setDelivery(h, m, &properties, now), checkMap(m.Annotations), checkMap(m.Footer)); err != nil {
		return p, err
	}

	var form bodyForm
	form, p.Body = bodyOf(m)
	h.Parts = append(make([]byte, 0, 16+len(m.Annotations)+len(m.Properties)+len(userProperties)+len(m.Footer)), partsMark, byte(form))
	h.Parts = codec.AppendSection(h.Parts, codec.IsMessageAnnotations, m.Annotations)
	h.Parts = codec.AppendSection(h.Parts, codec.IsProperties, m.Properties)
	h.Parts = codec.AppendSection(h.Parts, codec.IsApplicationProperties, userProperties)
	h.Parts = codec.AppendSection(h.Parts, codec.IsFooter, m.Footer)
	return p, nil
}

func checkMap(v codec.Value) error {
	entries := v.Fields(codec.Map)
	for range entries.Pairs() {
	}
	return entries.Err()
}

func bodyOf(m *codec.Message) (bodyForm, []byte) {
	switch kind := m.BodyValue.Kind(); {
	case m.BodyKind == codec.IsData && kind == codec.Binary:
		return formData, m.BodyValue.Bytes()
	case m.BodyKind != codec.IsValue:
	case kind == codec.String:
		return formString, m.BodyValue.Bytes()
	case kind == codec.Binary:
		return formBinary, m.BodyValue.Bytes()
	case kind == codec.Null:
		return formNull, nil
	}
	return formSections, m.Body
}

// setDelivery sets how and when the message is to be delivered. It counts times from the message's creation where it
// can, so that the client's clock need not be right.
func setDelivery(h *message.Header, m *codec.Message, properties *codec.Properties, now time.Time) error {
	header := m.Header.Fields(codec.List)
	h.Transient = !header.Bool()
	h.Priority = uint8(min(header.Uint(message.DefaultPriority), message.MaxPriority))
	created := cmp.Or(properties[codec.CreationTime].Int(), now.UnixMilli())
	if ttl := header.Uint(0); ttl != 0 {
		h.TTL = milliseconds(int64(ttl))
	} else if end := properties[codec.AbsoluteExpiryTime].Int(); end != 0 {
		h.TTL = max(milliseconds(end-created), time.Millisecond)
	}
	if due := m.Annotations.Lookup("x-opt-delivery-time").Int(); due != 0 {
		h.Delay = milliseconds(due - created)
	} else {
		h.Delay = milliseconds(m.Annotations.Lookup("x-opt-delivery-delay").Int())
	}
	return header.Err()
}

func milliseconds(n int64) time.Duration {
	return time.Duration(min(max(n, 0), message.MaxDuration.Milliseconds())) * time.Millisecond
}

// setApplicationProperties makes headers of them, and returns those that are the user's own.
func setApplicationProperties(h *message.Header, all codec.Value) (codec.Value, error) {
	if all.IsNull() {
		return nil, nil
	}
	entries, kept := all.Fields(codec.Map), codec.BeginMap(make([]byte, 0, len(all)+8))
	for key, value := range entries.Pairs() {
		name := key.Text()
		if own, ok := strings.CutPrefix(name, ownPrefix); ok {
			if err := setOwnProperty(h, own, textOf(value)); err != nil {
				return nil, err
			}
			continue
		}
		if name == "" {
			return nil, fault.New(fault.Invalid, "an application property has no name").WithRemedy("name each with a string")
		}
		kept.Value(key).Value(value)
		if !value.IsNull() && len(h.Fields) <= message.MaxFields { // one too many is enough for a refusal
			h.Fields = append(h.Fields, message.Field{Name: name, Value: textOf(value), Type: typeOf(value)})
		}
	}
	return kept.End(), entries.Err()
}

func setOwnProperty(h *message.Header, name, value string) error {
	switch name {
	case "id":
		h.ID = value
	case "name":
		h.Name = value
	case "file":
		h.Kind, h.Path = message.File, value
	case "producer":
		h.Producer = value
	case "receipt":
		h.Receipt = addressOf(value, false)
	case "retries":
		retries, err := strconv.Atoi(value)
		if err != nil {
			return fault.New(fault.Invalid, "%sretries is %.40q", ownPrefix, value).WithRemedy("give a whole number")
		}
		h.Retries, h.HasRetries = retries, true
	case "origin", "dead_reason", "dead_queue", "group_id", "group_index", "group_count": // of a message that is passed on
	default:
		return fault.New(fault.Invalid, "the property %s%.40s is unknown", ownPrefix, name).
			WithRemedy("check its spelling, or choose a name without that prefix")
	}
	return nil
}

func typeOf(v codec.Value) message.FieldType {
	switch kind := v.Kind(); {
	case kind == codec.Bool:
		return message.TypeBool
	case kind == codec.Float || kind == codec.Unsigned && v.Uint() > math.MaxInt64:
		return message.TypeFloat
	case kind == codec.Signed || kind == codec.Unsigned || kind == codec.Timestamp:
		return message.TypeInteger
	}
	return message.TypeText
}

// textOf returns a value as other protocols and selectors see it.
func textOf(v codec.Value) string {
	switch b := v.Bytes(); v.Kind() {
	case codec.Null:
		return ""
	case codec.String, codec.Symbol:
		return string(b)
	case codec.Bool:
		return strconv.FormatBool(v.Bool())
	case codec.Unsigned:
		return strconv.FormatUint(v.Uint(), 10)
	case codec.Signed, codec.Timestamp:
		return strconv.FormatInt(v.Int(), 10)
	case codec.Float:
		f, bits := v.Float()
		return strconv.FormatFloat(f, 'g', -1, bits)
	case codec.Char:
		return string(rune(v.Uint()))
	case codec.UUID:
		return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
	case codec.Binary:
		return fmt.Sprintf("%X", b)
	}
	return base64.StdEncoding.EncodeToString(v)
}
