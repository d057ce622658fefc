package native

import (
	"errors"
	"io"
	"slices"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/wire"
	"github.com/postroad-mq/postroad/node/internal/session"
)

var (
	errNoConsumer = fault.New(fault.LeaseLost, "the receiver is closed, and its messages have gone back").
			WithRemedy("receive them again")
	errNoSubscription = fault.New(fault.Invalid, "the receiver is not an open subscription").
				WithRemedy("subscribe first")
)

// consumer returns nil for an id that is not open. That is no mistake: frames about a consumer can cross its end.
func (c *connection) consumer(id uint64) session.Consumer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.consumers[id]
}

func (c *connection) consume(f *wire.Consume) error {
	if f.ID == 0 || c.consumer(f.ID) != nil {
		return wire.Malformed(f.Type())
	}
	reading := session.Reading{
		Queue: f.Queue, Selector: f.Selector, Peek: f.Peek, Patterns: f.Patterns, Group: f.Group, Start: f.Start,
		Where: f.Where,
	}
	if f.HasRetries {
		reading.Retries = &f.Retries
	}
	consumer, err := c.session.Consume(reading)
	if err != nil {
		c.reply(f.ID, err)
		return nil
	}
	c.mu.Lock()
	c.consumers[f.ID] = consumer
	c.mu.Unlock()
	c.answer(wire.TypeReply, f.ID, string(binenc.AppendBool(binenc.AppendUint(nil, uint64(consumer.LeaseTime())), f.Where != "")), nil)
	c.workers.Go(func() { c.deliver(f.ID, consumer) })
	return nil
}

// deliver writes a consumer's messages until it or the connection ends.
func (c *connection) deliver(id uint64, consumer session.Consumer) {
	var buf []byte
	for {
		batch, err := consumer.Next(c.ctx)
		if err != nil {
			c.reply(id, err)
			return
		}
		for more := true; more; more = len(batch.Deliveries) > 0 {
			buf = wire.EncodeDeliver(buf, id, &batch)
			if c.conn.Write(buf) != nil {
				return
			}
		}
	}
}

func (c *connection) grant(f *wire.Grant) error {
	if consumer := c.consumer(f.Consumer); consumer != nil {
		if f.Credit > 0 {
			consumer.Grant(f.Credit)
		}
		if f.Probe {
			consumer.Probe()
		}
	}
	return nil
}

func (c *connection) hold(f *wire.Hold) error {
	if consumer := c.consumer(f.Consumer); consumer != nil {
		consumer.Hold(f.Tags...)
	}
	return nil
}

func (c *connection) settle(f *wire.Settle) error {
	if len(f.Reason) > wire.MaxReasonBytes {
		return wire.Malformed(f.Type())
	}
	var done func(error)
	if f.ID != 0 {
		done = func(err error) { c.reply(f.ID, err) }
	}
	if consumer := c.consumer(f.Consumer); consumer != nil {
		consumer.Settle(f.Tags, f.Outcome, f.Reason, done)
	} else if done != nil {
		done(errNoConsumer)
	}
	return nil
}

func (c *connection) closeConsumer(f *wire.Cancel) error {
	c.mu.Lock()
	consumer := c.consumers[f.Consumer]
	delete(c.consumers, f.Consumer)
	c.mu.Unlock()
	if consumer != nil {
		consumer.Close()
	}
	c.reply(f.ID, nil)
	return nil
}

func (c *connection) patterns(f *wire.Patterns) error {
	if subscription, ok := c.consumer(f.Consumer).(session.Subscription); ok {
		c.reply(f.ID, subscription.SetPatterns(f.Patterns, f.Start))
	} else {
		c.reply(f.ID, errNoSubscription)
	}
	return nil
}

func (c *connection) known(f *wire.Known) error {
	if subscription, ok := c.consumer(f.Consumer).(session.Subscription); ok {
		c.call(f.ID, func() (string, error) { return "", subscription.Known(c.ctx) })
	} else {
		c.reply(f.ID, errNoSubscription)
	}
	return nil
}

func (c *connection) fetch(f *wire.Fetch) error {
	if c.fetches == nil {
		c.fetches = make(chan wire.Fetch, maxFetches)
		c.workers.Go(c.serveFetches)
	}
	select {
	case c.fetches <- *f:
		return nil
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}

func (c *connection) serveFetches() {
	var buf []byte
	for {
		select {
		case f := <-c.fetches:
			buf = slices.Grow(wire.BeginAnswer(buf, wire.TypeReply, f.ID, nil), f.Length)
			end := len(buf) + f.Length
			if err := c.readBody(&f, buf[len(buf):end]); err != nil {
				c.reply(f.ID, err)
			} else if err := c.conn.Write(wire.End(buf[:end])); err != nil {
				c.cancel(err)
			}
		case <-c.ctx.Done():
			return
		}
	}
}

// readBody opens the body for each range, so that a download leaves no state behind when it is given up.
func (c *connection) readBody(f *wire.Fetch, into []byte) error {
	consumer := c.consumer(f.Consumer)
	if consumer == nil {
		return errNoConsumer
	}
	consumer.Hold(f.Tag)
	body, err := consumer.Open(f.Tag)
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = body.Seek(f.Offset, io.SeekStart)
	if err == nil {
		_, err = io.ReadFull(body, into)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) { // Open has checked the body's size.
		return fault.New(fault.Invalid, "the body does not have %d bytes at offset %d", f.Length, f.Offset).
			WithRemedy("ask for a range within it")
	}
	return err
}
