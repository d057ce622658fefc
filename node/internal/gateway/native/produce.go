package native

import (
	"strconv"
	"strings"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wire"
	"github.com/postroad-mq/postroad/node/internal/session"
)

func (c *connection) producer(f *wire.Producer) error {
	if c.source != "" || !message.Source(f.Source).Valid() {
		return wire.Malformed(f.Type())
	}
	c.source = message.Source(f.Source)
	inTurn := c.producers.join(producerName{c.user, c.source}, c.cancel)
	c.workers.Go(func() {
		inTurn(func() {
			if err := c.applyBacklog(); err != nil {
				c.conn.Tell(err)
				c.cancel(err)
			}
		})
	})
	return nil
}

// applyBacklog runs numbered requests in order until the connection ends, or one is malformed.
func (c *connection) applyBacklog() error {
	var (
		frames []byte
		frame  wire.Put
		put    session.Put
		ok     bool
	)
	for {
		frames, ok = c.backlog.take(c.ctx, frames)
		if !ok {
			return nil
		}
		for rest := frames; len(rest) > 0 && c.ctx.Err() == nil; {
			var t wire.Type
			var payload []byte
			var err error
			t, payload, rest = wire.Split(rest)
			switch t {
			case wire.TypeCommit:
				err = handle(payload, c.commit)
			case wire.TypeDecide:
				err = handle(payload, c.decide)
			default:
				err = c.put(t, payload, &frame, &put)
			}
			if err != nil {
				return err
			}
		}
	}
}

func (c *connection) number(n uint64) session.Number { return session.Number{Source: c.source, N: n} }

// put runs a Put or a Prepare, with frame and put as its scratch space.
func (c *connection) put(t wire.Type, payload []byte, frame *wire.Put, put *session.Put) error {
	n, err := wire.DecodePut(payload, frame)
	if err != nil || n == 0 || !c.convert(frame, put) {
		return wire.Malformed(t)
	}
	done := func(id string, err error) {
		if implied(id, c.source, n) {
			id = ""
		}
		c.answer(wire.TypeConfirm, n, id, err)
	}
	if t == wire.TypePrepare {
		c.session.Prepare(c.ctx, c.number(n), put, done)
	} else {
		c.session.Put(c.ctx, c.number(n), put, done)
	}
	return nil
}

// implied reports whether id is source.ID(n), without making that string.
func implied(id string, source message.Source, n uint64) bool {
	var buf [21]byte
	rest, ok := strings.CutPrefix(id, string(source))
	return ok && rest == string(strconv.AppendUint(append(buf[:0], '-'), n, 10))
}

// convert fills p from a frame, and reports whether that was well formed.
func (c *connection) convert(f *wire.Put, p *session.Put) bool {
	h := &p.Header
	if f.Record.Decode(h) != nil || h.Spooled != (f.Upload != 0) || h.Spooled && h.Hash == (message.Hash{}) {
		return false
	}
	h.Epoch, h.Number, h.Parts, h.Publisher = 0, 0, nil, "" // These are the brokers' and the gateways' to set.
	p.To, p.Body, p.Upload = f.To, f.Record.Body(), nil
	if f.Upload != 0 {
		// An upload that is unknown here belonged to an earlier connection. The put still goes to the session, which
		// gives a repeat its first outcome, and otherwise refuses it because no body matches the hash.
		p.Upload = c.takeUpload(f.Upload)
	}
	return true
}

func (c *connection) commit(f *wire.Commit) error {
	t := session.Transaction{Puts: make([]session.Put, len(f.Puts)), Acks: make([]session.Lease, len(f.Acks))}
	if f.N == 0 {
		return wire.Malformed(f.Type())
	}
	for i := range f.Puts {
		if !c.convert(&f.Puts[i], &t.Puts[i]) {
			return wire.Malformed(f.Type())
		}
	}
	for i, ack := range f.Acks {
		// As with uploads, a consumer of an earlier connection is nil here, and only a repeat can succeed.
		t.Acks[i] = session.Lease{Consumer: c.consumer(ack.Consumer), Tag: ack.Tag}
	}
	c.session.Commit(c.ctx, c.number(f.N), &t, func(err error) { c.answer(wire.TypeConfirm, f.N, "", err) })
	return nil
}

func (c *connection) decide(f *wire.Decide) error {
	if f.N == 0 {
		return wire.Malformed(f.Type())
	}
	c.session.Decide(c.number(f.N), f.Message, f.Commit, func(err error) { c.answer(wire.TypeConfirm, f.N, "", err) })
	return nil
}

func (c *connection) upload(f *wire.Upload) error {
	request := session.UploadRequest{To: f.To, Token: f.Token}
	if f.ID == 0 || message.Record(f.Header).DecodeHeader(&request.Header) != nil {
		return wire.Malformed(f.Type())
	}
	request.Topic, request.Size = request.Header.Topic, request.Header.Size
	c.mu.Lock()
	_, taken := c.uploads[f.ID]
	tooMany := len(c.uploads) >= maxUploads
	c.mu.Unlock()
	if taken {
		return wire.Malformed(f.Type())
	}
	// Resuming reads what is already there, which can take long.
	c.call(f.ID, func() (string, error) {
		if tooMany {
			return "", fault.New(fault.Full, "this connection has %d uploads, which is the limit", maxUploads).
				WithRemedy("send fewer large bodies at once")
		}
		upload, err := c.session.Upload(request)
		if err != nil {
			return "", err
		}
		offset := upload.Offset()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.uploads[f.ID] = upload
		return string(binenc.AppendUint(nil, uint64(offset))), nil
	})
	return nil
}

func (c *connection) takeUpload(id uint64) *session.Upload {
	c.mu.Lock()
	defer c.mu.Unlock()
	upload := c.uploads[id]
	delete(c.uploads, id)
	return upload
}

func (c *connection) chunk(payload []byte) error {
	id, data, err := wire.DecodeData(payload)
	if err != nil {
		return err
	}
	c.mu.Lock()
	upload := c.uploads[id]
	c.mu.Unlock()
	if upload == nil {
		return nil // It has failed, and the client has yet to hear.
	}
	c.backlog.announce()
	if _, err := upload.Write(data); err != nil {
		c.takeUpload(id)
		upload.Abort()
		c.reply(id, err)
	}
	return nil
}

func (c *connection) abort(f *wire.Abort) error {
	if upload := c.takeUpload(f.Upload); upload != nil {
		upload.Abort()
	}
	return nil
}
