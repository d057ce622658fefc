package terminal

import (
	"strings"
	"testing"
	"time"
)

func TestTableEscapesAndAligns(t *testing.T) {
	var out strings.Builder
	if err := WriteTable(&out, [][]string{{"NAME", "NOTE"}, {"上海", "a\x1b[2J\nb\u202e\xff"}, {"", "c"}, {"👩‍🔧", "d"}}); err != nil {
		t.Fatal(err)
	}
	if want := "NAME  NOTE\n上海  a\\x1b[2J\\nb\\u202e\\xff\n-     c\n👩‍🔧    d\n"; out.String() != want {
		t.Errorf("got\n%s", out.String())
	}
}

func TestProgressCountsOnlyThisRunInItsRate(t *testing.T) {
	bar := Progress{name: "big.iso", resumedAt: 40 << 20}
	want := "big.iso [==========          ] 50% of 100MiB, 5MiB/s, 10s left"
	if got := bar.line(50<<20, 100<<20, 2*time.Second); got != want {
		t.Errorf("got %s", got)
	}
}
