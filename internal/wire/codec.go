package wire

import (
	"math"
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/message"
)

// A Frame lists its fields once, for both encoding and decoding. The frames that carry every message (Put, Confirm
// and Deliver) have functions of their own instead, which allocate nothing.
type Frame interface {
	Type() Type
	fields(c *codec)
}

// Encode returns f with its length and type.
func Encode(f Frame) []byte {
	c := codec{out: Begin(make([]byte, 0, 64), f.Type())}
	f.fields(&c)
	return End(c.out)
}

// Decode fills f, whose byte slices then point into payload. Bytes after the last field are left for later releases.
func Decode(payload []byte, f Frame) error {
	c := codec{in: binenc.NewReader(payload), reading: true}
	f.fields(&c)
	if c.in.Err() != nil {
		return Malformed(f.Type())
	}
	return nil
}

type codec struct {
	reading bool
	in      binenc.Reader
	out     []byte
}

// optional reports whether a last field, which an earlier release does not send, is to be read or written.
func (c *codec) optional(set bool) bool {
	if c.reading {
		return c.in.Len() > 0
	}
	return set
}

func (c *codec) uint(v *uint64) {
	if c.reading {
		*v = c.in.Uint()
	} else {
		c.out = binenc.AppendUint(c.out, *v)
	}
}

// upTo is a number between 0 and limit.
func upTo[T ~uint8 | ~int | ~int64](c *codec, v *T, limit T) {
	if c.reading {
		*v = T(c.in.Max(int64(limit)))
	} else {
		c.out = binenc.AppendUint(c.out, uint64(*v))
	}
}

func (c *codec) size(v *int64) { upTo(c, v, math.MaxInt64) }

func (c *codec) duration(v *time.Duration) { upTo(c, v, math.MaxInt64) }

func (c *codec) bool(v *bool) {
	if c.reading {
		*v = c.in.Bool()
	} else {
		c.out = binenc.AppendBool(c.out, *v)
	}
}

func (c *codec) text(v *string) {
	if c.reading {
		*v = c.in.Text()
	} else {
		c.out = binenc.AppendBytes(c.out, *v)
	}
}

func (c *codec) bytes(v *[]byte) {
	if c.reading {
		*v = c.in.Bytes()
	} else {
		c.out = binenc.AppendBytes(c.out, *v)
	}
}

func (c *codec) start(v *message.Start) {
	upTo(c, &v.From, message.FromTime)
	c.duration(&v.Ago)
}

// list is a count of at most limit, and then the items.
func list[T any](c *codec, v *[]T, limit int, item func(*T)) {
	n := len(*v)
	upTo(c, &n, limit)
	if c.reading {
		if n > c.in.Len() {
			c.in.Fail()
			n = 0
		}
		*v = make([]T, n)
	}
	for i := range *v {
		item(&(*v)[i])
	}
}
