package codec

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/fault"
)

func fromHex(t testing.TB, text string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestNumbersOfEveryWidth(t *testing.T) {
	for text, want := range map[string]int64{
		"43": 0, "44": 0, "50 ff": 255, "51 ff": -1, "54 80": -128, "60 0100": 256, "61 ff00": -256, "71 fffffffe": -2,
		"80 0000000100000000": 1 << 32, "81 ffffffffffffffff": -1, "83 00000000000003e8": 1000,
	} {
		if v, rest, err := Split(fromHex(t, text+"40")); err != nil || v.Int() != want || len(rest) != 1 {
			t.Errorf("%s reads as %d, %v", text, v.Int(), err)
		}
	}
}

func TestMalformedFramesAreRefused(t *testing.T) {
	for name, text := range map[string]string{
		"too large":        "00100000 0200 0000",
		"offset past size": "00000008 0300 0000",
		"no descriptor":    "00000009 0200 0000 45",
		"cut list":         "0000000e 0200 0000 005310 c00901",
		"false count":      "00000014 0200 0000 005310 d0 00000004 ffffffff",
		"wrong type":       "0000000f 0200 0000 005310 c00201 41",
		"endless array":    "00000023 0200 0000 005310 c01608 40404040404040 f0 00000009 ffffffff 40 00000000",
	} {
		f, err := (&FrameReader{In: bytes.NewReader(fromHex(t, text)), MaxBytes: 512}).Read()
		if err == nil {
			_, err = ReadOpen(f.Fields)
		}
		if !errors.Is(err, fault.Invalid) {
			t.Errorf("%s gives %v", name, err)
		}
	}
}

// survives checks that whatever read accepts is the same after it has been written and read again.
func survives[P Performative](t *testing.T, f Frame, read func(Fields) (P, error)) {
	first, err := read(f.Fields)
	if err != nil {
		return
	}
	written := AppendFrame(nil, FrameAMQP, f.Channel, first, 0)
	again, err := (&FrameReader{In: bytes.NewReader(written), MaxBytes: len(written)}).Read()
	if err != nil {
		t.Fatalf("%+v is written as %x: %v", first, written, err)
	}
	second, err := read(again.Fields)
	if err != nil || !bytes.Equal(AppendFrame(nil, FrameAMQP, f.Channel, second, 0), written) {
		t.Fatalf("%+v comes back as %+v, %v", first, second, err)
	}
}

func TestATransferFitsItsAllowance(t *testing.T) {
	widest := Transfer{Handle: 1 << 31, DeliveryID: 1 << 31, More: true}
	if size := len(AppendFrame(nil, FrameAMQP, 0, widest, 0)); size > MaxTransferBytes {
		t.Fatalf("it takes %d bytes", size)
	}
}

func TestDescriptorsByName(t *testing.T) {
	m, err := ReadMessage([]byte("\x00\xa3\x10amqp:data:binary\xa0\x02hi"))
	if err != nil || m.BodyKind != IsData || !reflect.DeepEqual(m.BodyValue.Bytes(), []byte("hi")) {
		t.Fatalf("got %+v, %v", m, err)
	}
}

func FuzzFrame(f *testing.F) {
	source := Terminus{Kind: IsSource, Address: "orders", Capabilities: []string{"queue"}}.Encode()
	for _, p := range []Performative{
		Open{ContainerID: "c", Desired: []string{"a", "b"}}, Begin{HandleMax: 1000}, Attach{Name: "n", Source: source},
		Flow{HasHandle: true, Drain: true}, Transfer{DeliveryID: 300}, Detach{Error: &Error{Condition: "c"}},
		Disposition{State: State{Outcome: IsModified, Transaction: "t", Failed: true}},
	} {
		payload := fromHex(f, "005370 c00201 41 005373 c00401 a1016d 005374 c10602 a1016b 5401 005377 a1026869")
		f.Add(append(AppendFrame(nil, FrameAMQP, 1, p, len(payload)), payload...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		frame, err := (&FrameReader{In: bytes.NewReader(data), MaxBytes: 1024}).Read()
		if err != nil {
			return
		}
		survives(t, frame, ReadOpen)
		survives(t, frame, ReadBegin)
		survives(t, frame, ReadAttach)
		survives(t, frame, ReadFlow)
		survives(t, frame, ReadTransfer)
		survives(t, frame, ReadDisposition)
		survives(t, frame, ReadDetach)
		if attach, err := ReadAttach(frame.Fields); err == nil {
			if first, err := ReadTerminus(attach.Source); err == nil && first.Kind == IsSource {
				if second, err := ReadTerminus(first.Encode()); err != nil || second.Address != first.Address {
					t.Fatalf("%+v comes back as %+v, %v", first, second, err)
				}
			}
		}
		if m, err := ReadMessage(frame.Payload); err == nil && !bytes.Contains(frame.Payload, m.Body) {
			t.Fatalf("the body %x is not in the message", m.Body)
		}
	})
}
