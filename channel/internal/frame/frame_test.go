package frame

import (
	"encoding/hex"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/ranges"
	"github.com/postroad-mq/postroad/queue"
)

// Every later release must read and write these bytes, for as long as it speaks version 1.
var recorded = []struct {
	hex   string
	frame Frame
}{
	{"017b7d", Frame{Kind: Hello, Data: []byte("{}")}},
	{"02026162", Frame{Kind: Digest, Text: "ab"}},
	{"0307000178", Frame{Kind: Call, Number: 7, Last: true, Data: []byte("x")}},
	{"0407050078", Frame{Kind: Reply, Number: 7, Code: 5, Data: []byte("x")}},
	{"0507", Frame{Kind: Cancel, Number: 7}},
	{"100101750371406e016309010205ac02", Frame{
		Kind: Open, Flow: 1, Name: queue.FlowID{Unit: "u", To: "q@n", Cluster: "c", Priority: 9, Transient: true}, Epochs: []uint64{5, 300},
	}},
	{"1101020304", Frame{Kind: Want, Flow: 1, Window: 2, Need: 3, Returned: 4}},
	{"12010203040578", Frame{Kind: Batch, Flow: 1, Number: 2, Cost: 3, Size: 4, Offset: 5, Data: []byte("x")}},
	{"13010278", Frame{Kind: Chunk, Body: 1, Offset: 2, Data: []byte("x")}},
	{"140102", Frame{Kind: Gone, Flow: 1, Seq: 2}},
	{"1501", Frame{Kind: Close, Flow: 1}},
	{"16", Frame{Kind: Drained}},
	{"20010203026964", Frame{Kind: Mark, Flow: 1, Epoch: 2, Seq: 3, Text: "id"}},
	{"2101", Frame{Kind: Opened, Flow: 1}},
	{"22010203", Frame{Kind: Ack, Flow: 1, Seq: 2, Limit: 3}},
	{"2301020178", Frame{Kind: Blocked, Flow: 1, Seq: 2, Text: "x"}},
	{"2401020178", Frame{Kind: Refuse, Flow: 1, Seq: 2, Text: "x"}},
	{"250102030200040501", Frame{Kind: Fetch, Flow: 1, Seq: 2, Body: 3, Ranges: ranges.Set{{Start: 0, End: 4}, {Start: 9, End: 10}}}},
	{"2601000178", Frame{Kind: Evict, Flow: 1, Text: "x"}},
	{"17010175017100040000", Frame{Kind: Offer, Flow: 1, Name: queue.FlowID{Unit: "u", To: "q", Priority: 4}, Epochs: []uint64{}}},
	{"1801020302" + message.Hash{4}.String() + message.Hash{5}.String(), Frame{Kind: Delta, Flow: 1, Seq: 2, Size: 3, Hashes: []message.Hash{{4}, {5}}}},
	{"27010201" + message.Hash{4}.String(), Frame{Kind: Bases, Flow: 1, Seq: 2, Hashes: []message.Hash{{4}}}},
	{"28010203010004", Frame{Kind: FetchDelta, Flow: 1, Seq: 2, Body: 3, Ranges: ranges.Set{{Start: 0, End: 4}}}},
}

func encode(f *Frame) []byte { return append(f.AppendHead(nil), f.Data...) }

func TestRecordedFrames(t *testing.T) {
	for _, r := range recorded {
		b := encode(&r.frame)
		if got := hex.EncodeToString(b); got != r.hex {
			t.Errorf("kind %d is written as %s, not %s", r.frame.Kind, got, r.hex)
		}
		if r.frame.Data == nil {
			b = append(b, "a later release's field"...)
		}
		if got, err := Decode(b); err != nil || !reflect.DeepEqual(got, r.frame) {
			t.Errorf("%s is read as %+v, %v", r.hex, got, err)
		}
		if _, err := Decode(b[:len(r.frame.AppendHead(nil))-1]); !errors.Is(err, ErrProtocol) {
			t.Errorf("%s cut short: %v", r.hex, err)
		}
	}
}

func TestLine(t *testing.T) {
	if got := Line("a\n\x1b[0m\xffb"); got != "a  [0mb" {
		t.Errorf("got %q", got)
	}
	if got := Line(strings.Repeat("队", MaxTextBytes)); got != strings.Repeat("队", MaxTextBytes/3) {
		t.Errorf("got %d bytes", len(got))
	}
}

func FuzzDecode(f *testing.F) {
	for _, r := range recorded {
		f.Add(encode(&r.frame))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		first, err := Decode(b)
		if err != nil {
			return
		}
		if second, err := Decode(encode(&first)); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v comes back as %+v, %v", first, second, err)
		}
	})
}
