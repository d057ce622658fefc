package message

import (
	"bytes"
	"encoding/binary"
	"testing"
)

func TestUnknownFieldsSurviveAChangedHeader(t *testing.T) {
	later := []byte{200, 3, 'a', 'b', 'c', 201, 0, 200, 1, 'd'}
	record, err := Encode(&Header{ID: "a", Origin: "shop"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	record = append(record, later...)
	record[4] |= 0x80
	binary.LittleEndian.PutUint16(record, uint16(len(record)-2))

	for _, origin := range []string{"relay", "hq"} {
		var h Header
		if err := record.Decode(&h); err != nil {
			t.Fatal(err)
		}
		h.Origin = origin
		record, err = Encode(&h, nil)
		if err != nil || !bytes.HasSuffix(record, later) || record[4] != 0x80 {
			t.Fatalf("at %s the record is %v (%v)", origin, record, err)
		}
	}
}
