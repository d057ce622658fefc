// Package message defines the record that a put creates, and the envelope that travels beside it.
//
// A record is encoded once, at the node that takes the put, and is copied as bytes from then on. Its body is inline
// up to MaxInline bytes. A larger one lies in the spool under its hash, whether it is bytes, a file or a group.
package message

import (
	"encoding/hex"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
)

// Limits on one message.
const (
	MaxInline      = 256 << 10 // largest body kept inside its record
	MaxHeaderBytes = 32 << 10  // largest encoded header
	MaxEntryBytes  = MaxInline + MaxHeaderBytes + 4<<10
	MaxFields      = 64   // user headers
	MaxTextBytes   = 1024 // id, name, type, key, producer group, correlation id
	MaxPathBytes   = 4096 // a file's relative path
	MaxMembers     = 10_000_000
	MaxRetries     = 1_000_000
	MaxDuration    = 100 * 365 * 24 * time.Hour // lifetime, delay and age

	MaxPriority     = 9
	DefaultPriority = 4
)

// Kind says what a body holds.
type Kind uint8

const (
	Bytes Kind = iota
	File       // a file's content
	Group      // a run of members; see AppendMember
)

// Hash is the BLAKE3 hash of a body.
type Hash [32]byte

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// Field is one user header.
type Field struct {
	Name, Value string
	Type        FieldType
}

// A FieldType says what a header's text stands for, which matters to selectors. Types are stored, so their numbers
// never change.
type FieldType uint8

const (
	Untyped FieldType = iota // from a protocol without types
	TypeText
	TypeBool    // true or false
	TypeInteger // in decimal
	TypeFloat
)

// Header is everything in a record but the body.
type Header struct {
	Kind      Kind
	Priority  uint8
	Transient bool
	Size      int64 // of the body, inline or not

	ID     string
	OwnID  bool      // the producer chose ID, and repeats of it are detected
	Origin string    // the node that took the put
	PutAt  time.Time // by the origin's clock, to the millisecond; for display only

	TTL        time.Duration // 0: no end
	Delay      time.Duration
	Retries    int // overrides the queue's limit if HasRetries is set
	HasRetries bool

	Name, Type, Key string
	Producer        string // producer group
	CorrelationID   string
	ReplyTo         string // queue@node, or /topic/NAME
	Receipt         string // queue@node
	Fields          []Field

	SenderID  string // its message id in AMQP, if the sender gave one; it need not be unique
	Private   string // in sys.replies, the private queue that it is for
	Publisher string // stands for the connection that published it, for subscribers that leave out their own

	Topic  string // set on a publication
	Epoch  uint64 // with Origin and Number, names a publication for the brokers
	Number uint64
	Parts  []byte // how a gateway had framed the body, for the same gateway to restore

	Spooled bool // the body is in the spool, under Hash
	Hash    Hash // set for files and for spooled bodies

	Path       string // a file's relative path, with forward slashes
	ModTime    time.Time
	Executable bool

	Members int // of a group

	Custody Stamp
	Unknown Unknown // what a later release added
}

// Unknown is the flags and fields of a record that this release does not know. Encoding writes them back, so that they
// survive a node that changes the header. Its zero value is none.
type Unknown struct {
	flags  byte
	fields []byte // as encoded
}

// Count returns how many messages h stands for: a group's members, none for a probe or a report, or else one.
func (h *Header) Count() int64 {
	if h.Custody.Role.IsControl() {
		return 0
	}
	if h.Kind == Group {
		return int64(h.Members)
	}
	return 1
}

// Check refuses a header that a producer may not send.
func (h *Header) Check() error {
	for _, text := range [...]struct{ Name, Value string }{
		{"id", h.ID}, {"name", h.Name}, {"type", h.Type}, {"key", h.Key},
		{"producer group", h.Producer}, {"correlation id", h.CorrelationID}, {"message id", h.SenderID},
	} {
		if len(text.Value) > MaxTextBytes {
			return fault.New(fault.Invalid, "the %s has %d bytes and the limit is %d",
				text.Name, len(text.Value), MaxTextBytes).WithRemedy("shorten it")
		}
	}
	switch {
	case h.Priority > MaxPriority:
		return fault.New(fault.Invalid, "priority %d does not exist", h.Priority).WithRemedy("use 0 to 9")
	case h.TTL < 0 || h.TTL > MaxDuration || h.Delay < 0 || h.Delay > MaxDuration:
		return fault.New(fault.Invalid, "a lifetime or delay must lie between 0 and 100 years")
	case h.TTL > 0 && h.TTL <= h.Delay:
		return fault.New(fault.Invalid, "the lifetime (%s) counts from the put and would end before the delay (%s)",
			h.TTL, h.Delay).WithRemedy("make it longer than the delay")
	case h.Retries < 0 || h.Retries > MaxRetries:
		return fault.New(fault.Invalid, "retries must lie between 0 and %d", MaxRetries)
	case len(h.Fields) > MaxFields:
		return fault.New(fault.Invalid, "the message has %d headers and the limit is %d", len(h.Fields), MaxFields).
			WithRemedy("move some into the body")
	case h.Kind == Group && (h.Members < 1 || h.Members > MaxMembers):
		return fault.New(fault.Invalid, "a group must have between 1 and %d members", MaxMembers)
	case h.Kind == File:
		return CheckPath(h.Path)
	}
	return nil
}

func errHeaderSize(size int) error {
	return fault.New(fault.Invalid, "the header takes %d bytes and the limit is %d", size, MaxHeaderBytes).
		WithRemedy("move some of it into the body")
}
