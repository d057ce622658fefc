package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wire"
)

const (
	defaultPrefetch = 64
	maxPrefetch     = 32768
	// maxRequestBytes bounds a receiver's queue name, selector and patterns together.
	maxRequestBytes = 1 << 20
)

var errReceiverClosed = fault.New(fault.Closed, "the receiver is closed").WithRemedy("open another")

// A Receiver takes messages from a queue or a subscription. It goes on after a lost connection.
type Receiver struct {
	client          *Client
	prefetch, limit int
	from            Start

	request  wire.Consume
	stream   *stream
	opening  bool
	closed   bool
	buffer   []*Delivery
	arrivals int
	handed   int
	missed   int64
	changed  condition
}

// OpenReceiver opens a queue of this node for receiving. ctx governs only the opening.
func (c *Client) OpenReceiver(ctx context.Context, queue string, o ReceiveOptions) (*Receiver, error) {
	return c.startReceiver(ctx, &Receiver{prefetch: o.Prefetch, limit: o.Limit, request: wire.Consume{
		Queue: queue, Peek: o.Peek, Where: o.Where,
		Selector: message.Selector{ID: o.ID, Key: o.Key, Name: o.Name, CorrelationID: o.CorrelationID},
	}})
}

func (c *Client) startReceiver(ctx context.Context, r *Receiver) (*Receiver, error) {
	if r.prefetch < 0 || r.prefetch > maxPrefetch {
		return nil, fault.New(fault.Invalid, "a prefetch of %d is not possible", r.prefetch).
			WithRemedy("use 1 to %d", maxPrefetch)
	}
	if err := checkRequest(&r.request); err != nil {
		return nil, err
	}
	r.client, r.prefetch = c, cmp.Or(r.prefetch, defaultPrefetch)
	c.mu.Lock()
	defer c.mu.Unlock()
	s, err := r.open(ctx)
	if err != nil {
		return nil, err
	}
	if r.prefetch > 1 {
		r.grant(s, false)
	}
	return r, nil
}

func checkRequest(request *wire.Consume) error {
	if len(request.Patterns) > wire.MaxList || len(wire.Encode(request)) > maxRequestBytes {
		return fault.New(fault.Invalid, "a receiver may have %d patterns, and %d bytes of names, patterns and selectors",
			wire.MaxList, maxRequestBytes).WithRemedy("use fewer or shorter ones")
	}
	return nil
}

// open returns the receiver's stream, and makes a new one if the last was lost. The client is locked.
func (r *Receiver) open(ctx context.Context) (*stream, error) {
	c := r.client
	for {
		s := r.stream
		switch {
		case r.closed:
			return nil, errReceiverClosed
		case c.closed:
			return nil, errClientClosed
		case r.opening:
			if err := c.wait(ctx, &r.changed); err != nil {
				return nil, err
			}
			continue
		case s == nil:
		case s.ended == nil:
			return s, nil
		case !errors.Is(s.ended, errLost):
			return nil, s.ended
		case r.request.Peek:
			return nil, fmt.Errorf("%w: the connection was lost, and with it the place in the queue; peek again",
				ErrUnreachable)
		}
		l, err := c.connected(ctx)
		if err == nil && !r.opening && r.stream == s {
			err = r.consume(ctx, l)
		}
		if err != nil && !errors.Is(err, errLost) {
			return nil, err
		}
	}
}

// consume asks the node for a consumer.
func (r *Receiver) consume(ctx context.Context, l *link) error {
	c := r.client
	s := &stream{receiver: r, link: l, id: c.nextID()}
	request := r.request
	request.ID = s.id
	// A plain subscriber that has had messages must not get its history twice.
	if r.arrivals == 0 || request.Group != "" {
		request.Start = r.from.now()
	}
	var opened result
	r.opening = true
	l.call(s.id, &request, func(result []byte, err error) {
		in := binenc.NewReader(result)
		s.lease = time.Duration(in.Size())
		if err == nil && request.Where != "" && !in.Bool() {
			err = fault.New(fault.Invalid, "node %s is too old to know selectors", c.node.Node).WithRemedy("upgrade it")
			l.conn.Send(&wire.Cancel{ID: c.nextID(), Consumer: s.id})
		}
		if err == nil {
			l.streams[s.id] = s
			l.calls[s.id] = func(_ []byte, err error) { s.end(cmp.Or[error](err, errReceiverClosed)) }
		}
		opened.set(err)
	})
	err := c.await(ctx, &opened)
	r.opening = false
	r.changed.broadcast()
	if err == nil && !r.closed {
		r.stream = s
	} else {
		l.forget(s.id)
		l.conn.Send(&wire.Cancel{ID: c.nextID(), Consumer: s.id})
	}
	return err
}

func (l *link) forget(stream uint64) {
	delete(l.calls, stream)
	delete(l.streams, stream)
}

// grant tops the credit up once half of it is used.
func (r *Receiver) grant(s *stream, probe bool) {
	ahead := s.owed + len(r.buffer)
	credit := r.prefetch - ahead
	if r.limit > 0 {
		credit = min(credit, r.limit-r.handed-ahead)
	}
	if probe || credit > 0 && ahead <= r.prefetch/2 {
		credit = max(credit, 0)
		s.owed += credit
		s.link.conn.Send(&wire.Grant{Consumer: s.id, Credit: credit, Probe: probe})
	}
}

// Receive waits for a message, and returns ctx's error if that ends first.
// Settle every delivery with Ack, AckAsync, Nack, Reject or Release.
func (r *Receiver) Receive(ctx context.Context) (*Delivery, error) { return r.receive(ctx, true) }

// TryReceive is Receive, but returns ErrNoMessage if the node has nothing to deliver now.
func (r *Receiver) TryReceive(ctx context.Context) (*Delivery, error) { return r.receive(ctx, false) }

func (r *Receiver) receive(ctx context.Context, wait bool) (*Delivery, error) {
	for {
		r.client.mu.Lock()
		d, err := r.next(ctx, wait)
		urgent := err == nil && r.handOver(d)
		r.client.mu.Unlock()
		if err != nil {
			return nil, err
		}
		if urgent {
			_ = d.stream.link.conn.Write(nil) // If the connection is lost, settling the delivery says so.
		}
		if d.header.Kind != message.Bytes || !d.header.Spooled {
			return d, nil
		}
		err = d.loadBody(ctx)
		if err == nil {
			if d.stream.lease == 0 {
				d.AckAsync() // The node need not keep the body for a reader that has it.
			}
			return d, nil
		}
		r.client.mu.Lock()
		d.refundLimit()
		if d.stream.lease == 0 {
			r.missed++
		}
		if ctx.Err() != nil || d.stream.lease == 0 {
			d.stream.release(d.tag)
		}
		r.client.mu.Unlock()
		if !errors.Is(err, ErrLeaseLost) {
			return nil, err
		}
	}
}

// refundLimit takes a delivery whose content could not be read off the receiver's limit. The client is locked.
func (d *Delivery) refundLimit() {
	if !d.uncounted {
		d.uncounted = true
		d.stream.receiver.handed--
	}
}

func (d *Delivery) loadBody(ctx context.Context) error {
	content, err := d.Open(ctx)
	if err != nil {
		return err
	}
	defer content.Close()
	body := make([]byte, d.Size)
	_, err = io.ReadFull(content, body)
	if err == nil {
		d.Body = body
	}
	return err
}

// next takes the next usable delivery from the buffer, waiting for the node if need be. The client is locked.
func (r *Receiver) next(ctx context.Context, wait bool) (*Delivery, error) {
	var probed *stream       // where this call's own probe went
	var drains, arrivals int // as they stood then
	for {
		if r.limit > 0 && r.handed >= r.limit {
			return nil, fmt.Errorf("%w: the receiver has had its limit of %d", ErrNoMessage, r.limit)
		}
		if s := r.stream; s.ended == nil {
			r.dropStale(s)
			r.grant(s, false)
		}
		if len(r.buffer) > 0 {
			d := r.buffer[0]
			r.buffer[0], r.buffer = nil, r.buffer[1:]
			return d, nil
		}
		last := r.stream
		s, err := r.open(ctx)
		if err != nil {
			return nil, err
		}
		switch {
		case s != last:
			continue
		case wait || s.probing:
		case s == probed && s.drains > drains && r.arrivals == arrivals:
			return nil, ErrNoMessage
		default: // What arrived since the last probe went to others, and may have used up the credit.
			probed, drains, arrivals, s.probing = s, s.drains, r.arrivals, true
			r.grant(s, true)
		}
		if err := r.client.wait(ctx, &r.changed); err != nil {
			return nil, err
		}
	}
}

// dropStale gives back the prefetched messages at the front that have expired. If one has only a quarter of its lease
// left, it goes back with all that are behind it, which would otherwise overtake it.
func (r *Receiver) dropStale(s *stream) {
	var tags []uint64
	stale := false
	for len(r.buffer) > 0 {
		d := r.buffer[0]
		waited := time.Since(d.arrived)
		expired := d.TTL > 0 && d.Dead == nil && d.age+waited >= d.TTL
		stale = stale || d.stream.lease > 0 && waited >= d.stream.lease-d.stream.lease/4
		if !expired && !stale {
			break
		}
		if d.stream == s {
			tags = append(tags, d.tag)
		}
		r.buffer[0], r.buffer = nil, r.buffer[1:]
	}
	if len(tags) > 0 {
		s.release(tags...)
	}
}

// handOver counts d as an attempt. It reports whether the node must be told before the application sees d: a message
// that crashes its consumer comes back as the first or as a retry, and would otherwise never reach its retry limit.
func (r *Receiver) handOver(d *Delivery) (urgent bool) {
	s := d.stream
	r.handed++
	s.handed++
	if s.lease == 0 {
		return false
	}
	s.hold(d.tag)
	if s.handed > 1 && d.Attempts <= 1 {
		return false
	}
	s.sendHolds()
	return true
}

// Buffered returns how many prefetched messages are waiting.
func (r *Receiver) Buffered() int {
	r.client.mu.Lock()
	defer r.client.mu.Unlock()
	return len(r.buffer)
}

// Handle calls handler for one message after another, and keeps each lease alive while it runs. If the handler has
// not settled the message itself, nil acknowledges it and an error returns it for a retry, with the error as the reason.
//
// Handle returns when ctx ends or receiving fails, or with nil at the receiver's Limit. Call it from several
// goroutines to work in parallel. Acknowledgements are asynchronous, so Flush or Close reports their failures.
func (r *Receiver) Handle(ctx context.Context, handler func(context.Context, *Delivery) error) error {
	for ctx.Err() == nil {
		d, err := r.Receive(ctx)
		if errors.Is(err, ErrNoMessage) {
			return nil
		} else if err != nil {
			return err
		}
		d.handle(ctx, handler)
	}
	return ctx.Err()
}

func (d *Delivery) handle(ctx context.Context, handler func(context.Context, *Delivery) error) {
	d.KeepAlive()
	reason := "the handler panicked"
	defer func() { _ = d.Nack(ctx, reason) }() // A message that cannot be returned goes back when its lease ends.
	if err := handler(ctx, d); err != nil {
		reason = err.Error()
	} else {
		d.AckAsync()
	}
}

// Close waits up to five seconds for the receiver's acknowledgements, and ends it. Messages that it has handed out
// and that are unsettled are retried; prefetched ones go back with no attempt counted. Calling it twice is safe.
func (r *Receiver) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	c := r.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.closed {
		return nil
	}
	r.closed, r.buffer = true, nil
	s := r.stream
	s.end(errReceiverClosed)
	for s.acksAnswered < s.acksQueued && c.wait(ctx, &c.changed) == nil {
	}
	s.sendHolds()
	s.link.forget(s.id)
	id := c.nextID()
	if err := c.ask(ctx, s.link, id, &wire.Cancel{ID: id, Consumer: s.id}); err != nil && !errors.Is(err, errLost) {
		return fmt.Errorf("%w: the node has not confirmed that the receiver is closed: %w", ErrUnknown, err)
	}
	return nil
}
