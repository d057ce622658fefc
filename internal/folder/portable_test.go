package folder

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestWindowsNames(t *testing.T) {
	for name, want := range map[string]string{
		"may.pdf": "may.pdf", "价格 100%.csv": "价格 100%.csv", "console.log": "console.log", "~$book.xlsx": "~$book.xlsx", "..": "..",
		"12:30.csv": "12%3A30.csv", `..\up`: "..%5Cup", "why?*": "why%3F%2A", "tab\t": "tab%09", "caf\xe9": "caf%E9",
		"end.": "end%2E", "end ": "end%20", "nul": "_nul", "Con.tar.gz": "_Con.tar.gz", "COM1 .txt": "_COM1 .txt", "lpt²": "_lpt²",
		"REPORT~1.CSV": "REPORT%7E1.CSV",
	} {
		if got := windowsName(name); got != want || windowsName(got) != got {
			t.Errorf("%q becomes %q, want %q", name, got, want)
		}
	}
	if got := windowsName(strings.Repeat("x", 300)); len(got) != maxNameBytes {
		t.Errorf("a long name becomes %q", got)
	}
	long := strings.Repeat("é:", 80)
	a, b := windowsName(long+"a.csv"), windowsName(long+"b.csv")
	if a == b || len(a) > maxNameBytes || !utf8.ValidString(a) || !strings.HasSuffix(a, ".csv") {
		t.Errorf("two long names become %q and %q", a, b)
	}
}
