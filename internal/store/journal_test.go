package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// journalled returns a store with the key "old" in Badger, and these keys in its journal.
func journalled(t *testing.T, keys ...string) *Store {
	s, _ := open(t, t.TempDir())
	put(t, s, 100, "old")
	putWith(t, s, commit, 100, keys...)
	if s.recent.tree.Len() != len(keys) {
		t.Fatalf("the journal has %d keys", s.recent.tree.Len())
	}
	return s
}

func TestJournalOutlastsAKillOnEachOfItsRounds(t *testing.T) {
	s := journalled(t)
	const size = 100 << 10
	for i := range 2*journalBytes/size + 5 {
		s.Delete(fmt.Sprint(i - 2))
		putWith(t, s, commit, size, fmt.Sprint(i))
		if at := s.journal.end / size; i < 2 || at > 2 && at < journalBytes/size-1 {
			continue
		}
		again, said := open(t, killed(t, s))
		holds(t, again, size, "-++", fmt.Sprint(i-2), fmt.Sprint(i-1), fmt.Sprint(i))
		must(t, again.Close())
		if len(said) > 0 || s.journal.size > journalBytes+journalStep {
			t.Fatalf("said %q, with a journal of %d bytes", said, s.journal.size)
		}
	}
}

func TestAnyFlipInTheJournalIsFound(t *testing.T) {
	s := journalled(t, "a", "b", "c")
	content, err := os.ReadFile(s.journal.file.Name())
	must(t, err)
	for at := range s.journal.end {
		content[at] ^= 1 << (at % 8)
		records := readRecords(content, s.version)
		if len(records) == 3 && !slices.ContainsFunc(records, func(r record) bool { return !r.sound }) {
			t.Errorf("a flip at %d is not noticed", at)
		}
		content[at] ^= 1 << (at % 8)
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
			dir := killed(t, journalled(t, "a", "b", "c"))
			flip(t, dir, c.suffix, c.marker, c.distance)
			s, said := open(t, dir)
			holds(t, s, 100, c.want, "old", "a", "b", "c")
			if len(said) != 1 || !strings.Contains(said[0], c.said) {
				t.Fatalf("said %q", said)
			}

			// What was given up does not come back behind a new record of the same size.
			putWith(t, s, commit, 100, "d")
			s, said = open(t, killed(t, s))
			holds(t, s, 100, c.want+"+", "old", "a", "b", "c", "d")
			if len(said) > 0 {
				t.Fatalf("said again %q", said)
			}
		})
	}
}

func TestTornRecordIsDroppedQuietly(t *testing.T) {
	s := journalled(t, "a")
	witness, err := os.ReadFile(filepath.Join(s.dir, witnessName))
	must(t, err)
	putWith(t, s, commit, 100, "b")
	dir := killed(t, s)
	must(t, os.WriteFile(filepath.Join(dir, witnessName), witness, 0o600))
	flip(t, dir, journalName, "<b>", 50)
	s, said := open(t, dir)
	holds(t, s, 100, "+-", "a", "b")
	if len(said) > 0 {
		t.Fatalf("said %q", said)
	}
}

func TestAMessageCannotPassForARecord(t *testing.T) {
	s := journalled(t, "a")
	forger := journal{file: s.journal.file, end: s.journal.end, size: s.journal.size, salt: s.journal.salt + 1}
	must(t, forger.append(s.version+1, []change{{key: []byte("old")}}))
	s, _ = open(t, killed(t, s))
	holds(t, s, 100, "++", "old", "a")
}

func TestOversizedBatchIsAtomic(t *testing.T) {
	s := journalled(t, "a")
	var changes []change
	for i := range 20_000 {
		key := fmt.Sprint(i)
		changes = append(changes, change{[]byte(key), appendChecksum([]byte(key), valueOf(key, 100))})
		s.Set(key, valueOf(key, 100))
	}
	s.Delete("old")
	must(t, commit(s))
	s, _ = open(t, killed(t, s))
	holds(t, s, 100, "+++-", "a", "0", "19999", "old")

	// A kill leaves Badger with a part of it.
	s = journalled(t, "a")
	must(t, s.writeToJournal(append(changes, change{key: []byte("old")})))
	must(t, s.apply(changes[:10], 1, unfinished(s.journal.last)))
	again, _ := open(t, killed(t, s))
	holds(t, again, 100, "+++-", "a", "0", "19999", "old")

	dir := killed(t, s)
	flip(t, dir, journalName, "<a>", -10)
	if _, err := Open(dir, s.log, func(string) {}); !errors.Is(err, ErrDamaged) {
		t.Fatalf("with the journal damaged too, Open = %v", err)
	}
}

func TestSnapshotKeepsWhatOnlyTheJournalHad(t *testing.T) {
	s := journalled(t, "a", "b")
	s.Delete("old")
	must(t, commit(s))
	snapshot := s.Snapshot()
	defer snapshot.Close()
	s.Delete("a")
	putWith(t, s, commit, 100, "c")
	put(t, s, 100, "d")
	keys, _, err := snapshot.Next("", "")
	must(t, err)
	if !slices.Equal(keys, []string{"a", "b"}) {
		t.Fatalf("the snapshot has %q", keys)
	}
	exported, err := snapshot.Export(nil, "a")
	must(t, errors.Join(err, s.Import(exported)))
	holds(t, s, 100, "++++-", "a", "b", "c", "d", "old")
}

func TestNothingIsJournalledAfterAFailedFlush(t *testing.T) {
	s := journalled(t, "a")
	// The transaction is written, and then its folder cannot be listed.
	dir := s.dir
	s.dir, s.files.next[0] = t.TempDir(), dir
	err := s.flush()
	s.dir = dir
	s.Set("b", nil)
	if err == nil || commit(s) == nil {
		t.Fatalf("a commit was confirmed after flush = %v", err)
	}
}
