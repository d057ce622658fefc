package message

import (
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
)

// An Entry is a record on its way: the record, and the envelope of what changes as it travels.
type Entry struct {
	Record   Record
	Age      time.Duration // since the put, summed over nodes, so clocks need not agree
	Hops     uint8
	Attempts int    // deliveries so far; 1 at the first
	Dead     string // why it is a dead letter
	For      string // the destination of a dead letter or a prepared message
}

// AppendEntry appends e in the form that channels and clients exchange.
func AppendEntry(b []byte, e *Entry) []byte {
	b = binenc.AppendUint(b, uint64(min(max(e.Age, 0), MaxDuration).Milliseconds()))
	b = append(b, e.Hops)
	b = binenc.AppendUint(b, uint64(e.Attempts))
	b = binenc.AppendBytes(b, e.Dead)
	b = binenc.AppendBytes(b, e.For)
	return binenc.AppendBytes(b, []byte(e.Record))
}

// ReadEntry reads what AppendEntry wrote. The record points into the reader's buffer, and is not checked.
func ReadEntry(in *binenc.Reader) Entry {
	return Entry{
		Age:      time.Duration(in.Max(MaxDuration.Milliseconds())) * time.Millisecond,
		Hops:     in.Byte(),
		Attempts: int(in.Max(MaxRetries + 1)),
		Dead:     in.Text(),
		For:      in.Text(),
		Record:   in.Bytes(),
	}
}

// A Delivery is an entry leased to a consumer. Its record must not be changed.
type Delivery struct {
	Tag uint64 // names the lease; unique and rising for one consumer
	Entry
}

// A Batch is what a consumer gets at once.
type Batch struct {
	Deliveries []Delivery
	Drained    bool  // answers a probe: nothing more can be delivered now
	Missed     int64 // publications that retention removed before this subscriber read them
}

// An Outcome ends a lease.
type Outcome uint8

const (
	Ack     Outcome = iota // remove the message
	Nack                   // count an attempt, and retry after the backoff
	Reject                 // dead-letter it
	Release                // return it at once, with no attempt counted
	Retry                  // count an attempt, and return it at once; clients cannot ask for this
)

// A Selector matches the messages that have all of its non-empty fields.
type Selector struct {
	ID            string `json:"id,omitempty"`
	Key           string `json:"key,omitempty"`
	Name          string `json:"name,omitempty"`
	CorrelationID string `json:"correlation_id,omitempty"`
	Private       string `json:"-"` // only a session sets it
}

// Matches reports whether h is selected. The id of a member selects its group.
func (s Selector) Matches(h *Header) bool {
	return (s.ID == "" || s.ID == h.ID || h.Kind == Group && GroupOf(s.ID) == h.ID) &&
		(s.Key == "" || s.Key == h.Key) &&
		(s.Private == "" || s.Private == h.Private) &&
		(s.Name == "" || s.Name == h.Name) &&
		(s.CorrelationID == "" || s.CorrelationID == h.CorrelationID)
}

// Start says where a new subscription begins.
type Start struct {
	From From
	Ago  time.Duration // for FromTime
}

// From is a kind of Start.
type From uint8

const (
	FromNew      From = iota
	FromRetained      // each topic's latest message
	FromFirst
	FromTime
)
