package delta

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"
)

func row(r *rand.Rand, article int) []byte {
	words := []string{"milk", "bread", "organic", "family pack", "coffee", "apples", "frozen", "large"}
	return fmt.Appendf(nil, "A-%07d,%013d,%s %s,%d.%02d,EUR,%d\n",
		article, r.Int64N(1e13), words[r.IntN(8)], words[r.IntN(8)], r.IntN(300), r.IntN(100), r.IntN(5000))
}

func table(rows int) (lines [][]byte) {
	r := rand.New(rand.NewPCG(1, 1))
	for i := range rows {
		lines = append(lines, row(r, i))
	}
	return lines
}

// edit returns the rows with one in a hundred passed through change.
func edit(rows [][]byte, change func(r *rand.Rand, i int, row []byte) []byte) (file []byte) {
	r := rand.New(rand.NewPCG(2, 2))
	for i, row := range rows {
		if r.IntN(100) == 0 {
			row = change(r, i, row)
		}
		file = append(file, row...)
	}
	return file
}

func gzipped(file []byte) []byte {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed) // a valid level
	_, _ = w.Write(file)                              // to memory
	_ = w.Close()
	return out.Bytes()
}

func random(seed byte, size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b) // it cannot fail
	return b
}

type failer interface{ Fatalf(string, ...any) }

// roundTrip returns a delta that it has checked, or nil if there is no gain.
func roundTrip(t failer, base, target []byte) []byte {
	var delta, rebuilt bytes.Buffer
	err := Make(context.Background(), &delta, bytes.NewReader(base), bytes.NewReader(target))
	if errors.Is(err, ErrNoGain) {
		return nil
	}
	if err == nil {
		err = Apply(context.Background(), &rebuilt, bytes.NewReader(base), bytes.NewReader(delta.Bytes()), int64(len(target)))
	}
	if err != nil || !bytes.Equal(rebuilt.Bytes(), target) {
		t.Fatalf("%d bytes came back of %d: %v", rebuilt.Len(), len(target), err)
	}
	return delta.Bytes()
}

func TestKindsOfChange(t *testing.T) {
	rows := table(60_000) // more than one section
	base := slices.Concat(rows...)
	repriced := edit(rows, func(r *rand.Rand, _ int, row []byte) []byte {
		fields := bytes.Split(row, []byte(","))
		fields[3] = fmt.Appendf(nil, "%d.%02d", r.IntN(300), r.IntN(100))
		return bytes.Join(fields, []byte(","))
	})
	for _, c := range []struct {
		name     string
		target   []byte
		maxBytes int
	}{
		{"the same", base, 100},
		{"scattered edits", repriced, 6000},
		{"inserted rows", edit(rows, func(r *rand.Rand, i int, old []byte) []byte { return append(row(r, i), old...) }), 18_000},
		{"deleted rows", edit(rows, func(*rand.Rand, int, []byte) []byte { return nil }), 3500},
		{"appended", slices.Concat(base, random(1, 10_000)), 10_200},
		{"halves swapped", slices.Concat(base[len(base)/2:], base[:len(base)/2]), 100},
		{"a long insertion", slices.Concat(base[:1000], random(1, 300_000), base[1000:]), 300_200},
	} {
		delta := roundTrip(t, base, c.target)
		if len(delta) == 0 || len(delta) > c.maxBytes {
			t.Errorf("%s: %d bytes for %d, want at most %d", c.name, len(delta), len(c.target), c.maxBytes)
		}
	}
	if !bytes.Equal(roundTrip(t, base, repriced), roundTrip(t, base, repriced)) {
		t.Error("the same files gave two deltas")
	}
	if delta := roundTrip(t, gzipped(base), gzipped(repriced)); delta != nil {
		t.Errorf("two compressed archives gave a delta of %d bytes", len(delta))
	}
}

func TestAnyEditsComeBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		base := random(1, rapid.IntRange(0, 40_000).Draw(t, "size"))
		mask := rapid.SampledFrom([]byte{0, 1, 0xff}).Draw(t, "mask") // few values make runs that overlap
		for i := range base {
			base[i] &= mask
		}
		var target []byte
		for i := range rapid.IntRange(0, 12).Draw(t, "runs") {
			from := rapid.IntRange(0, len(base)).Draw(t, "from")
			target = append(target, base[from:rapid.IntRange(from, len(base)).Draw(t, "to")]...)
			target = append(target, random(byte(i), rapid.IntRange(0, 20).Draw(t, "new"))...)
		}
		roundTrip(t, base, target)
	})
}

// sealed returns a delta whose zstd stream holds these bytes.
func sealed(sections []byte) []byte {
	packer, _ := zstd.NewWriter(nil, zstd.WithWindowSize(zstdWindowBytes), zstd.WithEncoderLevel(zstd.SpeedFastest),
		zstd.WithEncoderConcurrency(1), zstd.WithSingleSegment(false)) // valid options
	return packer.EncodeAll(sections, []byte{format})
}

func section(literals string, instructions ...[3]int64) []byte {
	var b []byte
	for _, in := range instructions {
		b = binary.AppendVarint(binary.AppendUvarint(binary.AppendUvarint(b, uint64(in[0])), uint64(in[1])), in[2])
	}
	return slices.Concat(binary.AppendUvarint(nil, uint64(len(b))), b, []byte(literals))
}

// applyBadly applies a delta that may be malformed, and checks what Apply promises of any.
func applyBadly(t *testing.T, delta []byte, size int64) error {
	var out bytes.Buffer
	err := Apply(t.Context(), &out, bytes.NewReader(make([]byte, 1000)), bytes.NewReader(delta), size)
	if int64(out.Len()) > size || err == nil && int64(out.Len()) != size || err != nil && !errors.Is(err, ErrMalformed) {
		t.Fatalf("wrote %d of %d bytes: %v", out.Len(), size, err)
	}
	return err
}

func TestMalformedDeltasAreRefused(t *testing.T) {
	good := section("ab", [3]int64{2, 98, 0})
	if err := applyBadly(t, sealed(good), 100); err != nil {
		t.Fatal(err)
	}
	for name, delta := range map[string][]byte{
		"empty":                  nil,
		"another format":         append([]byte{2}, sealed(good)[1:]...),
		"cut short":              sealed(good)[:10],
		"too little":             sealed(section("", [3]int64{0, 50, 0})),
		"too much":               sealed(section("", [3]int64{0, 101, 0})),
		"before the base":        sealed(section("", [3]int64{0, 100, -1})),
		"past the base":          sealed(section("", [3]int64{0, 100, 901})),
		"a place that wraps":     sealed(section("", [3]int64{0, 50, 0}, [3]int64{0, 50, 1<<63 - 1})),
		"instructions that idle": sealed(section("", [3]int64{}, [3]int64{0, 100, 0})),
		"endless instructions":   sealed(binary.AppendUvarint(nil, 1<<40)),
		"a bomb behind the end":  sealed(append(good, make([]byte, 16<<20)...)),
	} {
		if applyBadly(t, delta, 100) == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

// Every later release must apply this delta, for as long as it names the feature.
func TestARecordedDelta(t *testing.T) {
	recorded, _ := hex.DecodeString("01" + "28b52ffd0038" + "510000" + "06" + "021104" + "010000" + "3e2032") // it is valid
	var out bytes.Buffer
	err := Apply(t.Context(), &out, strings.NewReader("the price of milk is 1.09 today"), bytes.NewReader(recorded), 20)
	if err != nil || out.String() != "> price of milk is 2" {
		t.Errorf("got %q, %v", out.String(), err)
	}
}

type unreadable struct{ File }

var errDisk = errors.New("the disk fails")

func (unreadable) ReadAt([]byte, int64) (int, error) { return 0, errDisk }

func TestAFailedReadIsNotTakenForADifference(t *testing.T) {
	file := bytes.NewReader(random(1, 1000))
	delta := bytes.NewReader(sealed(section("", [3]int64{0, 100, 0})))
	for _, err := range []error{
		Make(t.Context(), io.Discard, unreadable{file}, file),
		Make(t.Context(), io.Discard, file, unreadable{file}),
		Apply(t.Context(), io.Discard, unreadable{file}, delta, 100),
	} {
		if !errors.Is(err, errDisk) {
			t.Errorf("got %v", err)
		}
	}
}

func FuzzApply(f *testing.F) {
	f.Add(section("ab", [3]int64{2, 98, 0}), uint16(100))
	f.Add(section("abc", [3]int64{1, 20, 500}, [3]int64{2, 0, 0}), uint16(23))
	f.Add(sealed(section("ab", [3]int64{2, 98, 0})), uint16(100))
	f.Fuzz(func(t *testing.T, input []byte, size uint16) {
		// A raw zstd block lets the fuzzer reach the instructions without having to compress them.
		header := binary.LittleEndian.AppendUint32(nil, uint32(len(input))<<3|1)[:3]
		raw := slices.Concat([]byte{format, 0x28, 0xb5, 0x2f, 0xfd, 0, 0x38}, header, input)
		for _, delta := range [][]byte{input, raw} {
			if err := applyBadly(t, delta, int64(size)); err != nil {
				t.Log(err)
			}
		}
	})
}
