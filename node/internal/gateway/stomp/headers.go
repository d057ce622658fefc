package stomp

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/session"
)

const (
	queuePrefix = "/queue/"
	topicPrefix = "/topic/"
)

// ownHeaders describe a frame or one delivery. They are never stored, nor taken from a stored message, so a producer
// cannot forge them.
var ownHeaders = []string{
	"destination", "receipt", "transaction", "content-length", "message-id", "subscription", "ack", "redelivered",
	"attempts", "origin", "timestamp", "topic", "group-id", "group-index", "group-count", "dead-reason", "dead-queue",
}

// destination returns either a queue or a topic.
func destination(f *frame) (queue, topic string, err error) {
	text := f.get("destination")
	if name, ok := strings.CutPrefix(text, queuePrefix); ok && name != "" {
		return name, "", nil
	}
	if name, ok := strings.CutPrefix(text, topicPrefix); ok && name != "" {
		return "", name, nil
	}
	return "", "", invalid("the destination is %.140q; write /queue/NAME, /queue/NAME@NODE or /topic/NAME", text)
}

// putOf translates a SEND.
func putOf(f *frame, now time.Time) (p session.Put, err error) {
	p.Body, p.Header.Priority = f.body, message.DefaultPriority
	p.To, p.Header.Topic, err = destination(f)
	if err != nil {
		return p, err
	}
	for i, header := range f.headers {
		if f.index(header.Name) == i && !slices.Contains(ownHeaders, header.Name) {
			if err := setHeader(&p.Header, header, now); err != nil {
				return p, err
			}
		}
	}
	return p, nil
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
		persistent, bad := strconv.ParseBool(value)
		h.Transient = !persistent
		if bad != nil {
			err = invalid("persistent is %.40q; write true or false", value)
		}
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
		h.ReplyTo = strings.TrimPrefix(value, queuePrefix)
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
	f.add("producer", h.Producer)
	f.add("correlation-id", h.CorrelationID)
	if h.ReplyTo != "" {
		f.add("reply-to", queuePrefix+h.ReplyTo)
	}
	f.add("file-name", h.Path)
	if e.Dead != "" {
		f.add("dead-reason", e.Dead)
		f.add("dead-queue", e.For)
	}
	for _, field := range h.Fields {
		if field.Name != "" && field.Name != "file-name" && !slices.Contains(ownHeaders, field.Name) && f.index(field.Name) < 0 {
			f.headers = append(f.headers, field)
		}
	}
}

// readingOf translates a SUBSCRIBE.
func readingOf(f *frame, clientID string) (r session.Reading, err error) {
	var pattern string
	r.Queue, pattern, err = destination(f)
	if err != nil {
		return r, err
	}
	if f.get("selector") != "" {
		return r, invalid("selectors are not supported; subscribe to a narrower topic, or use a queue of its own")
	}
	if pattern == "" {
		return r, nil
	}
	levels := strings.Split(pattern, ".")
	for i, level := range levels {
		if level == ">" || level == "#" {
			levels[i] = "**"
		}
	}
	r.Patterns = []string{strings.Join(levels, ".")}
	switch from := f.get("from"); from {
	case "", "new":
	case "retained":
		r.Start.From = message.FromRetained
	case "first":
		r.Start.From = message.FromFirst
	default:
		return r, invalid("from is %.40q; write new, retained or first", from)
	}
	switch name := cmp.Or(f.get("activemq.subscriptionName"), f.get("durable-subscription-name")); {
	case f.get("consumer") != "":
		r.Group = f.get("consumer")
	case name != "" && clientID != "":
		r.Group = clientID + "." + name
	case name != "":
		r.Group = name
	case f.get("durable") == "true" || f.get("persistent") == "true":
		r.Group = cmp.Or(f.get("x-queue-name"), strings.ReplaceAll(r.Patterns[0], "*", "_")+"."+f.get("id"))
	}
	return r, nil
}

// prefetchOf takes 0 to mean as many as there may be.
func prefetchOf(f *frame) (int, error) {
	text := cmp.Or(f.get("prefetch-count"), f.get("activemq.prefetchSize"))
	if text == "" {
		return defaultPrefetch, nil
	}
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, invalid("the prefetch is %.40q; give a number of messages", text)
	}
	return int(min(cmp.Or(n, maxPrefetch), maxPrefetch)), nil
}
