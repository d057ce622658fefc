package audit

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/binenc"
	"github.com/postroad-mq/postroad/internal/message"
)

var sample = Record{
	Time: time.UnixMilli(1_776_000_000_123), Event: Landed, ID: "id\x00\xff", PutAt: 1_776_000_005_000, Origin: "shop", Queue: "sales@hq",
	Topic: "lists.prices", Name: "2026/销售.csv", Kind: message.File, Size: 1 << 40, Hash: message.Hash{1, 2, 3},
	User: "alice", Address: "127.0.0.1:1", Operation: "queue.purge", Outcome: "done", Detail: "{}",
}

func TestARecordReadsBack(t *testing.T) {
	for _, want := range []Record{sample, {Time: sample.Time, Event: Stop}} {
		var got Record
		if err := got.Decode(append(want.Append(nil), "a later release's field"...)); err != nil || got != want {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

func TestALongTextIsCut(t *testing.T) {
	r := Record{Detail: strings.Repeat("x", 2*MaxTextBytes)}
	if err := r.Decode(r.Append(nil)); err != nil || len(r.Detail) != MaxTextBytes {
		t.Errorf("%d bytes are kept: %v", len(r.Detail), err)
	}
}

func sampleRun(records ...string) (run Run) {
	for _, record := range records {
		run.Add([]byte(record))
	}
	return run
}

func TestAnyChangeBreaksARun(t *testing.T) {
	if run := sampleRun("one", "two", "three"); !run.Intact() {
		t.Fatal("an untouched run is not intact")
	}
	for name, change := range map[string]func(*Run){
		"a changed record":       func(r *Run) { r.Records[1][0] ^= 1 },
		"a removed one":          func(r *Run) { r.Records = slices.Delete(r.Records, 1, 2) },
		"the last one removed":   func(r *Run) { r.Records = r.Records[:2] },
		"an added one":           func(r *Run) { r.Records = append(r.Records, nil) },
		"another order":          func(r *Run) { slices.Reverse(r.Records) },
		"a byte moved to a peer": func(r *Run) { r.Records[0], r.Records[1] = []byte("on"), []byte("etwo") },
		"other numbers":          func(r *Run) { r.From.Next, r.To.Next = 10, 13 },
		"another history":        func(r *Run) { r.From.Hash[0] ^= 1 },
	} {
		run := sampleRun("one", "two", "three")
		change(&run)
		if run.Intact() {
			t.Errorf("%s goes unnoticed", name)
		}
	}
}

func TestABlockReadsBack(t *testing.T) {
	before := SignedHead{Head: Head{Next: 7, Hash: [32]byte{9}}, At: sample.Time}
	before.Proof.Text, before.Proof.Certificate, before.Proof.Signature = []byte("t"), []byte("c"), []byte("s")
	want := Block{Source: Source{"shop", "default"}, Received: sample.Time, Stored: time.Hour, Run: sampleRun("one", "two"), Before: &before}
	in := binenc.NewReader(want.Append(nil))
	if got := ReadBlock(&in); in.Err() != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, in.Err(), want)
	}
}

// A record comes from another node, so whatever decodes must encode to the same again.
func FuzzRecord(f *testing.F) {
	f.Add(sample.Append(nil))
	f.Add(sample.Append(nil)[:50])
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second Record
		if len(data) > MaxTextBytes || first.Decode(data) != nil {
			return
		}
		if err := second.Decode(first.Append(nil)); err != nil || first != second {
			t.Errorf("%+v became %+v: %v", first, second, err)
		}
	})
}
