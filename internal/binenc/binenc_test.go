package binenc

import (
	"errors"
	"math"
	"testing"
)

func FuzzRoundTrip(f *testing.F) {
	f.Add(uint64(0), int64(0), "", false)
	f.Add(uint64(math.MaxUint64), int64(math.MinInt64), "订单", true)
	f.Fuzz(func(t *testing.T, u uint64, i int64, text string, flag bool) {
		b := AppendBool(AppendBytes(AppendInt(AppendUint(nil, u), i), text), flag)
		for end := range len(b) + 1 {
			in := NewReader(b[:end])
			gotU, gotI, gotText, gotFlag := in.Uint(), in.Int(), in.Text(), in.Bool()
			if end < len(b) && !errors.Is(in.Err(), ErrMalformed) {
				t.Fatalf("%d of %d bytes were accepted", end, len(b))
			}
			if end == len(b) && (in.Err() != nil || in.Len() > 0 || gotU != u || gotI != i || gotText != text || gotFlag != flag) {
				t.Fatalf("read %d %d %q %v, %v", gotU, gotI, gotText, gotFlag, in.Err())
			}
		}
	})
}

func FuzzReader(f *testing.F) {
	f.Add([]byte{200, 1, 0})
	f.Add([]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1})
	f.Fuzz(func(t *testing.T, b []byte) {
		in := NewReader(b)
		if size, count, value := in.Size(), in.Count(), in.Bytes(); size < 0 || count > len(b) || cap(value) != len(value) {
			t.Fatalf("read the size %d, the count %d and %d bytes", size, count, len(value))
		}
	})
}

func TestFailureSticks(t *testing.T) {
	in := NewReader([]byte{10, 1, 2})
	if in.Max(9) != 0 || in.Byte() != 0 || len(in.Rest()) > 0 || in.Err() == nil {
		t.Fatal("reading went on after a value past its limit")
	}
}
