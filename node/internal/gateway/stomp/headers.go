package stomp

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/gateway"
	"github.com/postroad-mq/postroad/node/internal/session"
)

const queuePrefix = "/queue/"

// frameHeaders describe a frame or one delivery. They are never stored, nor taken from a stored message.
var frameHeaders = []string{
	"destination", "receipt", "transaction", "content-length", "message-id", "subscription", "ack", "redelivered",
}

// A user's header arrives under userPrefix if the node has set one of the same name, or if it is one of nodeHeaders.
// So a producer can forge none.
const userPrefix = "x-user-"

var nodeHeaders = []string{"group-index", "group-count", "dead-reason", "dead-queue", "file-name"}

// addressOf returns a destination as a session takes it, except that a temporary queue stays as it is.
func addressOf(destination string) string {
	if topic, ok := strings.CutPrefix(destination, session.TopicPrefix); ok {
		return session.TopicPrefix + gateway.Topic(topic)
	}
	return strings.TrimPrefix(destination, queuePrefix)
}

func destination(f *frame) (string, error) {
	text := f.get("destination")
	for _, prefix := range [...]string{queuePrefix, session.TopicPrefix, temporaryPrefix} {
		if len(text) > len(prefix) && strings.HasPrefix(text, prefix) {
			return addressOf(text), nil
		}
	}
	return "", invalid("the destination is %.140q", text).WithRemedy("write /queue/NAME, /queue/NAME@NODE or /topic/NAME")
}

// putOf translates a SEND.
func putOf(f *frame, now time.Time) (p session.Put, err error) {
	p.Body, p.Header.Priority = f.body, message.DefaultPriority
	p.To, err = destination(f)
	if err != nil {
		return p, err
	}
	for i, header := range f.headers {
		if f.index(header.Name) == i && !slices.Contains(frameHeaders, header.Name) {
			if err := setHeader(&p.Header, header, now); err != nil {
				return p, err
			}
		}
	}
	persistent, err := f.flag("persistent", true)
	p.Header.Transient = !persistent
	return p, err
}

// setHeader knows the names that ActiveMQ and RabbitMQ use. Any other header is the user's own.
func setHeader(h *message.Header, header message.Field, now time.Time) (err error) {
	number := func(most int64) int64 {
		n, bad := strconv.ParseInt(header.Value, 10, 64)
		if bad != nil || n < 0 || n > most {
			err = invalid("%s is %.40q; give a whole number from 0 to %d", header.Name, header.Value, most)
		}
		return n
	}
	duration := func() time.Duration {
		return time.Duration(number(message.MaxDuration.Milliseconds())) * time.Millisecond
	}
	switch value := header.Value; header.Name {
	case "priority":
		h.Priority = uint8(number(message.MaxPriority))
	case "persistent":
	case "expires": // A time that has passed gives the shortest life, so that the message is counted as expired.
		if at := number(now.Add(message.MaxDuration).UnixMilli()); at != 0 {
			h.TTL = max(time.UnixMilli(at).Sub(now), time.Millisecond)
		}
	case "expiration":
		h.TTL = max(duration(), time.Millisecond)
	case "x-delay", "AMQ_SCHEDULED_DELAY":
		h.Delay = duration()
	case "retries":
		h.Retries, h.HasRetries = int(number(message.MaxRetries)), true
	case "idempotency-key":
		h.ID = value
	case "name":
		h.Name = value
	case "type":
		h.Type = value
	case "key", "JMSXGroupID":
		h.Key = value
	case "producer":
		h.Producer = value
	case "correlation-id":
		h.CorrelationID = value
	case "reply-to":
		h.ReplyTo = addressOf(value)
	case "receipt-to":
		h.Receipt = strings.TrimPrefix(value, queuePrefix)
	case "file-name":
		h.Kind, h.Path = message.File, value
	default:
		h.Fields = append(h.Fields, header)
	}
	return err
}

// describe adds a message's headers to a MESSAGE.
func describe(f *frame, h *message.Header, e *message.Entry) {
	f.add("message-id", h.ID)
	f.add("content-length", strconv.FormatInt(h.Size, 10))
	f.add("origin", h.Origin)
	f.add("timestamp", strconv.FormatInt(h.PutAt.UnixMilli(), 10))
	f.add("priority", strconv.Itoa(int(h.Priority)))
	f.add("persistent", strconv.FormatBool(!h.Transient))
	f.add("attempts", strconv.Itoa(e.Attempts))
	f.add("redelivered", strconv.FormatBool(e.Attempts > 1))
	if h.TTL > 0 {
		f.add("expires", strconv.FormatInt(time.Now().Add(h.TTL-e.Age).UnixMilli(), 10))
	}
	f.add("topic", h.Topic)
	f.add("name", h.Name)
	f.add("type", h.Type)
	f.add("key", h.Key)
	f.add("JMSXGroupID", h.Key)
	f.add("amqp-message-id", h.SenderID)
	f.add("producer", h.Producer)
	f.add("correlation-id", h.CorrelationID)
	if strings.HasPrefix(h.ReplyTo, session.TopicPrefix) {
		f.add("reply-to", h.ReplyTo)
	} else if h.ReplyTo != "" {
		f.add("reply-to", queuePrefix+h.ReplyTo)
	}
	f.add("file-name", h.Path)
	if e.Dead != "" {
		f.add("dead-reason", e.Dead)
		f.add("dead-queue", e.For)
	}
	own := len(f.headers)
	for _, field := range h.Fields {
		if at := f.index(field.Name); 0 <= at && at < own || slices.Contains(nodeHeaders, field.Name) {
			field.Name = userPrefix + field.Name
		}
		if field.Name != "" && !isFrameHeader(field.Name) && f.index(field.Name) < 0 {
			f.headers = append(f.headers, field)
		}
	}
}

func isFrameHeader(name string) bool {
	return slices.Contains(frameHeaders, strings.TrimPrefix(name, userPrefix))
}

// readingOf translates a SUBSCRIBE.
func readingOf(f *frame, clientID string, strictNames bool) (r session.Reading, err error) {
	address, err := destination(f)
	if err != nil {
		return r, err
	}
	r.Where = f.get("selector")
	pattern, topic := strings.CutPrefix(address, session.TopicPrefix)
	if !topic {
		r.Queue = address
		return r, nil
	}
	r.Patterns = []string{gateway.Pattern(pattern)}
	r.Start.From, err = gateway.ParseFrom(f.get("from"))
	durable, errDurable := f.flag("durable", false)
	persistent, errPersistent := f.flag("persistent", false)
	switch name := cmp.Or(f.get("activemq.subscriptionName"), f.get("durable-subscription-name")); {
	case f.get("consumer") != "":
		r.Group = f.get("consumer")
	case name != "":
		r.Group = gateway.GroupName(clientID, name, strictNames)
	case durable || persistent:
		name = cmp.Or(f.get("x-queue-name"), strings.ReplaceAll(r.Patterns[0], "*", "_")+"."+f.get("id"))
		r.Group = gateway.GroupName("", name, strictNames)
	}
	return r, cmp.Or(err, errDurable, errPersistent)
}

// prefetchOf takes 0 to mean as many as there may be.
func prefetchOf(f *frame) (int, error) {
	text := cmp.Or(f.get("prefetch-count"), f.get("activemq.prefetchSize"))
	if text == "" {
		return defaultPrefetch, nil
	}
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, invalid("the prefetch is %.40q", text).WithRemedy("give a number of messages")
	}
	return int(min(cmp.Or(n, maxPrefetch), maxPrefetch)), nil
}
