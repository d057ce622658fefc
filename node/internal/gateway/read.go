package gateway

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
	"github.com/postroad-mq/postroad/node/internal/gateway/memory"
)

// unknownSizeStep is how much is reserved at a time for a large frame that does not announce its size.
const unknownSizeStep = 4 << 20

// ErrLong is what ReadUntil returns past its limit.
var ErrLong = errors.New("too long")

// A Reader reads a client's frames, and charges the current one to the memory budget.
type Reader struct {
	*bufio.Reader
	ctx      context.Context
	account  *memory.Account
	reserved int // for the current frame
}

// NewReader returns a reader that waits for memory until ctx ends.
func NewReader(ctx context.Context, in io.Reader, account *memory.Account) *Reader {
	return &Reader{Reader: bufio.NewReaderSize(in, bufferBytes), ctx: ctx, account: account}
}

func (r *Reader) reserve(n int) error {
	err := r.account.Reserve(r.ctx, n)
	if err == nil {
		r.reserved += n
	}
	return err
}

// endFrame gives back the memory of all that has been read.
func (r *Reader) endFrame() {
	r.account.Release(r.reserved)
	r.reserved = 0
}

// ReadUntil returns the up to limit bytes that come before end, and drops end.
// It refuses a longer run as soon as it has seen that much.
func (r *Reader) ReadUntil(end byte, limit int) (read []byte, err error) {
	for room := memory.FreeBytes; ; {
		if _, err := r.Peek(1); err != nil {
			return nil, err
		}
		buffered, err := r.Peek(r.Buffered())
		if err != nil {
			return nil, err
		}
		part, rest, found := bytes.Cut(buffered, []byte{end})
		if len(read)+len(part) > limit {
			return nil, ErrLong
		}
		if len(read)+len(part) > room {
			step := min(unknownSizeStep, limit-len(read))
			if err := r.reserve(step); err != nil {
				return nil, err
			}
			read, room = slices.Grow(read, step), len(read)+step
		}
		read = append(read, part...)
		if _, err := r.Discard(len(buffered) - len(rest)); err != nil || found {
			return read, err
		}
	}
}

// ReadMore appends n bytes to b.
func (r *Reader) ReadMore(b []byte, n int) ([]byte, error) {
	if err := r.reserve(n); err != nil {
		return nil, err
	}
	for n > 0 { // A very large buffer grows with what arrives, not with what is announced.
		step := min(n, max(len(b), unknownSizeStep))
		b = slices.Grow(b, step)[:len(b)+step]
		if _, err := io.ReadFull(r, b[len(b)-step:]); err != nil {
			return nil, err
		}
		n -= step
	}
	return b, nil
}

// TooLarge returns the refusal of a body that is past the limit.
func TooLarge(limit int) error {
	return fault.New(fault.TooLarge, "the message is too large: the node takes at most %s",
		names.FormatSize(int64(limit))).
		WithRemedy("send it as a file with `postroad put` or over HTTP, or raise max_message_size")
}
