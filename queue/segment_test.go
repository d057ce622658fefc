package queue

import (
	"testing"

	"github.com/postroad-mq/postroad/internal/message"
)

func FuzzSegment(f *testing.F) {
	record, _ := message.Encode(&message.Header{ID: "a", Key: "k", TTL: 1, Size: 2}, []byte("hi"))
	data := appendEnvelope(appendEnvelope(nil, &message.Entry{Record: record}, 5), &message.Entry{Record: record, Dead: "why"}, -5)
	f.Add(data, uint8(2), []byte{2, 4, 6, 0, 0, 0, 1, 1, 3, 8})
	f.Fuzz(func(t *testing.T, data []byte, records uint8, state []byte) {
		s := &segment{lane: &lane{queue: &Queue{unit: &Unit{clock: &clock{}}}}, first: 1, data: data}
		if records == 0 || s.decode(int(records)) != nil || s.applyState(state) != nil {
			return
		}
		live := 0
		for i := range s.slots {
			headerOf(ref{s, s.first + uint64(i)}.entry())
			if !s.slots[i].done {
				live++
			}
		}
		equal(t, "live records", s.live, live)
	})
}
