package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wire"
)

// maxAddressBytes keeps a frame within bounds. The node has the exact rules for names.
const maxAddressBytes = 1024

// Put stores a message or a publication, and returns its id once the node has confirmed it.
//
// ErrUnknown means that it may or may not be stored. After any other error it is not.
//
// A large body is streamed, and goes on where it stopped after a lost connection. A file also does so when the same
// put is made again, even by another process.
func (c *Client) Put(ctx context.Context, m Message) (id string, err error) {
	p := new(Pending)
	if err := c.put(ctx, wire.TypePut, &m, p); err != nil {
		return "", err
	}
	return p.Wait(ctx)
}

// PutAsync is Put without the wait. Calls from one goroutine are stored in their order.
// It blocks while the window is full, and for a body over 256 KiB until that is confirmed.
func (c *Client) PutAsync(ctx context.Context, m Message) (*Pending, error) {
	p := new(Pending)
	if err := c.put(ctx, wire.TypePut, &m, p); err != nil {
		return nil, err
	}
	return p, nil
}

// Send is PutAsync for a caller that wants no result for each message. Flush and Close report the first failure.
func (c *Client) Send(ctx context.Context, m Message) error {
	return c.put(ctx, wire.TypePut, &m, nil)
}

func (c *Client) put(ctx context.Context, t wire.Type, m *Message, p *Pending) error {
	var h message.Header
	large, body, err := m.load(&h, message.MaxInline)
	if err != nil {
		return err
	}
	if large != nil {
		return c.putLarge(ctx, t, large, cmp.Or(p, new(Pending)))
	}
	return c.submit(ctx, p, func(buf []byte, n uint64) ([]byte, error) {
		return wire.EncodePut(buf, t, n, m.Queue, 0, &h, body)
	})
}

// putLarge waits for the outcome, so that no later put can overtake a second attempt.
func (c *Client) putLarge(ctx context.Context, t wire.Type, u *upload, p *Pending) error {
	return c.withUploads(ctx, []*upload{u}, func() error {
		*p = Pending{}
		err := c.submit(ctx, p, func(buf []byte, n uint64) ([]byte, error) {
			return wire.EncodePut(buf, t, n, u.to, u.id, &u.header, nil)
		})
		if err == nil {
			_, err = p.Wait(ctx)
		}
		return err
	})
}

// load fills h, and returns the body if it has at most inline bytes, or else an upload for it.
func (m *Message) load(h *message.Header, inline int64) (*upload, []byte, error) {
	switch {
	case (m.Queue == "") == (m.Topic == ""):
		return nil, nil, fault.New(fault.Invalid, "a message needs one destination").
			WithRemedy("set either Queue or Topic")
	case len(m.Queue) > maxAddressBytes:
		return nil, nil, fault.New(fault.Invalid, "the queue's name has %d bytes", len(m.Queue)).
			WithRemedy("names have at most 128")
	}
	if err := m.describe(h); err != nil {
		return nil, nil, err
	}
	if h.Kind == message.Bytes && h.Size <= inline {
		return nil, m.Body, nil
	}
	body, err := m.content(h)
	if err != nil {
		return nil, nil, err
	}
	if h.Size > inline {
		return newUpload(m, h, body), nil, nil
	}
	data, err := body.readAll()
	return nil, data, err
}

// describe fills h with all that is known without reading a file.
func (m *Message) describe(h *message.Header) error {
	*h = message.Header{
		Priority: message.DefaultPriority, Transient: m.Transient, Size: int64(len(m.Body)), ID: m.ID, OwnID: m.ID != "",
		TTL: m.TTL, Delay: m.Delay, Name: m.Name, Type: m.Type, Key: m.Key, Producer: m.Producer,
		CorrelationID: m.CorrelationID, ReplyTo: m.ReplyTo, Receipt: m.Receipt, Topic: m.Topic, SenderID: m.senderID,
	}
	if m.Priority != nil {
		if *m.Priority < 0 || *m.Priority > message.MaxPriority {
			return fault.New(fault.Invalid, "priority %d does not exist", *m.Priority).WithRemedy("use 0 to 9")
		}
		h.Priority = uint8(*m.Priority)
	}
	if m.Retries != nil {
		h.Retries, h.HasRetries = *m.Retries, true
	}
	if len(m.Headers) > 0 {
		for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
			h.Fields = append(h.Fields, message.Field{Name: name, Value: m.Headers[name]})
		}
	}
	switch {
	case len(m.Body) > 0 && (m.File != "" || m.Group != nil), m.File != "" && m.Group != nil:
		return fault.New(fault.Invalid, "a message has one content").WithRemedy("set only one of Body, File and Group")
	case m.Group != nil:
		h.Kind, h.Members = message.Group, m.Group.count
	case m.File != "":
		h.Kind, h.Path = message.File, m.fileName()
	}
	return h.Check()
}

// PrivateQueue returns the name of a new queue for replies, which needs no declaration. Receive from it, and give it as
// a ReplyTo. Keep the name secret: responders are given another, with which they can put to it but not read it.
func PrivateQueue() string { return "sys.private." + rand.Text() }

// Request puts m and waits for the reply, which Delivery.Reply sends to the queue m.ReplyTo. That must be a queue of
// this node, and is sys.replies if empty. Any number of requesters may share it: the reply is picked by its
// correlation id, which is random unless m has one.
//
// If ctx ends first, the request may still be carried out later. Give it a TTL to bound that.
//
// A byte reply comes back acknowledged. Read a file or a group, and then acknowledge it.
func (c *Client) Request(ctx context.Context, m Message) (*Delivery, error) {
	m.ReplyTo = cmp.Or(m.ReplyTo, "sys.replies")
	if m.CorrelationID == "" {
		m.CorrelationID = rand.Text()
	}
	m.senderID = m.CorrelationID // Many JMS services answer under a request's message id, and not its correlation id.
	r, err := c.OpenReceiver(ctx, m.ReplyTo, ReceiveOptions{Limit: 1, CorrelationID: m.CorrelationID})
	if err != nil {
		return nil, err
	}
	var reply *Delivery
	_, err = c.Put(ctx, m)
	if err == nil {
		reply, err = r.Receive(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	reply.last = true
	if reply.header.Kind == message.Bytes {
		// If this fails, the queue keeps a copy that nobody selects. The caller still has its answer.
		_ = reply.Ack(ctx)
	}
	return reply, nil
}

// Reply puts m to the queue that d named for replies, under d's correlation id, or else under its id.
// It has d's priority unless it sets one.
func (d *Delivery) Reply(ctx context.Context, m Message) (id string, err error) {
	if d.ReplyTo == "" {
		return "", fault.New(fault.Invalid, "message %q names no queue for replies", d.ID).
			WithRemedy("send it as a request")
	}
	m.Queue, m.Topic, m.CorrelationID = d.ReplyTo, "", cmp.Or(d.CorrelationID, d.SenderID, d.ID)
	m.Priority = cmp.Or(m.Priority, &d.Priority)
	return d.client.Put(ctx, m)
}
