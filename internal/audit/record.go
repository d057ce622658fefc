// Package audit defines the records of the audit trail, the hash chain that links them, and how both are stored.
package audit

import (
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/message"
)

// Event says what happened. The words are stored, and programs match on them.
type Event string

// What happens to a message.
const (
	Put        Event = "put"
	Arrived    Event = "arrived"
	Landed     Event = "landed"
	Consumed   Event = "consumed"
	Expired    Event = "expired"
	Dead       Event = "dead"
	Superseded Event = "superseded"
	Purged     Event = "purged"
	Moved      Event = "moved" // Queue is the new destination, and Detail the old one
	Redriven   Event = "redriven"
)

// What happens to a node.
const (
	Operation Event = "operation"
	Revision  Event = "revision"
	Start     Event = "start"
	Stop      Event = "stop"
	Overflow  Event = "overflow" // records gave way to audit_max_bytes
)

// Events lists every event.
var Events = []Event{
	Put, Arrived, Landed, Consumed, Expired, Dead, Superseded, Purged, Moved, Redriven, Operation, Revision, Start, Stop, Overflow,
}

// A Record is one thing that happened at a node.
type Record struct {
	Time  time.Time // to the millisecond
	Event Event

	ID     string
	PutAt  int64 // in Unix milliseconds; tells apart two messages to which producers gave one id
	Origin string
	Queue  string // queue@node, a cluster, or one of the broker's addresses; empty for a topic's log
	Topic  string
	Name   string // a file's path, or else the message's name
	Kind   message.Kind
	Size   int64
	Hash   message.Hash

	User, Address              string
	Operation, Outcome, Detail string
}

// About returns the record of an event in the life of a message that is in, or meant for, a queue.
func About(event Event, h *message.Header, queue string) Record {
	r := Record{
		Event: event, ID: h.ID, PutAt: h.PutAt.UnixMilli(), Origin: h.Origin, Queue: queue, Topic: h.Topic,
		Name: h.Name, Kind: h.Kind, Size: h.Size, Hash: h.Hash,
	}
	if h.Kind == message.File {
		r.Name = h.Path
	}
	return r
}

// MaxTextBytes is the most that is kept of any text in a record. No id or name is longer.
const MaxTextBytes = message.MaxPathBytes

func (r *Record) texts() [11]*string {
	return [...]*string{
		(*string)(&r.Event), &r.ID, &r.Origin, &r.Queue, &r.Topic, &r.Name, &r.User, &r.Address, &r.Operation, &r.Outcome, &r.Detail,
	}
}

// Append appends the encoded record. Later releases may add fields at its end.
func (r *Record) Append(b []byte) []byte {
	now := r.Time.UnixMilli()
	b = binenc.AppendInt(binenc.AppendInt(b, now), now-r.PutAt)
	b = binenc.AppendInt(append(b, byte(r.Kind)), r.Size)
	hash := r.Hash[:]
	if r.Hash == (message.Hash{}) {
		hash = nil
	}
	b = binenc.AppendBytes(b, hash)
	for _, text := range r.texts() {
		b = binenc.AppendBytes(b, (*text)[:min(len(*text), MaxTextBytes)])
	}
	return b
}

// Decode fills r, which does not point into data.
func (r *Record) Decode(data []byte) error {
	in := binenc.NewReader(data)
	now := in.Int()
	*r = Record{Time: time.UnixMilli(now), PutAt: now - in.Int(), Kind: message.Kind(in.Byte()), Size: in.Int()}
	copy(r.Hash[:], in.Bytes())
	all := string(data) // one allocation serves every text
	for _, text := range r.texts() {
		size := len(in.Bytes())
		end := len(all) - in.Len()
		*text = all[end-size : end]
	}
	return in.Err()
}
