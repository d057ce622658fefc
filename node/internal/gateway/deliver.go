package gateway

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/node/internal/session"
)

// Credit is the number of publications that a subscriber without acknowledgements is given at a time.
const Credit = 1024

// A Visitor takes one message, whose body has h.Size bytes. It need not read them.
type Visitor func(h *message.Header, body io.Reader) error

// Unpack visits the message of a delivery whose header is h or, for a group, each member in turn.
// A large body is streamed from the spool.
func Unpack(from session.Consumer, d *message.Delivery, h *message.Header, visit Visitor) error {
	var body io.Reader = bytes.NewReader(d.Record.Body())
	if h.Spooled {
		file, err := from.Open(d.Tag)
		if err != nil {
			return err
		}
		defer file.Close()
		body = file
	}
	if h.Kind != message.Group {
		return visit(h, body)
	}
	for group := message.NewGroupReader(h, body); ; {
		member, err := group.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := visit(&member, group); err != nil {
			return err
		}
	}
}

// Pass visits the messages of a plain subscriber's batch, flushes, and renews the subscriber's credit.
func (c *Conn) Pass(from session.Consumer, batch *message.Batch, visit Visitor) error {
	c.NoteMissed(batch)
	var h message.Header
	for i := range batch.Deliveries {
		d := &batch.Deliveries[i]
		if err := d.Record.Decode(&h); err != nil {
			return fmt.Errorf("read a publication: %w", err)
		}
		if err := Unpack(from, d, &h, visit); err != nil {
			return err
		}
		if h.Spooled {
			from.Settle([]uint64{d.Tag}, message.Ack, "", nil)
		}
	}
	from.Grant(len(batch.Deliveries))
	return c.Flush()
}

// NoteMissed logs publications that the subscriber was too slow for.
func (c *Conn) NoteMissed(batch *message.Batch) {
	if batch.Missed > 0 {
		c.Warn("a subscriber has missed publications", fault.New(fault.NotFound, "retention removed %d before it read them",
			batch.Missed).
			WithRemedy("read faster, or raise the topic's retain and max_bytes"))
	}
}

// Topics is a plain subscriber whose patterns change, and that may have none. It is for one goroutine.
type Topics struct {
	session.Subscription // nil until there has been a pattern

	Conn *Conn
	// Deliver is called with each batch, on a goroutine of its own.
	Deliver func(from session.Consumer, batch *message.Batch) error
}

// Set replaces the patterns, or fails and changes nothing. Added ones begin at from.
func (t *Topics) Set(patterns []string, from message.From) error {
	start := message.Start{From: from}
	if t.Subscription != nil {
		return t.SetPatterns(patterns, start)
	} else if len(patterns) == 0 {
		return nil
	}
	consumer, err := t.Conn.Session.Consume(session.Reading{Patterns: patterns, Start: start})
	if err != nil {
		return err
	}
	t.Subscription = consumer.(session.Subscription)
	consumer.Grant(Credit)
	t.Conn.Go(func() error {
		for {
			batch, err := consumer.Next(t.Conn.Ctx)
			if err == nil {
				err = t.Deliver(consumer, &batch)
			}
			if err != nil {
				return err
			}
		}
	})
	return nil
}

// IsText reports whether a body is UTF-8 without zero bytes.
func IsText(body []byte) bool { return utf8.Valid(body) && bytes.IndexByte(body, 0) < 0 }

// IsSpooledText is IsText for the spooled body of a delivery.
func IsSpooledText(from session.Consumer, tag uint64) (bool, error) {
	file, err := from.Open(tag)
	if err != nil {
		return false, err
	}
	defer file.Close()
	for in := bufio.NewReader(file); ; {
		r, size, err := in.ReadRune()
		if errors.Is(err, io.EOF) {
			return true, nil
		} else if err != nil || r == 0 || r == utf8.RuneError && size == 1 {
			return false, err
		}
	}
}
