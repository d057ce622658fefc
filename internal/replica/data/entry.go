package data

import (
	"slices"
	"strings"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/kv"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/store"
)

// batchKind begins an entry that holds a batch. The unit's name, the hashes of its bodies and the batch follow.
const batchKind = 1

const hashBytes = len(message.Hash{})

// A Body is one file in the spool of a unit.
type Body struct {
	Unit string
	Hash message.Hash
}

func (b Body) key() string { return store.BodyPrefix + string(b.Hash[:]) }

// hashIn returns the hash of the body that a key claims.
func hashIn(key string) (hash message.Hash, ok bool) {
	rest, ok := strings.CutPrefix(key, store.BodyPrefix)
	return hash, ok && len(rest) == hashBytes && copy(hash[:], rest) > 0
}

// Claimed returns the bodies that changes to a unit refer to.
func Claimed(unit string, changes []kv.Change) (bodies []Body) {
	for _, c := range changes {
		if hash, ok := hashIn(c.Key); ok && c.Stored != nil {
			bodies = append(bodies, Body{unit, hash})
		}
	}
	return bodies
}

// Encode returns the data of the entry that commits a batch.
func Encode(unit string, b kv.Batch) []byte {
	bodies := Claimed(unit, b.Changes)
	out := make([]byte, 0, 32+len(unit)+len(bodies)*hashBytes+b.Size()+6*len(b.Changes))
	out = binenc.AppendUint(binenc.AppendBytes(append(out, batchKind), unit), uint64(len(bodies)))
	for _, body := range bodies {
		out = append(out, body.Hash[:]...)
	}
	return b.Append(out)
}

// HasBatch reports whether an entry came from Encode. Raft writes others of its own.
func HasBatch(e *pb.Entry) bool { return e.GetType() == pb.EntryNormal && len(e.GetData()) > 0 }

func split(entry []byte) (unit string, bodies []Body, batch []byte, err error) {
	in := binenc.NewReader(entry)
	if in.Byte() != batchKind {
		in.Fail()
	}
	unit = in.Text()
	for range in.Count() {
		body := Body{Unit: unit}
		copy(body.Hash[:], in.Take(hashBytes))
		bodies = append(bodies, body)
	}
	batch = in.Rest()
	return unit, bodies, batch, in.Err()
}

func decode(entry []byte) (unit string, b kv.Batch, err error) {
	unit, _, encoded, err := split(entry)
	if err == nil {
		b, err = kv.ParseBatch(encoded)
	}
	return unit, b, err
}

// Removes reports whether an entry deletes the key that claims a body.
func Removes(e *pb.Entry, b Body) bool {
	if !HasBatch(e) {
		return false
	}
	unit, batch, err := decode(e.GetData())
	key := b.key()
	return err == nil && unit == b.Unit && slices.ContainsFunc(batch.Changes, func(c kv.Change) bool { return c.Key == key && c.Stored == nil })
}

// BodiesOf returns the bodies that a replica must have before it stores an entry.
func BodiesOf(e *pb.Entry) []Body {
	if !HasBatch(e) {
		return nil
	}
	_, bodies, _, err := split(e.GetData())
	if err != nil {
		return nil // Apply reports it
	}
	return bodies
}
