// Package frame encodes what the two ends of a channel say to each other. See docs/internals/channel-protocol.md.
package frame

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/ranges"
	"github.com/postroad-mq/postroad/queue"
)

// ErrProtocol means that the peer sent something that no node sends. It ends the session.
var ErrProtocol = errors.New("the peer broke the channel protocol")

// Violation returns an ErrProtocol that says how.
func Violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrProtocol, fmt.Sprintf(format, args...))
}

// Limits on one frame.
const (
	MaxEpochs    = 4096
	MaxTextBytes = message.MaxTextBytes
	maxNameBytes = 512
	maxHashes    = 16
	maxNumber    = math.MaxInt64 / 4 // so that sums cannot overflow
)

// Kind is a frame's first byte. The numbers never change.
type Kind uint8

// Frames of the session.
const (
	Hello Kind = iota + 1
	Digest
	Call
	Reply
	Cancel
)

// Frames from the sender of a flow.
const (
	Open Kind = iota + 16
	Want
	Batch
	Chunk
	Gone
	Close
	Drained
	Offer
	Delta
)

// Frames from the receiver of a flow.
const (
	Mark Kind = iota + 32
	Opened
	Ack
	Blocked
	Refuse
	Fetch
	Evict
	Bases
	FetchDelta
)

// ForReceiver reports whether the receiving half of a session handles this kind.
func (k Kind) ForReceiver() bool { return k >= Open && k <= Delta }

// ForSender reports whether the sending half of a session handles this kind.
func (k Kind) ForSender() bool { return k >= Mark && k <= FetchDelta }

// A Frame holds the fields of every kind. The method fields says which of them a kind has.
type Frame struct {
	Kind Kind

	Flow   uint64 // numbers a flow from its Open on; never used twice in a session
	Name   queue.FlowID
	Epochs []uint64
	Epoch  uint64
	Seq    uint64

	Limit, Window, Need, Returned int64 // credit

	Number             uint64 // of a batch in its flow, or of a call
	Cost, Size, Offset int64
	Body               uint64 // numbers one attempt to fetch a body
	Ranges             ranges.Set
	Hashes             []message.Hash

	Last bool
	Code uint64 // a fault.Code, or 0
	Text string
	Data []byte // the rest of the frame
}

// fields visits the frame's fields in the order in which they travel, and reports whether the kind is known.
func (f *Frame) fields(c *coder) bool {
	switch f.Kind {
	case Hello:
		c.rest(&f.Data)
	case Digest:
		c.text(&f.Text, MaxTextBytes)
	case Call, Reply:
		c.uints(&f.Number, &f.Code)
		c.flag(&f.Last)
		c.rest(&f.Data)
	case Cancel:
		c.uints(&f.Number)
	case Open, Offer:
		c.uints(&f.Flow)
		c.name(&f.Name)
		c.epochs(&f.Epochs)
	case Want:
		c.uints(&f.Flow)
		c.sizes(&f.Window, &f.Need, &f.Returned)
	case Batch:
		c.uints(&f.Flow, &f.Number)
		c.sizes(&f.Cost, &f.Size, &f.Offset)
		c.rest(&f.Data)
	case Chunk:
		c.uints(&f.Body)
		c.sizes(&f.Offset)
		c.rest(&f.Data)
	case Gone:
		c.uints(&f.Flow, &f.Seq)
	case Close, Opened:
		c.uints(&f.Flow)
	case Drained:
	case Mark:
		c.uints(&f.Flow, &f.Epoch, &f.Seq)
		c.text(&f.Text, MaxTextBytes)
	case Ack:
		c.uints(&f.Flow, &f.Seq)
		c.sizes(&f.Limit)
	case Blocked, Refuse, Evict:
		c.uints(&f.Flow, &f.Seq)
		c.text(&f.Text, MaxTextBytes)
	case Fetch, FetchDelta:
		c.uints(&f.Flow, &f.Seq, &f.Body)
		c.ranges(&f.Ranges)
	case Bases:
		c.uints(&f.Flow, &f.Seq)
		c.hashes(&f.Hashes)
	case Delta:
		c.uints(&f.Flow, &f.Seq)
		c.sizes(&f.Size)
		c.hashes(&f.Hashes)
	default:
		return false
	}
	return true
}

// AppendHead appends all of f but its Data, which the caller sends after it.
func (f *Frame) AppendHead(b []byte) []byte {
	c := coder{out: append(b, byte(f.Kind))}
	f.fields(&c)
	return c.out
}

// Decode reads a frame, whose Data points into b. It ignores bytes after the known fields, which a later release
// may add.
func Decode(b []byte) (f Frame, err error) {
	c := coder{reading: true, in: binenc.NewReader(b)}
	f.Kind = Kind(c.in.Byte())
	if !f.fields(&c) || c.in.Err() != nil {
		return Frame{}, Violation("a frame of kind %d is unknown or malformed", f.Kind)
	}
	return f, nil
}

// Line makes text fit a frame, and one line of a log or a table.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, strings.ToValidUTF8(text[:min(len(text), MaxTextBytes)], ""))
}

// A coder reads or writes the fields that it is shown, so that one description of a frame serves both.
type coder struct {
	reading bool
	in      binenc.Reader
	out     []byte
}

func (c *coder) uints(values ...*uint64) {
	for _, v := range values {
		if c.reading {
			*v = c.in.Uint()
		} else {
			c.out = binenc.AppendUint(c.out, *v)
		}
	}
}

func (c *coder) sizes(values ...*int64) {
	for _, v := range values {
		if c.reading {
			*v = c.in.Max(maxNumber)
		} else {
			c.out = binenc.AppendUint(c.out, uint64(*v))
		}
	}
}

func (c *coder) flag(v *bool) {
	if c.reading {
		*v = c.in.Bool()
	} else {
		c.out = binenc.AppendBool(c.out, *v)
	}
}

func (c *coder) text(v *string, maxBytes int) {
	if !c.reading {
		c.out = binenc.AppendBytes(c.out, *v)
		return
	}
	*v = c.in.Text()
	if len(*v) > maxBytes {
		c.in.Fail()
	}
}

func (c *coder) rest(v *[]byte) {
	if c.reading {
		*v = c.in.Rest()
	}
}

func (c *coder) ranges(v *ranges.Set) {
	if c.reading {
		*v = ranges.Read(&c.in)
	} else {
		c.out = v.Append(c.out)
	}
}

func (c *coder) name(v *queue.FlowID) {
	c.text(&v.Unit, maxNameBytes)
	c.text(&v.To, maxNameBytes)
	c.text(&v.Cluster, maxNameBytes)
	if c.reading {
		v.Priority = uint8(c.in.Max(message.MaxPriority))
	} else {
		c.out = append(c.out, v.Priority)
	}
	c.flag(&v.Transient)
}

func (c *coder) epochs(v *[]uint64) {
	if c.reading {
		*v = make([]uint64, c.in.Max(int64(min(c.in.Len(), MaxEpochs))))
	} else {
		c.out = binenc.AppendUint(c.out, uint64(len(*v)))
	}
	for i := range *v {
		c.uints(&(*v)[i])
	}
}

func (c *coder) hashes(v *[]message.Hash) {
	if !c.reading {
		c.out = binenc.AppendUint(c.out, uint64(len(*v)))
		for _, hash := range *v {
			c.out = append(c.out, hash[:]...)
		}
		return
	}
	*v = make([]message.Hash, c.in.Max(maxHashes))
	for i := range *v {
		copy((*v)[i][:], c.in.Take(len(message.Hash{})))
	}
}
