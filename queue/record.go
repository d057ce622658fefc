package queue

import (
	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/message"
)

// A slot is what the lane needs to know about a record without decoding it.
type slot struct {
	start, end uint32 // the envelope and the record, in the segment's data
	record     uint32 // where the record starts
	attempts   int32
	messages   int32
	done       bool
	retried    bool // attempts and due are in the state
	spooled    bool
	receipt    bool
	custody    message.CustodyRole
	kind       message.Kind
	size       int64
	born       instant
	due        instant
	expires    instant
	key        string

	publication *publication // in a Topic queue
}

func (s *slot) expired(now instant) bool { return s.expires != 0 && s.expires <= now }

// A ref points at one record, for as long as the unit stays locked.
type ref struct {
	seg *segment
	seq uint64
}

func (r ref) slot() *slot { return &r.seg.slots[r.seq-r.seg.first] }
func (r ref) ok() bool    { return r.seg != nil }

func (r ref) leased() bool { return r.seg.lane.leases.get(r.seq) != nil }

func (r ref) record() message.Record {
	s := r.slot()
	return r.seg.data[s.record:s.end:s.end]
}

func (r ref) header(h *message.Header) {
	_ = r.record().DecodeHeader(h) // it decoded when the slot was made
}

func (r ref) entry() message.Entry {
	s := r.slot()
	in := binenc.NewReader(r.seg.data[s.start:s.end])
	e, _ := readEnvelope(&in)
	e.Age, e.Attempts = r.seg.lane.unit().clock.now.sub(s.born), int(s.attempts)
	return e
}

func (r ref) load() Load {
	s := r.slot()
	load := Load{Messages: int64(s.messages), Bytes: s.size}
	if r.seg.lane.transient {
		load.Memory = int64(s.end-s.record) + transientOverhead
	} else {
		load.Disk = int64(s.end-s.record) + slotOverhead
	}
	if s.spooled {
		load.Disk += s.size
	}
	return load
}

func appendEnvelope(b []byte, e *message.Entry, born instant) []byte {
	b = append(binenc.AppendInt(b, int64(born)), e.Hops)
	b = binenc.AppendBytes(binenc.AppendBytes(b, e.Dead), e.For)
	return binenc.AppendBytes(b, []byte(e.Record))
}

func readEnvelope(in *binenc.Reader) (e message.Entry, born instant) {
	born = instant(in.Int())
	return message.Entry{Hops: in.Byte(), Dead: in.Text(), For: in.Text(), Record: in.Bytes()}, born
}
