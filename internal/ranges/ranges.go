// Package ranges keeps a set of numbers as sorted runs: the bytes of a file that have arrived, or the requests of a
// producer that were accepted.
package ranges

import (
	"math"
	"slices"
	"sort"

	"github.com/postroad-mq/postroad/internal/binenc"
)

// A Range is the numbers from Start up to but not including End.
type Range struct{ Start, End int64 }

// A Set is sorted ranges that neither overlap nor touch. The zero Set is empty.
type Set []Range

// Add puts the numbers of [start, end) in the set.
func (s *Set) Add(start, end int64) {
	if start >= end {
		return
	}
	set := *s
	from := sort.Search(len(set), func(i int) bool { return set[i].End >= start })
	to := sort.Search(len(set), func(i int) bool { return set[i].Start > end })
	if from < to {
		start, end = min(start, set[from].Start), max(end, set[to-1].End)
	}
	*s = slices.Replace(set, from, to, Range{start, end})
}

// Has reports whether n is in the set.
func (s Set) Has(n int64) bool {
	i := sort.Search(len(s), func(i int) bool { return s[i].End > n })
	return i < len(s) && s[i].Start <= n
}

// Len returns how many numbers the set holds.
func (s Set) Len() (n int64) {
	for _, r := range s {
		n += r.End - r.Start
	}
	return n
}

// Prefix returns the first number from 0 up that is not in the set.
func (s Set) Prefix() int64 {
	if len(s) == 0 || s[0].Start > 0 {
		return 0
	}
	return s[0].End
}

// End returns one more than the highest number, or 0.
func (s Set) End() int64 {
	if len(s) == 0 {
		return 0
	}
	return s[len(s)-1].End
}

// Missing returns the numbers of [0, size) that are not in the set.
func (s Set) Missing(size int64) (missing Set) {
	var at int64
	for _, r := range s {
		missing.Add(at, min(r.Start, size))
		at = r.End
	}
	missing.Add(at, size)
	return missing
}

// Append appends the set's encoding to b.
func (s Set) Append(b []byte) []byte {
	b = binenc.AppendUint(b, uint64(len(s)))
	var at int64
	for _, r := range s {
		b = binenc.AppendUint(binenc.AppendUint(b, uint64(r.Start-at)), uint64(r.End-r.Start))
		at = r.End
	}
	return b
}

// Read reads what Append wrote.
func Read(in *binenc.Reader) (s Set) {
	var at int64
	for range in.Count() {
		start := at + in.Max(math.MaxInt64-at)
		at = start + in.Max(math.MaxInt64-start)
		s.Add(start, at)
	}
	return s
}

// Covers reports whether every number of other is in the set.
func (s Set) Covers(other Set) bool {
	for _, r := range other {
		i := sort.Search(len(s), func(i int) bool { return s[i].End > r.Start })
		if i == len(s) || s[i].Start > r.Start || s[i].End < r.End {
			return false
		}
	}
	return true
}
