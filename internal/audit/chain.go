package audit

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/postroad-mq/postroad/internal/binenc"
)

// A Head is a place in a unit's chain: how many records lie before it, and a hash of them all. A chain begins at the
// zero Head.
type Head struct {
	Next uint64 // the number of the next record
	Hash [sha256.Size]byte
}

// After returns the head that follows one more encoded record.
func (h Head) After(record []byte) Head {
	b := binary.BigEndian.AppendUint64(append(make([]byte, 0, 512), h.Hash[:]...), h.Next)
	return Head{h.Next + 1, sha256.Sum256(append(b, record...))}
}

// Append appends the encoded head.
func (h Head) Append(b []byte) []byte { return append(binenc.AppendUint(b, h.Next), h.Hash[:]...) }

// ReadHead reads what Append wrote.
func ReadHead(in *binenc.Reader) Head {
	h := Head{Next: in.Uint()}
	copy(h.Hash[:], in.Take(len(h.Hash)))
	return h
}

// A run is full at either size. The last record may take it past the second.
const (
	RunRecords = 256
	RunBytes   = 32 << 10
)

// A Run is consecutive records of one chain. To is what its writer says that they lead to.
type Run struct {
	From, To Head
	Records  [][]byte // encoded
}

// Add appends an encoded record, and keeps it.
func (r *Run) Add(record []byte) { r.Records, r.To = append(r.Records, record), r.To.After(record) }

// Bytes returns the size of the records.
func (r *Run) Bytes() (size int) {
	for _, record := range r.Records {
		size += len(record)
	}
	return size
}

// Intact reports whether the records lead from From to To.
func (r *Run) Intact() bool {
	head := r.From
	for _, record := range r.Records {
		head = head.After(record)
	}
	return head == r.To
}

// Append appends the encoded run.
func (r Run) Append(b []byte) []byte {
	b = binenc.AppendUint(r.To.Append(r.From.Append(b)), uint64(len(r.Records)))
	for _, record := range r.Records {
		b = binenc.AppendBytes(b, record)
	}
	return b
}

// ReadRun reads what Append wrote. The records point into the reader's buffer.
func ReadRun(in *binenc.Reader) Run {
	r := Run{From: ReadHead(in), To: ReadHead(in)}
	r.Records = make([][]byte, in.Max(RunRecords))
	for i := range r.Records {
		r.Records[i] = in.Bytes()
	}
	return r
}
