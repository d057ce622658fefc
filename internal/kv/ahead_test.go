package kv

import (
	"fmt"
	"testing"
)

func TestReadingAheadIsBounded(t *testing.T) {
	const size = AheadBytes / 8
	s, _ := open(t, t.TempDir())
	for i := range 24 {
		put(t, s, size, fmt.Sprintf("k%02d", i))
	}
	pointers, err := s.db.pointersAhead(span{"k", "k01"})
	must(t, err)
	if len(pointers) != 8 || pointers[0].offset < size || pointers[0].offset > 2*size {
		t.Fatalf("it would read %v", pointers)
	}
}
