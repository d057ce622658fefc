package gateway

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/names"
)

// ErrLong is what ReadUntil returns past its limit.
var ErrLong = errors.New("too long")

// ReadUntil returns the up to limit bytes that come before end, and drops end.
// It refuses a longer run as soon as it has seen that much.
func ReadUntil(in *bufio.Reader, end byte, limit int) (read []byte, err error) {
	for {
		if _, err := in.Peek(1); err != nil {
			return nil, err
		}
		part, _ := in.Peek(in.Buffered())
		part, _, found := bytes.Cut(part, []byte{end})
		if len(read)+len(part) > limit {
			return nil, ErrLong
		}
		read = append(read, part...)
		if found {
			_, err := in.Discard(len(part) + 1)
			return read, err
		}
		_, _ = in.Discard(len(part)) // it is buffered
	}
}

// ReadMore appends n bytes to b. It takes memory as they arrive, not when they are announced.
func ReadMore(in *bufio.Reader, b []byte, n int) ([]byte, error) {
	for n > 0 {
		step := min(n, max(len(b), 64<<10))
		b = slices.Grow(b, step)[:len(b)+step]
		if _, err := io.ReadFull(in, b[len(b)-step:]); err != nil {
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
