package client

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wire"
)

// maxUploadAttempts bounds how often a put is tried after the node has refused its body.
const maxUploadAttempts = 4

// An upload is a body too large to travel in its put.
type upload struct {
	to       string
	header   message.Header
	body     *content
	progress func(sent, total int64)
	token    string

	// Of the latest attempt.
	link    *link
	id      uint64
	resumed bool
	failure error // guarded by the client's lock
}

func newUpload(m *Message, h *message.Header, body *content) *upload {
	u := &upload{to: m.Queue, header: *h, body: body, progress: m.Progress, token: rand.Text()}
	u.header.Spooled = true
	if len(body.files) > 0 {
		// The same put, made again, finds what the node already has.
		id := blake3.New()
		fmt.Fprintf(id, "%q %q %x", m.Queue, m.Topic, body.digest)
		for _, f := range body.files {
			fmt.Fprintf(id, " %q %d %d", f.path, f.stamp.size, f.stamp.modified)
		}
		u.token = hex.EncodeToString(id.Sum(nil)[:16])
	}
	return u
}

// withUploads sends the bodies and then runs commit, whose request names them. It starts again if the node refuses
// that for want of the right bodies: the connection that held them was lost, what was resumed did not match, or
// another put of the same file took the upload over.
func (c *Client) withUploads(ctx context.Context, uploads []*upload, commit func() error) error {
	for attempt := 1; ; attempt++ {
		var err error
		for i := 0; i < len(uploads) && err == nil; i++ {
			err = c.upload(ctx, uploads[i])
		}
		if err == nil {
			err = commit()
		}
		again := false
		c.mu.Lock()
		for _, u := range uploads {
			if u.link == nil {
				continue
			}
			delete(u.link.calls, u.id)
			if err == nil || errors.Is(err, ErrUnknown) {
				continue
			}
			if ctx.Err() == nil { // An interrupted upload stays, to be resumed.
				u.link.conn.Send(&wire.Abort{Upload: u.id})
			}
			if u.failure != nil && !errors.Is(u.failure, errLost) {
				err = u.failure
			}
			switch {
			case !errors.Is(err, fault.Conflict):
			case u.link.lost:
				again = true
			case u.resumed || u.failure != nil || !u.header.OwnID: // Otherwise the conflict is over the id.
				again, u.token = again || attempt == 1, rand.Text()
			}
		}
		c.mu.Unlock()
		if !again || attempt == maxUploadAttempts {
			return err
		}
	}
}

// upload gets the whole body to the node, over as many connections as that takes, and sets its hash.
func (c *Client) upload(ctx context.Context, u *upload) error {
	for {
		offset, err := c.openUpload(ctx, u)
		if err == nil {
			err = c.sendBody(ctx, u, offset)
		}
		if !errors.Is(err, errLost) {
			return err
		}
	}
}

func (c *Client) openUpload(ctx context.Context, u *upload) (offset int64, err error) {
	u.header.Hash = message.Hash{}
	header, err := message.Encode(&u.header, nil)
	if err != nil {
		return 0, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	l, err := c.connected(ctx)
	if err != nil {
		return 0, err
	}
	id := c.nextID()
	u.link, u.id, u.resumed, u.failure = l, id, false, nil
	var opened result
	var has int64
	l.call(id, &wire.Upload{ID: id, To: u.to, Token: u.token, Header: header}, func(result []byte, err error) {
		if err == nil {
			in := binenc.NewReader(result)
			has = in.Max(u.body.size)
			l.calls[id] = func(_ []byte, err error) { u.failure = err }
		}
		opened.set(err)
	})
	err = c.await(ctx, &opened)
	u.resumed = has > 0
	return has, err
}

// sendBody hashes the whole body, and sends what lies beyond offset.
func (c *Client) sendBody(ctx context.Context, u *upload, offset int64) error {
	r := u.body.open()
	defer r.Close()
	hash := blake3.New()
	frame := wire.BeginData(nil, wire.TypeChunk, u.id)
	start := len(frame)
	frame = slices.Grow(frame, wire.MaxChunkBytes)
	for at := int64(0); ; {
		if at >= offset && u.progress != nil {
			u.progress(at, u.body.size)
		}
		if at == u.body.size {
			break
		}
		c.mu.Lock()
		err := u.failure
		c.mu.Unlock()
		if err == nil {
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
		n := min(u.body.size-at, wire.MaxChunkBytes)
		if at < offset {
			n = min(n, offset-at)
		}
		frame = frame[:start+int(n)]
		if err := r.fill(frame[start:]); err != nil {
			return err
		}
		_, _ = hash.Write(frame[start:]) // A hash takes everything.
		if at >= offset && u.link.conn.Write(wire.End(frame)) != nil {
			return c.awaitLoss(ctx, u.link)
		}
		at += n
	}
	hash.Sum(u.header.Hash[:0])
	return nil
}

// awaitLoss waits until the reader too has seen that l is broken, and returns errLost.
func (c *Client) awaitLoss(ctx context.Context, l *link) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !l.lost {
		if err := c.wait(ctx, &c.changed); err != nil {
			return err
		}
	}
	return errLost
}
