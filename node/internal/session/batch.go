package session

import (
	"bytes"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/queue"
)

// storeBatch is store for puts that the producer has named together. The same id with other puts is a conflict, even
// if each of them by itself is new or a true repeat.
func (s *Session) storeBatch(tx *queue.Tx, id string, puts []*staged) error {
	window := s.service.router.View().Self.DedupWindow
	if id == "" || len(puts) == 0 || window <= 0 {
		return s.store(tx, puts)
	}
	var contents []byte
	for _, st := range puts {
		if st.header.OwnID {
			contents = append(binenc.AppendBytes(contents, st.header.ID), st.digest[:]...)
		} else {
			contents = append(contents, 0)
		}
	}
	digest, key := blake3.Sum256(contents), idKey(puts[0].name(), id)
	earlier, repeat := queue.BatchTable.Get(tx.Notes(false), key)
	if repeat && !bytes.Equal(earlier, digest[:digestBytes]) {
		return fault.New(fault.Conflict, "the id %q was already used for a batch to %s with other messages", id, puts[0].name()).
			WithRemedy("give each batch an id of its own")
	}
	err := s.store(tx, puts)
	if err == nil && !repeat {
		queue.BatchTable.SetFor(tx.Notes(false), key, digest[:digestBytes], window)
	}
	return err
}
