package revision

import (
	"bytes"
	"compress/flate"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/postroad-mq/postroad/internal/fault"
)

func sample(nodes int) Revision {
	r := Revision{
		Network: "acme", Serial: 2, Parent: Hash{7}, Time: time.Unix(1800000000, 0).UTC(), By: "ann", Summary: []string{"Add queue q."},
		RollbackAfter: time.Minute, Authorities: [][]byte{[]byte("ca")}, Revoked: []string{"abc"},
	}
	random, text := rand.NewChaCha8([32]byte{}), []byte("nodes:\n")
	for i := range nodes {
		m := Member{Name: fmt.Sprintf("shop%04d", i), Certificate: make([]byte, 450)}
		_, _ = random.Read(m.Certificate) // It cannot fail.
		r.Members, text = append(r.Members, m), fmt.Appendf(text, "  %s: {role: shop}\n", m.Name)
	}
	r.Files = []File{{Serial: 2, Time: r.Time, Text: text, Digest: "d", Logins: []Login{{"ann", "hash"}}}}
	return r
}

func signed(t interface{ Fatal(...any) }, r Revision) *Signed {
	s, err := Sign(&r, func([]byte) ([]byte, error) { return []byte("signature"), nil })
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// unpackFixture reads a packed revision of format 1. Those files are never written again.
func unpackFixture(t *testing.T, name string, base *Signed) *Signed {
	packed, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	s, err := Unpack(packed, base)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// Revisions are stored, and travel between releases.
func TestTheFirstFormatIsStillRead(t *testing.T) {
	whole := unpackFixture(t, "whole.packed", nil)
	changed := unpackFixture(t, "difference.packed", whole)
	if !reflect.DeepEqual(whole.Revision, sample(3)) || !reflect.DeepEqual(changed.Revision, sample(4)) {
		t.Errorf("got %+v and %+v", whole.Revision, changed.Revision)
	}
}

func TestARevisionIsReadWholeOrNotAtAll(t *testing.T) {
	s := signed(t, sample(3))
	if !reflect.DeepEqual(s.Revision, sample(3)) {
		t.Errorf("got %+v", s.Revision)
	}
	for size := range len(s.Bytes) {
		if _, err := Decode(s.Bytes[:size]); !errors.Is(err, fault.Invalid) {
			t.Fatalf("cut to %d bytes: %v", size, err)
		}
	}
}

func TestADifferenceIsAsSmallAsTheChange(t *testing.T) {
	base, r := signed(t, sample(3000)), sample(3000)
	r.Serial, r.Files[0].Serial, r.Parent = 3, 3, base.Hash
	r.Files[0].Text = bytes.Replace(r.Files[0].Text, []byte("shop1500: {role: shop}"), []byte("shop1500: {role: depot}"), 1)
	r.Members = slices.Delete(r.Members, 20, 21)
	next := signed(t, r)
	packed, err := Pack(next, base)
	if err != nil || len(packed) > 1000 {
		t.Fatalf("%d bytes, %v", len(packed), err)
	}
	if got, err := Unpack(packed, base); err != nil || !bytes.Equal(got.Bytes, next.Bytes) {
		t.Fatal(err)
	}
}

func TestUnpackReversesPack(t *testing.T) {
	lines := rapid.SliceOf(rapid.SampledFrom([]string{"\n", "a\n", "a long line\n", "another line\n", "no line end "}))
	rapid.Check(t, func(t *rapid.T) {
		version := func(label string) *Signed {
			r := sample(1)
			r.Files[0].Text = fmt.Append(nil, lines.Draw(t, label))
			return signed(t, r)
		}
		base, next := version("base"), version("next")
		packed, err := Pack(next, base)
		if got, unpackErr := Unpack(packed, base); errors.Join(err, unpackErr) != nil || !bytes.Equal(got.Bytes, next.Bytes) {
			t.Fatal(err, unpackErr)
		}
	})
}

func TestWhatUnpacksToTooMuchIsRefused(t *testing.T) {
	base := signed(t, sample(100))
	for _, steps := range [][]byte{make([]byte, MaxBytes+1), bytes.Repeat([]byte{0, 0, 0xff, 0x7f}, 2000)} {
		packed, err := compress(steps)
		if _, unpackErr := Unpack(packed, base); err != nil || !errors.Is(unpackErr, fault.TooLarge) {
			t.Error(err, unpackErr)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(signed(f, sample(2)).Bytes)
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := Decode(data)
		if err != nil {
			return
		}
		for _, m := range s.Members {
			if found, ok := s.Member(m.Name); !ok || s.FileFor(m.Name).Serial != s.Files[found.File].Serial {
				t.Errorf("member %q cannot be found", m.Name)
			}
		}
	})
}

func FuzzUnpack(f *testing.F) {
	base := signed(f, sample(2))
	f.Add([]byte{2, 'a', 'b', 5, 100})
	f.Add(append(append([]byte{2}, base.Bytes[:2]...), 0, byte(len(base.Body))|0x80, byte(len(base.Body)>>7), 1, 0, 0, 0))
	var packed bytes.Buffer
	w, err := flate.NewWriter(&packed, flate.NoCompression)
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, steps []byte) {
		packed.Reset()
		w.Reset(&packed)
		if _, err := w.Write(steps); errors.Join(err, w.Close()) != nil {
			t.Fatal(err)
		}
		if s, err := Unpack(packed.Bytes(), base); err == nil && len(s.Bytes) > MaxBytes || err != nil && fault.CodeOf(err) == fault.Internal {
			t.Errorf("too much, or an error without a code: %v", err)
		}
	})
}
