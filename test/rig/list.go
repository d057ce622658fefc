package rig

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// HoldList compares what the product offers with a file of permanent names, one a line in any order.
func HoldList(t testing.TB, file string, offered []string) {
	t.Helper()
	text, err := os.ReadFile(file)
	Must(t, err)
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range promised {
		if !slices.Contains(offered, line) {
			t.Errorf("%s promises this, and it is gone:\n%s", file, line)
		}
	}
	for _, line := range slices.Sorted(slices.Values(offered)) {
		if !slices.Contains(promised, line) {
			t.Errorf("this is new; if it is to stay for good, add it to %s:\n%s", file, line)
		}
	}
}
