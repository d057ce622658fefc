package native

import (
	"bytes"
	"context"
	"errors"
	"sync"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wire"
	"github.com/postroad-mq/postroad/node/internal/session"
)

// Limits on one connection.
const (
	maxCalls   = 512 // slow requests under way
	maxUploads = 512
	maxFetches = 256 // waiting; past it the connection is read more slowly

	maxCheckBytes = 32 << 20 // queued; past it, checks of prepared messages are left out
)

var errBye = errors.New("the client said goodbye")

type connection struct {
	ctx     context.Context // ends with the connection
	cancel  context.CancelCauseFunc
	conn    *wire.Conn
	session *session.Session
	workers sync.WaitGroup

	user      string
	producers *producers
	source    message.Source // set before the first numbered request
	backlog   *backlog
	calls     chan struct{}
	fetches   chan wire.Fetch

	mu        sync.Mutex // guards both maps; only the reader changes consumers, so it reads them without the lock
	consumers map[uint64]session.Consumer
	uploads   map[uint64]*session.Upload
}

func newConnection(ctx context.Context, conn *wire.Conn, s *session.Session, user string, p *producers, b *backlog) *connection {
	c := &connection{
		conn: conn, session: s, user: user, producers: p, backlog: b, calls: make(chan struct{}, maxCalls),
		consumers: map[uint64]session.Consumer{}, uploads: map[uint64]*session.Upload{},
	}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	return c
}

// run serves the connection, and returns why it ended.
func (c *connection) run() error {
	stop := context.AfterFunc(c.ctx, func() { c.conn.Fail(context.Cause(c.ctx)) })
	err := c.read()
	stop()
	c.cancel(err)
	err = context.Cause(c.ctx)
	if errors.Is(err, errBye) {
		// The client takes the hang-up as the sign that its leases have ended.
		for _, consumer := range c.consumers {
			consumer.Close()
		}
	}
	c.conn.Refuse(err)
	c.workers.Wait()
	c.session.Close()
	return err
}

func (c *connection) read() error {
	for {
		if !c.conn.Buffered() {
			c.backlog.announce()
			if err := c.conn.Pace(); err != nil {
				return err
			}
		}
		t, payload, err := c.conn.Read()
		if err == nil {
			err = c.dispatch(t, payload)
		}
		if err != nil {
			return err
		}
	}
}

func (c *connection) dispatch(t wire.Type, payload []byte) error {
	switch t {
	case wire.TypePut, wire.TypePrepare, wire.TypeCommit, wire.TypeDecide:
		if c.source == "" {
			return wire.Malformed(t)
		}
		return c.backlog.add(c.ctx, t, payload)
	case wire.TypeProducer:
		return handle(payload, c.producer)
	case wire.TypeBye:
		if c.source != "" {
			c.session.Forget(c.source)
		}
		return errBye
	case wire.TypeUpload:
		return handle(payload, c.upload)
	case wire.TypeChunk:
		return c.chunk(payload)
	case wire.TypeAbort:
		return handle(payload, c.abort)
	case wire.TypeConsume:
		return handle(payload, c.consume)
	case wire.TypeGrant:
		return handle(payload, c.grant)
	case wire.TypeHold:
		return handle(payload, c.hold)
	case wire.TypeSettle:
		return handle(payload, c.settle)
	case wire.TypeFetch:
		return handle(payload, c.fetch)
	case wire.TypePatterns:
		return handle(payload, c.patterns)
	case wire.TypeKnown:
		return handle(payload, c.known)
	case wire.TypeCancel:
		return handle(payload, c.closeConsumer)
	case wire.TypeChecks:
		return handle(payload, c.checks)
	case wire.TypeAdmin:
		return handle(payload, c.admin)
	case wire.TypeBackup:
		return handle(payload, c.backup)
	}
	return wire.Malformed(t)
}

// handle decodes a frame for its handler. An error ends the connection.
func handle[F any, P interface {
	*F
	wire.Frame
}](payload []byte, handler func(P) error) error {
	frame := P(new(F))
	if err := wire.Decode(payload, frame); err != nil {
		return err
	}
	return handler(frame)
}

// answer queues a Reply or a Confirm. It never blocks.
func (c *connection) answer(t wire.Type, id uint64, result string, err error) {
	if err != nil && c.ctx.Err() != nil {
		// The failure may be no more than this connection's end. Left unanswered, the request is sent again.
		return
	}
	var buf [64]byte
	b := wire.BeginAnswer(buf[:], t, id, err)
	if err == nil {
		b = append(b, result...)
	}
	c.conn.Queue(wire.End(b))
}

func (c *connection) reply(id uint64, err error) { c.answer(wire.TypeReply, id, "", err) }

// call runs a request that may take long on a goroutine of its own, and replies with its outcome.
func (c *connection) call(id uint64, run func() (result string, err error)) {
	select {
	case c.calls <- struct{}{}:
		c.workers.Go(func() {
			defer func() { <-c.calls }()
			result, err := run()
			c.answer(wire.TypeReply, id, result, err)
		})
	default:
		c.reply(id, fault.New(fault.Full, "this connection has %d requests under way, which is the limit", maxCalls).
			WithRemedy("wait for some to end"))
	}
}

func (c *connection) checks(f *wire.Checks) error {
	c.reply(f.ID, c.session.AnswerChecks(f.Producer, func(e message.Entry) {
		if c.conn.Queued() < maxCheckBytes { // the node asks again, and must not hold a whole backlog for a slow reader
			c.conn.Send(&wire.Check{Entry: message.AppendEntry(nil, &e)})
		}
	}))
	return nil
}

func (c *connection) admin(f *wire.Admin) error {
	args := bytes.Clone(f.Args)
	c.call(f.ID, func() (string, error) {
		result, err := c.session.Admin(c.ctx, f.Name, args)
		if err == nil {
			_, err = (&partWriter{conn: c.conn, id: f.ID}).Write(result)
		}
		return "", err
	})
	return nil
}

func (c *connection) backup(f *wire.Backup) error {
	c.call(f.ID, func() (string, error) {
		return "", c.session.Backup(c.ctx, &partWriter{conn: c.conn, id: f.ID})
	})
	return nil
}

// A partWriter sends a long result in pieces.
type partWriter struct {
	conn *wire.Conn
	id   uint64
	buf  []byte
}

func (w *partWriter) Write(p []byte) (int, error) {
	for sent := 0; sent < len(p); {
		n := min(len(p)-sent, wire.MaxChunkBytes)
		w.buf = append(wire.BeginData(w.buf, wire.TypePart, w.id), p[sent:sent+n]...)
		if err := w.conn.Write(wire.End(w.buf)); err != nil {
			return sent, err
		}
		sent += n
	}
	return len(p), nil
}
