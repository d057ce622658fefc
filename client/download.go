package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/wire"
)

// fetchesAhead is how many pieces of a body are on their way. It bounds what other frames can wait behind.
const fetchesAhead = 8

// Open streams the content of a byte message, a file or a group's member, in constant memory. The content is right
// only once Read has returned io.EOF: the last piece is withheld, and the error is ErrDamaged, if the hash differs.
//
// Reading extends the lease. After a lost connection Read fails with ErrLeaseLost: receive the message again,
// and go on with Resume.
func (d *Delivery) Open(ctx context.Context) (io.ReadCloser, error) {
	return d.Resume(ctx, bytes.NewReader(nil))
}

// Resume is Open for a caller that already has the start of the content. It reads have to its end, for the hash,
// and streams only the rest. After ErrDamaged, discard what you have and start again.
func (d *Delivery) Resume(ctx context.Context, have io.Reader) (io.ReadCloser, error) {
	switch {
	case d.IsGroup():
		return nil, fault.New(fault.Invalid, "message %q is a group", d.ID).WithRemedy("read it with Members")
	case d.member != nil:
		return d.skip(d.member, have)
	}
	return d.openBody(ctx, have)
}

func (d *Delivery) openBody(ctx context.Context, have io.Reader) (io.ReadCloser, error) {
	if d.Body != nil {
		return d.skip(bytes.NewReader(d.Body), have)
	}
	if !d.header.Spooled {
		return d.skip(bytes.NewReader(d.inline), have)
	}
	if d.stream == nil {
		return nil, fault.New(fault.Invalid, "the body of prepared message %q is too large to be shown", d.ID).
			WithRemedy("decide by its header")
	}
	var h message.Header
	if err := d.header.record.DecodeHeader(&h); err != nil {
		return nil, err
	}
	r := &download{ctx: ctx, delivery: d, size: h.Size, want: h.Hash, hash: blake3.New()}
	// Hashing a large part takes a while, so the lease is extended as that goes on.
	for {
		n, err := io.CopyN(r.hash, have, 64<<20)
		r.requested += n
		if errors.Is(err, io.EOF) {
			break
		}
		if err := cmp.Or(err, ctx.Err(), d.Extend()); err != nil {
			return nil, err
		}
	}
	if r.requested > r.size {
		return nil, d.errDamaged()
	}
	return r, nil
}

// skip reads past the part of content that the caller has, and checks that it is the same.
func (d *Delivery) skip(content, have io.Reader) (io.ReadCloser, error) {
	if empty, ok := have.(*bytes.Reader); ok && empty.Len() == 0 {
		return io.NopCloser(content), nil
	}
	theirs, ours := blake3.New(), blake3.New()
	n, err := io.Copy(theirs, have)
	if err == nil {
		_, err = io.Copy(ours, io.LimitReader(content, n))
	}
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(theirs.Sum(nil), ours.Sum(nil)) {
		return nil, d.errDamaged()
	}
	return io.NopCloser(content), nil
}

func (d *Delivery) errDamaged() error {
	return fault.New(fault.Damaged, "the content of message %q does not match its hash", d.ID).
		WithRemedy("discard any part that was kept, and read it again from the start")
}

// A download reads a spooled body in pieces, with several asked for ahead.
type download struct {
	ctx       context.Context
	delivery  *Delivery
	size      int64
	want      message.Hash
	hash      *blake3.Hasher
	requested int64
	pieces    []*piece // asked for, in order
	current   *piece
	unread    []byte // of current
	err       error  // follows unread
}

type piece struct {
	result
	data []byte
}

func (r *download) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.err = r.advance()
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// WriteTo lets io.Copy write whole pieces, without a buffer of its own.
func (r *download) WriteTo(w io.Writer) (total int64, err error) {
	for {
		if len(r.unread) > 0 {
			n, err := w.Write(r.unread)
			total, r.unread = total+int64(n), r.unread[n:]
			if err != nil {
				return total, err
			}
		} else if r.err == nil {
			r.err = r.advance()
		} else if errors.Is(r.err, io.EOF) {
			return total, nil
		} else {
			return total, r.err
		}
	}
}

// advance makes the next piece unread. With the last one it returns io.EOF.
func (r *download) advance() error {
	data, err := r.nextPiece()
	if err != nil {
		return err
	}
	_, _ = r.hash.Write(data) // A hash takes everything.
	if len(r.pieces) > 0 || r.requested < r.size {
		r.unread = data
		return nil
	}
	if !bytes.Equal(r.hash.Sum(nil), r.want[:]) {
		return r.delivery.errDamaged()
	}
	r.unread = data
	return io.EOF
}

func (r *download) nextPiece() ([]byte, error) {
	c, s := r.delivery.client, r.delivery.stream
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(r.pieces) < fetchesAhead && r.requested < r.size {
		p := new(piece)
		if r.current != nil {
			p.data, r.current = r.current.data, nil
		}
		fetch := wire.Fetch{
			ID: c.nextID(), Consumer: s.id, Tag: r.delivery.tag,
			Offset: r.requested, Length: int(min(r.size-r.requested, wire.MaxChunkBytes)),
		}
		s.link.call(fetch.ID, &fetch, func(data []byte, err error) {
			p.data = append(p.data[:0], data...)
			p.set(err)
		})
		r.pieces, r.requested = append(r.pieces, p), r.requested+int64(fetch.Length)
	}
	if len(r.pieces) == 0 {
		return nil, nil
	}
	p := r.pieces[0]
	err := cmp.Or(r.ctx.Err(), c.await(r.ctx, &p.result))
	if errors.Is(err, errLost) {
		err = errLeaseEnded
	}
	if errors.Is(err, ErrLeaseLost) {
		r.delivery.refundLimit()
	}
	if err != nil {
		return nil, err
	}
	r.current, r.pieces = p, r.pieces[1:]
	return p.data, nil
}

func (r *download) Close() error {
	r.unread, r.pieces, r.err = nil, nil, fault.New(fault.Closed, "the content is closed").
		WithRemedy("open it again")
	return nil
}

// A member reads a file in a group, until the walk moves on.
type member struct{ group *message.GroupReader }

func (m *member) Read(p []byte) (int, error) {
	if m.group == nil {
		return 0, fault.New(fault.Closed, "the walk through the group has passed this file").
			WithRemedy("read each in its own step")
	}
	return m.group.Read(p)
}

// Members walks through a group in order, in constant memory. A member's file can be read until the next step.
// The group is known to be right only when the walk ends without an error. Settle the group, not its members.
func (d *Delivery) Members(ctx context.Context) iter.Seq2[*Delivery, error] {
	return func(yield func(*Delivery, error) bool) {
		if err := d.walk(ctx, yield); err != nil {
			yield(nil, err)
		}
	}
}

func (d *Delivery) walk(ctx context.Context, yield func(*Delivery, error) bool) error {
	var group message.Header
	if !d.IsGroup() || d.header.record.DecodeHeader(&group) != nil {
		return fault.New(fault.Invalid, "message %q is not a group", d.ID).WithRemedy("use its Body, or Open")
	}
	body, err := d.openBody(ctx, bytes.NewReader(nil))
	if err != nil {
		return err
	}
	defer body.Close()
	members := message.NewGroupReader(&group, body)
	for index := 1; ; index++ {
		h, err := members.Next()
		if err == io.EOF { //nolint:errorlint // An error that wraps it reports a group that ends early.
			return nil
		} else if err != nil {
			return bodyError(body, err)
		}
		m := &Delivery{Queue: d.Queue, Attempts: d.Attempts, Dead: d.Dead}
		m.describe(&h)
		m.Group = &GroupInfo{ID: group.ID, Index: index, Count: group.Members}
		m.client, m.header.Kind = d.client, h.Kind
		reader := &member{members}
		if h.Kind == message.File {
			m.member, err = reader, message.CheckPath(h.Path)
		} else if h.Size > group.Size {
			err = fmt.Errorf("member %d is larger than its group: %w", index, ErrDamaged)
		} else {
			m.Body = make([]byte, h.Size)
			_, err = io.ReadFull(members, m.Body)
		}
		if err != nil {
			return err
		}
		more := yield(m, nil)
		reader.group = nil
		if !more {
			return nil
		}
	}
}

// bodyError prefers the failure of a download to the complaint about the group that it caused.
func bodyError(body io.Reader, err error) error {
	if r, ok := body.(*download); ok && r.err != nil && !errors.Is(r.err, io.EOF) {
		return r.err
	}
	return err
}
