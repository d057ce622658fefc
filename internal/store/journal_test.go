package store

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

// The folders in testdata are stores of format 1 as a kill left them, without the zeros at the ends of their files.
func format1(t *testing.T, name string) string {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", name))))
	return dir
}

func TestJournalOfFormat1IsTakenUp(t *testing.T) {
	s := open(t, format1(t, "format1-journal"))
	s.holds(100, "++++", "old", "a", "b", "c")
	s.says("")
	s.put(100, "d")
	s = open(t, s.killed())
	s.holds(100, "+++++", "old", "a", "b", "c", "d")
	s.says("")
	if _, err := os.Stat(filepath.Join(s.dir, journalName)); err == nil {
		t.Fatal("the journal is still there")
	}
}

func TestUnfinishedCommitOfFormat1IsCompleted(t *testing.T) {
	s := open(t, format1(t, "format1-unfinished"))
	s.holds(100, "-++++", "old", "a", "0", "1", "2")
	s.says("")

	dir := format1(t, "format1-unfinished")
	flip(t, dir, journalName, "<a>", -10)
	if _, err := Open(dir, quiet, func(string) {}); !errors.Is(err, ErrDamaged) {
		t.Fatalf("with the journal damaged too, Open = %v", err)
	}
}

func TestDamageInTheJournalIsReported(t *testing.T) {
	for _, c := range []struct {
		name, suffix, marker string
		distance             int
		want, said           string
	}{
		{"a value", journalName, "<b>", 50, "++!+", "is damaged"},
		{"a header", journalName, "<b>", -10, "++--", "the last 2 commits"},
		{"what it continues from", ".mem", "<old>", -13, "----", "the last 4 commits"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := format1(t, "format1-journal")
			flip(t, dir, c.suffix, c.marker, c.distance)
			s := open(t, dir)
			s.holds(100, c.want, "old", "a", "b", "c")
			s.says(c.said)
		})
	}
}

func FuzzJournal(f *testing.F) {
	content, err := os.ReadFile(filepath.Join("testdata", "format1-journal", journalName))
	must(f, err)
	f.Add(content)
	f.Fuzz(func(t *testing.T, b []byte) {
		if records := readRecords(b, 1); len(records) > len(b)/recordHeaderBytes {
			t.Fatalf("%d records in %d bytes", len(records), len(b))
		}
	})
}
