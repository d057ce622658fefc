package selector

import (
	"cmp"
	"strings"

	"github.com/postroad-mq/postroad/internal/message"
)

const (
	nameMessageID     = "JMSMessageID"
	nameCorrelationID = "JMSCorrelationID"
	nameGroupID       = "JMSXGroupID"
	nameID            = "postroad_id"
	nameName          = "postroad_name"

	// Publisher is the name under which an expression finds Header.Publisher.
	Publisher = "postroad_publisher"
)

type evaluator func(*message.Header) value

// builtIn are the names that stand for something other than a user's header.
var builtIn = map[string]evaluator{
	nameMessageID:     func(h *message.Header) value { return textOrNull(cmp.Or(h.SenderID, h.ID)) },
	nameCorrelationID: func(h *message.Header) value { return textOrNull(h.CorrelationID) },
	nameGroupID:       func(h *message.Header) value { return textOrNull(h.Key) },
	"JMSType":         func(h *message.Header) value { return textOrNull(h.Type) },
	"JMSPriority":     func(h *message.Header) value { return whole(int64(h.Priority)) },
	"JMSTimestamp":    func(h *message.Header) value { return whole(h.PutAt.UnixMilli()) },
	"JMSDeliveryMode": func(h *message.Header) value {
		if h.Transient {
			return textOrNull("NON_PERSISTENT")
		}
		return textOrNull("PERSISTENT")
	},
	nameID:              func(h *message.Header) value { return textOrNull(h.ID) },
	nameName:            func(h *message.Header) value { return textOrNull(h.Name) },
	Publisher:           func(h *message.Header) value { return textOrNull(h.Publisher) },
	"postroad_origin":   func(h *message.Header) value { return textOrNull(h.Origin) },
	"postroad_topic":    func(h *message.Header) value { return textOrNull(h.Topic) },
	"postroad_file":     func(h *message.Header) value { return textOrNull(h.Path) },
	"postroad_producer": func(h *message.Header) value { return textOrNull(h.Producer) },
	"postroad_size":     func(h *message.Header) value { return whole(h.Size) },
}

func lookUp(name string) evaluator {
	if known := builtIn[name]; known != nil {
		return known
	}
	return func(h *message.Header) value {
		for _, f := range h.Fields {
			if f.Name == name {
				return valueOf(f)
			}
		}
		return value{}
	}
}

func valueOf(f message.Field) value {
	v := value{kind: untyped, text: f.Value}
	switch f.Type {
	case message.TypeText:
		v.kind = text
	case message.TypeBool:
		return v.as(boolean)
	case message.TypeInteger:
		return v.as(integer)
	case message.TypeFloat:
		return fractional(v.as(float).number())
	}
	return v
}

// storedID undoes the prefix with which Qpid JMS shows an AMQP id to a Java program.
func storedID(id string) string {
	for _, form := range [...]string{"NO_PREFIX", "STRING", "UUID", "ULONG", "BINARY"} {
		if rest, ok := strings.CutPrefix(id, "ID:AMQP_"+form+":"); ok {
			return rest
		}
	}
	return id
}
