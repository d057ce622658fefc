package queue

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/store"
)

// The first byte of a key says what it holds. Numbers are big endian, so that keys sort by them.
const (
	unitKey       = "u"              // the clock and the unit's totals
	lanePrefix    = "l"              // lane: its name, cursor and totals
	segmentPrefix = "s"              // lane, last number, totals: the records
	statePrefix   = "t"              // lane, last number: which records are done or waiting for a retry
	timerPrefix   = "w"              // time, lane, last number: the segment needs a look then
	termPrefix    = "i"              // term, lane, last number: the segment has a record with this term
	bodyPrefix    = store.BodyPrefix // hash: how many records refer to this body of the spool
	notePrefix    = "n"              // table, key: see tables.go
	auditPrefix   = "a"              // table, key: see tables_audit.go
)

func key(prefix string, numbers ...uint64) string {
	b := append(make([]byte, 0, 48), prefix...)
	for _, n := range numbers {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	return string(b)
}

// keyNumber returns the ith number of a key, or 0 if the key is too short.
func keyNumber(key string, i int) uint64 {
	if len(key) < 9+8*i {
		return 0
	}
	return binary.BigEndian.Uint64([]byte(key[1+8*i : 9+8*i]))
}

// A term is the hash of a value that messages can be found by. A collision only costs a look at one more segment.
type term uint64

const (
	idTerm = iota
	keyTerm
	nameTerm
	correlationTerm
	privateTerm
)

func newTerm(field uint64, value string) term { return term(xxhash.Sum64String(value) + field) }

// appendTerms appends the terms of h. It skips one that was just appended, which is the usual case for an id's stem.
func appendTerms(terms []term, h *message.Header) []term {
	for field, value := range [...]string{message.Stem(h.ID), h.Key, h.Name, h.CorrelationID, h.Private} {
		if value == "" {
			continue
		}
		if t := newTerm(uint64(field), value); len(terms) == 0 || terms[len(terms)-1] != t {
			terms = append(terms, t)
		}
	}
	return terms
}

// selectorTerms returns terms of which every message that s matches has one. For an empty selector it returns none.
func selectorTerms(s message.Selector) []term {
	switch {
	case s.ID != "":
		terms := []term{newTerm(idTerm, message.Stem(s.ID))}
		if group := message.GroupOf(s.ID); group != "" {
			terms = append(terms, newTerm(idTerm, message.Stem(group)))
		}
		return terms
	case s.CorrelationID != "":
		return []term{newTerm(correlationTerm, s.CorrelationID)}
	case s.Private != "":
		return []term{newTerm(privateTerm, s.Private)}
	case s.Key != "":
		return []term{newTerm(keyTerm, s.Key)}
	case s.Name != "":
		return []term{newTerm(nameTerm, s.Name)}
	}
	return nil
}
