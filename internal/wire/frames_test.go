package wire

import (
	"bytes"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// samples has one frame of each kind, with every field set.
func samples() []Frame {
	start := message.Start{From: message.FromTime, Ago: time.Hour}
	return []Frame{
		&Hello{Version: 1, User: "app", Password: "密码"},
		&Welcome{Version: 1, Node: "hq", Store: 1 << 63, MaxMessageSize: 4 << 20, Replicated: true},
		&Refusal{Code: fault.Login, Text: "no"},
		&Ping{},
		&Producer{Source: "abcdefghijklmnop"},
		&Commit{N: 7, Puts: []Put{{To: "a@b", Upload: 3, Record: []byte{1, 2}}}, Acks: []Lease{{1, 2}, {3, 4}}},
		&Decide{N: 8, Message: "id", Commit: true},
		&Bye{},
		&Upload{ID: 1, To: "q", Token: "t", Header: []byte{0}},
		&Abort{Upload: 9},
		&Consume{
			ID: 2, Queue: "q", Selector: message.Selector{ID: "i", Key: "k", Name: "n", CorrelationID: "c"}, Peek: true,
			Patterns: []string{"a.*", "b.**"}, Group: "g", Start: start, HasRetries: true, Retries: 3, Where: "a",
		},
		&Grant{Consumer: 2, Credit: 64, Probe: true},
		&Hold{Consumer: 2, Tags: []uint64{1, 1 << 40}},
		&Settle{ID: 3, Consumer: 2, Outcome: message.Reject, Reason: "bad", Tags: []uint64{5}},
		&Fetch{ID: 4, Consumer: 2, Tag: 5, Offset: 1 << 40, Length: MaxChunkBytes},
		&Patterns{ID: 5, Consumer: 2, Patterns: []string{"x"}, Start: start},
		&Known{ID: 6, Consumer: 2},
		&Cancel{ID: 7, Consumer: 2},
		&Checks{ID: 8, Producer: "PID_a_b"},
		&Check{Entry: []byte("entry")},
		&Admin{ID: 9, Name: "status", Args: []byte("{}")},
		&Backup{ID: 10},
	}
}

// laterFields is what follows, in those samples, the fields of the first release.
var laterFields = map[Type]string{TypeConsume: "\x01a", TypeWelcome: "\x01"}

func blank(like Frame) Frame { return reflect.New(reflect.TypeOf(like).Elem()).Interface().(Frame) }

func TestFramesRoundTripAndRefuseTruncation(t *testing.T) {
	for _, want := range samples() {
		kind, payload, rest := Split(Encode(want))
		got := blank(want)
		if err := Decode(payload, got); err != nil || kind != want.Type() || len(rest) > 0 || !reflect.DeepEqual(got, want) {
			t.Errorf("%#v came back as %#v, type %d: %v", want, got, kind, err)
		}
		if err := Decode(append(payload, "a later field"...), got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%T with a further field: %v", want, err)
		}
		for n := range payload {
			if later, ok := laterFields[want.Type()]; ok && n == len(payload)-len(later) {
				continue // where the first release ends it
			}
			if err := Decode(payload[:n], blank(want)); !errors.Is(err, fault.Invalid) {
				t.Errorf("%T cut to %d bytes: %v", want, n, err)
			}
		}
	}
}

func TestASelectorFollowsWhatTheFirstReleaseSends(t *testing.T) {
	const released = "\x02\x01q\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	for stored, want := range map[string]*Consume{released: {ID: 2, Queue: "q"}, released + "\x01a": {ID: 2, Queue: "q", Where: "a"}} {
		var got Consume
		_, written, _ := Split(Encode(want))
		if err := Decode([]byte(stored), &got); err != nil || got.Queue != "q" || got.Where != want.Where || string(written) != stored {
			t.Errorf("%q is read as %+v, %v, and written as %q", stored, got, err, written)
		}
	}
}

func TestValuesPastTheirLimitsAreRefused(t *testing.T) {
	for _, f := range []Frame{
		&Fetch{Length: MaxChunkBytes + 1},
		&Fetch{Offset: -1},
		&Grant{Credit: MaxList + 1},
		&Settle{Outcome: message.Release + 1},
		&Hold{Tags: make([]uint64, MaxList+1)},
		&Commit{Acks: make([]Lease, MaxTransaction+1)},
	} {
		if _, payload, _ := Split(Encode(f)); Decode(payload, blank(f)) == nil {
			t.Errorf("a %T past its limit was accepted", f)
		}
	}
}

func TestPutRoundTripsWithoutAllocating(t *testing.T) {
	h := message.Header{Size: 4, Key: "k"}
	var buf []byte
	var put Put
	allocs := testing.AllocsPerRun(10, func() {
		buf, _ = EncodePut(buf, TypePut, 300, "orders@hq", 0, &h, []byte("body"))
		_, payload, _ := Split(buf)
		if n, err := DecodePut(payload, &put); n != 300 || err != nil {
			t.Fatal(n, err)
		}
	})
	var got message.Header
	if err := put.Record.Decode(&got); err != nil || got.Key != "k" || put.To != "orders@hq" ||
		string(put.Record.Body()) != "body" || allocs > 0 {
		t.Errorf("got %+v with %v allocations: %v", put, allocs, err)
	}
}

func TestAnswersKeepTheirCodeAndBoundTheirText(t *testing.T) {
	decode := func(frame []byte) Answer {
		_, payload, _ := Split(End(frame))
		a, err := DecodeAnswer(payload)
		if err != nil {
			t.Fatal(err)
		}
		return a
	}
	if a := decode(append(BeginAnswer(nil, TypeReply, 5, nil), "ok"...)); a.ID != 5 || string(a.Result) != "ok" || a.Err != nil {
		t.Errorf("success: %+v", a)
	}
	if a := decode(BeginAnswer(nil, TypeReply, 6, fault.New(fault.Full, "no room"))); !errors.Is(a.Err, fault.Full) ||
		a.Err.Error() != "no room" {
		t.Errorf("refusal: %+v", a)
	}
	long := errors.New(strings.Repeat("x", 2*MaxFrameBytes))
	if a := decode(BeginAnswer(nil, TypeReply, 7, long)); !errors.Is(a.Err, fault.Internal) || len(a.Err.Error()) > MaxHelloBytes {
		t.Errorf("a long text came back with %d bytes", len(a.Err.Error()))
	}
}

func TestLargeBatchIsSplitAndDrainedComesLast(t *testing.T) {
	batch := message.Batch{Drained: true, Missed: 3}
	for tag := range 10 {
		entry := message.Entry{Record: bytes.Repeat([]byte{byte(tag)}, message.MaxInline/4), Attempts: 1}
		batch.Deliveries = append(batch.Deliveries, message.Delivery{Tag: uint64(tag), Entry: entry})
	}
	want, frames := batch, 0
	var got message.Batch
	for ; len(batch.Deliveries) > 0; frames++ {
		var part message.Batch
		_, payload, _ := Split(EncodeDeliver(nil, 9, &batch))
		if consumer, err := DecodeDeliver(payload, &part); consumer != 9 || err != nil || got.Drained {
			t.Fatalf("frame %d: consumer %d, after drained %v: %v", frames, consumer, got.Drained, err)
		}
		got = message.Batch{Deliveries: append(got.Deliveries, part.Deliveries...), Drained: part.Drained, Missed: got.Missed + part.Missed}
	}
	if frames < 2 || !reflect.DeepEqual(got, want) {
		t.Errorf("%d frames gave %d deliveries, drained %v, missed %d", frames, len(got.Deliveries), got.Drained, got.Missed)
	}
}

func FuzzDecode(f *testing.F) {
	for _, frame := range samples() {
		_, payload, _ := Split(Encode(frame))
		f.Add(payload)
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		for _, like := range samples() {
			first, second := blank(like), blank(like)
			if Decode(payload, first) != nil {
				continue
			}
			_, again, _ := Split(Encode(first))
			if err := Decode(again, second); err != nil || !reflect.DeepEqual(first, second) {
				t.Fatalf("%#v came back as %#v: %v", first, second, err)
			}
		}
		_, putErr := DecodePut(payload, new(Put))
		_, answerErr := DecodeAnswer(payload)
		_, _, dataErr := DecodeData(payload)
		_, deliverErr := DecodeDeliver(payload, new(message.Batch))
		for _, err := range []error{putErr, answerErr, dataErr, deliverErr} {
			if err != nil && !errors.Is(err, fault.Invalid) {
				t.Fatalf("not a refusal: %v", err)
			}
		}
	})
}
