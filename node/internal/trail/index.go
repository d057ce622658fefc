package trail

import (
	"encoding/binary"
	"math"
	"path"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/postroad-mq/postroad/internal/audit"
	"github.com/postroad-mq/postroad/queue"
)

// A key for each record would cost more than the record. So blocks are indexed by the volume, in a hash table that is
// written once, as a row for each bucket. A search reads one small row of each volume.
const (
	volumeRecords = 1 << 16
	volumeBlocks  = 1 << 14 // a start reads the blocks of the open volume, so they are few
	buckets       = 256
	entryBytes    = 5 // the three bytes of a term that do not choose its bucket, and a block's place in the volume
)

// A term is the hash of a value that blocks can be found by. A collision only costs a look at one more block.
type term uint32

// anyTerm is in every block.
const anyTerm term = 0

// The fields that have terms. They are stored, so their numbers never change.
const (
	idField = iota + 1
	nameField
	userField
	eventField
	nodeField
	headField // the hash to which a block leads
)

func newTerm(field uint64, value string) term { return max(term(xxhash.Sum64String(value)+field), 1) }

func headTerm(h audit.Head) term { return newTerm(headField, string(h.Hash[:])) }

// A summary is what the index keeps of a block.
type summary struct {
	terms            []term
	records          int
	earliest, latest int64
}

func summarize(block *audit.Block) summary {
	s := summary{records: len(block.Run.Records), earliest: math.MaxInt64, latest: math.MinInt64}
	s.terms = append(make([]term, 0, 2*s.records+4), newTerm(nodeField, block.Node), headTerm(block.Run.To))
	add := func(field uint64, value, before string) {
		if value != before && value != "" {
			s.terms = append(s.terms, newTerm(field, value))
		}
	}
	var r, before audit.Record
	for _, data := range block.Run.Records {
		if r.Decode(data) != nil {
			continue // a search passes over it too
		}
		add(idField, r.ID, before.ID)
		add(nameField, baseName(r.Name), baseName(before.Name))
		add(userField, r.User, before.User)
		add(eventField, string(r.Event), string(before.Event))
		s.earliest, s.latest, before = min(s.earliest, r.Time.UnixMilli()), max(s.latest, r.Time.UnixMilli()), r
	}
	slices.Sort(s.terms)
	s.terms = slices.Compact(s.terms)
	return s
}

func baseName(name string) string {
	_, base := path.Split(name)
	return base
}

// An index is that of the volume that is still filling.
type index struct {
	audit.Volume
	records int
	buckets [buckets][]byte
}

func newIndex(first uint64) *index {
	return &index{Volume: audit.Volume{First: first, End: first, Earliest: math.MaxInt64, Latest: math.MinInt64}}
}

// add notes the next block.
func (x *index) add(s summary) {
	for _, t := range s.terms {
		bucket := &x.buckets[byte(t)]
		*bucket = binary.BigEndian.AppendUint16(append(*bucket, byte(t>>8), byte(t>>16), byte(t>>24)), uint16(x.End-x.First))
	}
	x.End, x.records = x.End+1, x.records+s.records
	x.Earliest, x.Latest = min(x.Earliest, s.earliest), max(x.Latest, s.latest)
}

func (x *index) full() bool { return x.records >= volumeRecords || x.End-x.First >= volumeBlocks }

func (x *index) store(notes queue.NoteWriter) {
	for i, bucket := range x.buckets {
		queue.AuditIndexTable.Set(notes, bucketKey(x.Volume, byte(i)), bucket)
	}
	queue.AuditVolumeTable.Set(notes, audit.Key(x.First), x.Volume)
}

func deleteIndex(notes queue.NoteWriter, v audit.Volume) {
	for i := range buckets {
		queue.AuditIndexTable.Delete(notes, bucketKey(v, byte(i)))
	}
	queue.AuditVolumeTable.Delete(notes, audit.Key(v.First))
}

func bucketKey(v audit.Volume, bucket byte) string {
	return audit.Key(v.First) + string([]byte{bucket})
}

// lookUp returns the blocks of v that may have t, in order. bucket is the one of t.
func lookUp(v audit.Volume, bucket []byte, t term) (blocks []uint64) {
	for ; len(bucket) >= entryBytes; bucket = bucket[entryBytes:] {
		if [3]byte(bucket) == [3]byte{byte(t >> 8), byte(t >> 16), byte(t >> 24)} {
			blocks = append(blocks, v.First+uint64(binary.BigEndian.Uint16(bucket[3:])))
		}
	}
	return blocks
}

func allBlocks(v audit.Volume) (blocks []uint64) {
	for n := v.First; n < v.End; n++ {
		blocks = append(blocks, n)
	}
	return blocks
}
