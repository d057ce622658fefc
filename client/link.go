package client

import (
	"bytes"
	"context"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wire"
)

// A link is one connection, and the requests that end with it.
type link struct {
	conn    *wire.Conn
	lost    bool
	calls   map[uint64]answerFunc
	streams map[uint64]*stream
	results map[uint64]*bytes.Buffer // of operations, as far as they have come
}

// An answerFunc runs once, with the client locked. It must copy what it keeps of result.
type answerFunc func(result []byte, err error)

func (c *Client) nextID() uint64 {
	c.lastID++
	return c.lastID
}

// call sends the request with the given id. The client is locked.
func (l *link) call(id uint64, request wire.Frame, answer answerFunc) {
	if l.lost {
		answer(nil, errLost)
		return
	}
	l.calls[id] = answer
	l.conn.Send(request)
}

// ask sends a request and waits for its outcome. c is locked.
func (c *Client) ask(ctx context.Context, l *link, id uint64, request wire.Frame) error {
	var reply result
	l.call(id, request, func(_ []byte, err error) { reply.set(err) })
	return c.await(ctx, &reply)
}

// A result is an outcome that is set once, under the client's lock.
type result struct {
	done  bool
	err   error
	ready condition
}

func (r *result) set(err error) {
	r.done, r.err = true, err
	r.ready.broadcast()
}

// await returns r's outcome, or ctx's error if that comes first. c is locked.
func (c *Client) await(ctx context.Context, r *result) error {
	for !r.done {
		if err := c.wait(ctx, &r.ready); err != nil && !r.done {
			return err
		}
	}
	return r.err
}

// read handles the node's frames until the connection ends.
func (c *Client) read(l *link) error {
	defer context.AfterFunc(c.ctx, func() { l.conn.Fail(errClientClosed) })()
	var batch message.Batch
	for {
		t, payload, err := l.conn.Read()
		if err != nil {
			return err
		}
		switch t {
		case wire.TypeConfirm, wire.TypeReply:
			err = c.answered(l, t, payload)
		case wire.TypeDeliver:
			err = c.delivered(l, bytes.Clone(payload), &batch)
		case wire.TypePart:
			err = c.addPart(l, payload)
		case wire.TypeCheck:
			err = c.asked(payload)
		case wire.TypeRefusal:
			err = wire.DecodeRefusal(payload)
		default:
			err = wire.Malformed(t)
		}
		if err != nil {
			return err
		}
	}
}

func (c *Client) answered(l *link, t wire.Type, payload []byte) error {
	a, err := wire.DecodeAnswer(payload)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if t == wire.TypeConfirm {
		c.confirm(a)
	} else if answer := l.calls[a.ID]; answer != nil {
		delete(l.calls, a.ID)
		answer(a.Result, a.Err)
	}
	return nil
}
