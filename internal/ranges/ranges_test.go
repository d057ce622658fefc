package ranges

import (
	"slices"
	"testing"

	"github.com/postroad-mq/postroad/internal/binenc"
)

func checkShape(t *testing.T, s Set) {
	t.Helper()
	for i, r := range s {
		if r.Start < 0 || r.Start >= r.End || i > 0 && r.Start <= s[i-1].End {
			t.Fatalf("%v is not sorted runs that are apart", s)
		}
	}
	in := binenc.NewReader(s.Append(nil))
	if again := Read(&in); in.Err() != nil || !slices.Equal(again, s) {
		t.Fatalf("%v was read back as %v", s, again)
	}
}

// Each pair of bytes is a range to add.
func FuzzSetAgainstBitmap(f *testing.F) {
	f.Add([]byte{})
	f.Add([]byte{10, 20, 30, 40, 20, 30, 5, 5, 9, 3})
	f.Add([]byte{50, 60, 0, 10, 70, 80, 55, 75, 190, 250, 12, 13})
	f.Fuzz(func(t *testing.T, pairs []byte) {
		var s Set
		var has [256]bool
		for ; len(pairs) >= 2; pairs = pairs[2:] {
			s.Add(int64(pairs[0]), int64(pairs[1]))
			for n := pairs[0]; n < pairs[1]; n++ {
				has[n] = true
			}
		}
		const size = 200
		missing := s.Missing(size)
		checkShape(t, s)
		checkShape(t, missing)
		var count, end int64
		for n := range int64(len(has)) {
			if s.Has(n) != has[n] || missing.Has(n) != (n < size && !has[n]) {
				t.Fatalf("%v and the missing %v are wrong about %d", s, missing, n)
			}
			if has[n] {
				count, end = count+1, n+1
			}
		}
		if s.Len() != count || s.End() != end || s.Prefix() != int64(slices.Index(has[:], false)) {
			t.Fatalf("%v has the length %d, the end %d and the prefix %d", s, s.Len(), s.End(), s.Prefix())
		}
	})
}

func FuzzRead(f *testing.F) {
	f.Add(Set{{1, 5}, {9, 1 << 62}}.Append(nil))
	f.Add([]byte{2, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f, 1, 1, 1})
	f.Fuzz(func(t *testing.T, b []byte) {
		in := binenc.NewReader(b)
		checkShape(t, Read(&in))
	})
}
