package names

import (
	"fmt"
	"strings"
)

// Nearest returns the candidate that word most likely misspells, or "" if none
// is close. Of equally close candidates it returns the first.
func Nearest(word string, candidates []string) string {
	if len(word) > MaxBytes {
		return ""
	}
	typed := fold(word)
	best, bestDistance := "", max(1, (len(typed)+1)/3)+1
	for _, candidate := range candidates {
		other := fold(candidate)
		if max(len(typed)-len(other), len(other)-len(typed)) >= bestDistance {
			continue
		}
		if d := distance(typed, other); d < bestDistance && d < len(typed) {
			best, bestDistance = candidate, d
		}
	}
	return best
}

// Suggest returns `; did you mean "x"?` for the nearest candidate, or "".
func Suggest(word string, candidates []string) string {
	if nearest := Nearest(word, candidates); nearest != "" {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	return ""
}

func fold(s string) []rune { return []rune(strings.ReplaceAll(strings.ToLower(s), "-", "_")) }

// distance counts the insertions, deletions, replacements and swaps of
// neighbours that turn a into b.
func distance(a, b []rune) int {
	older, last, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range last {
		last[j] = j
	}
	for i := range a {
		row[0] = i + 1
		for j := range b {
			replace := last[j]
			if a[i] != b[j] {
				replace++
			}
			row[j+1] = min(replace, last[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
		older, last, row = last, row, older
	}
	return last[len(b)]
}
