package store

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open returns a store that the test's end closes, and what it said about damage.
func open(t *testing.T, dir string) (s *Store, said []string) {
	t.Helper()
	s, err := Open(dir, slog.New(slog.DiscardHandler), func(text string) { said = append(said, text) })
	must(t, err)
	t.Cleanup(func() {
		if !s.db.IsClosed() {
			must(t, s.Close())
		}
	})
	return s, said
}

func commit(s *Store) error {
	s.Seal()
	defer s.Settle()
	return s.Commit()
}

func valueOf(key string, size int) []byte {
	return append([]byte("<"+key+">"), bytes.Repeat([]byte{'.'}, size)...)
}

// commitToBadger commits as if the journal were full.
func commitToBadger(s *Store) error {
	s.journal.cost = maxJournalCost + 1
	return commit(s)
}

// put commits each key alone, to Badger.
func put(t *testing.T, s *Store, size int, keys ...string) {
	t.Helper()
	putWith(t, s, commitToBadger, size, keys...)
}

func putWith(t *testing.T, s *Store, commit func(*Store) error, size int, keys ...string) {
	t.Helper()
	for _, key := range keys {
		s.Set(key, valueOf(key, size))
		must(t, commit(s))
	}
}

// holds checks each key in turn: + is intact, ! is reported as damaged, - is absent.
func holds(t *testing.T, s *Store, size int, want string, keys ...string) {
	t.Helper()
	got := ""
	for _, key := range keys {
		switch value, err := s.Get(key); {
		case errors.Is(err, ErrDamaged):
			got += "!"
		case value == nil:
			got += "-"
		case bytes.Equal(value, valueOf(key, size)):
			got += "+"
		default:
			t.Fatalf("%s has a wrong value", key)
		}
	}
	if got != want || s.Err() != nil {
		t.Fatalf("the keys are %s, want %s; the store's error is %v", got, want, s.Err())
	}
}

// killed returns a copy of an idle store's folder, as a kill would leave it.
func killed(t *testing.T, s *Store) string {
	t.Helper()
	// A log that was replayed at the start becomes a table in the background, which a copy must not catch halfway.
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		logs, err := numbered(s.dir, ".mem")
		must(t, err)
		if len(logs) <= 1 {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("the store still has the logs %v", logs)
		}
	}
	dir := t.TempDir()
	entries, err := os.ReadDir(s.dir)
	must(t, err)
	for _, entry := range entries {
		f, err := os.Open(filepath.Join(s.dir, entry.Name()))
		must(t, err)
		size, end, err := writtenBytes(f)
		must(t, err)
		data, to := make([]byte, end), filepath.Join(dir, entry.Name())
		_, err = f.ReadAt(data, 0)
		must(t, errors.Join(err, f.Close(), os.WriteFile(to, data, 0o600), os.Truncate(to, size)))
	}
	return dir
}

// flip changes the byte at a distance from the marker, in the file with the suffix that has it.
func flip(t *testing.T, dir, suffix, marker string, distance int) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(dir, "*"+suffix))
	for _, path := range paths {
		data, err := os.ReadFile(path)
		must(t, err)
		if at := bytes.Index(data, []byte(marker)); at >= 0 {
			f, err := os.OpenFile(path, os.O_WRONLY, 0)
			must(t, err)
			_, err = f.WriteAt([]byte{data[at+distance] ^ 0x55}, int64(at+distance))
			must(t, errors.Join(err, f.Close()))
			return
		}
	}
	t.Fatalf("no %s file has %q", suffix, marker)
}

func TestReadsSeeEveryStageOfABatch(t *testing.T) {
	s, _ := open(t, t.TempDir())
	put(t, s, 10, "ka", "kb", "other")
	s.Delete("ka")
	s.Set("kc", valueOf("kc", 10))
	holds(t, s, 10, "-++", "ka", "kb", "kc")
	s.Seal()
	s.Discard("kb")
	holds(t, s, 10, "--+", "ka", "kb", "kc")
	must(t, s.Commit())
	s.Settle()
	var keys []string
	s.Scan("k", "", func(key string) bool { keys = append(keys, key); return true })
	if !slices.Equal(keys, []string{"kc"}) {
		t.Fatalf("scanned %q", keys)
	}
	s, _ = open(t, killed(t, s))
	holds(t, s, 10, "-++", "ka", "kb", "kc")
}

func TestLoggedErrorStopsCommits(t *testing.T) {
	s, _ := open(t, t.TempDir())
	s.db.Opts().Logger.Errorf("Error while curlf sync: %v\n", errors.New("input/output error"))
	s.Set("a", nil)
	if err := commit(s); err == nil || !strings.Contains(err.Error(), "input/output error") || s.Maintain() == nil {
		t.Fatalf("commit = %v", err)
	}
}

func TestFolderIsSyncedForEachNewLog(t *testing.T) {
	s, _ := open(t, t.TempDir())
	logs := func() string {
		mems, _ := numbered(s.dir, ".mem")
		vlogs, _ := numbered(s.dir, ".vlog")
		return fmt.Sprint(slices.Max(mems), slices.Max(vlogs))
	}
	for round := 0; logs() != "2 2"; round++ {
		before, syncs := logs(), s.files.syncs
		for i := range 500 {
			s.Set(fmt.Sprint(round, "/", i), make([]byte, 1400))
		}
		s.Set(fmt.Sprint(round), make([]byte, 1<<20))
		must(t, commit(s))
		if (logs() != before) != (s.files.syncs != syncs) || round > 30 {
			t.Fatalf("the logs went from %s to %s, with %d syncs of the folder", before, logs(), s.files.syncs-syncs)
		}
	}
}

func TestEmptyLogsAreRemoved(t *testing.T) {
	s, _ := open(t, t.TempDir())
	put(t, s, 5000, "a")
	dir := killed(t, s)
	must(t, errors.Join(os.WriteFile(memPath(dir, 2), nil, 0o600), os.WriteFile(valueLogPath(dir, 2), nil, 0o600)))
	s, _ = open(t, dir)
	holds(t, s, 5000, "+", "a")
}

func TestFlippedByteCostsOneValue(t *testing.T) {
	for _, c := range []struct {
		name, suffix    string
		size, distance  int
		closed, running bool
	}{
		{name: "write-ahead log", suffix: ".mem", size: 100, distance: 50},
		{name: "table", suffix: ".sst", size: 100, distance: 50, closed: true},
		{name: "table in use", suffix: ".sst", size: 100, distance: 50, closed: true, running: true},
		{name: "value log", suffix: ".vlog", size: 5000, distance: 50},
		{name: "value log after a clean stop", suffix: ".vlog", size: 5000, distance: 50, closed: true},
		{name: "length in the value log", suffix: ".vlog", size: 5000, distance: -11},
	} {
		t.Run(c.name, func(t *testing.T) {
			s, _ := open(t, t.TempDir())
			put(t, s, c.size, "a", "b", "c")
			if c.closed {
				must(t, s.Close())
			}
			dir := killed(t, s)
			if !c.running {
				flip(t, dir, c.suffix, "<b>", c.distance)
			}
			s, _ = open(t, dir)
			if c.running {
				flip(t, dir, c.suffix, "<b>", c.distance)
			}
			holds(t, s, c.size, "+!+", "a", "b", "c")
			_, err := s.reclaim(t.Context())
			must(t, err)
			holds(t, s, c.size, "+!+", "a", "b", "c")
		})
	}
}

func TestCollectingPassesOverDamage(t *testing.T) {
	s, _ := open(t, t.TempDir())
	put(t, s, 5000, "a", "b", "c")
	put(t, s, valueLogBytes/2, "dead", "dead")
	s.Delete("dead")
	must(t, commit(s))
	flip(t, s.dir, ".vlog", "<b>", 50)
	_, err := s.reclaim(t.Context())
	must(t, err)
	if _, err := os.Stat(valueLogPath(s.dir, 1)); err == nil {
		t.Fatal("the value log was not collected")
	}
	holds(t, s, 5000, "+!+", "a", "b", "c")
}

func TestCutInMidLogIsReported(t *testing.T) {
	s, _ := open(t, t.TempDir())
	put(t, s, 100, "a", "b", "c")
	dir := killed(t, s)
	flip(t, dir, ".mem", "<b>", -11) // the value's length
	s, said := open(t, dir)
	holds(t, s, 100, "+--", "a", "b", "c")
	if len(said) != 1 || !strings.Contains(said[0], "the last 2 commits") {
		t.Fatalf("said %q", said)
	}
	_, said = open(t, killed(t, s))
	if len(said) > 0 {
		t.Fatalf("said again %q", said)
	}
}

func TestTornCommitIsDroppedQuietly(t *testing.T) {
	s, _ := open(t, t.TempDir())
	put(t, s, 100, "a")
	witness, err := os.ReadFile(filepath.Join(s.dir, witnessName))
	must(t, err)
	put(t, s, 100, "b")
	dir := killed(t, s)
	must(t, os.WriteFile(filepath.Join(dir, witnessName), witness, 0o600))
	flip(t, dir, ".mem", "<b>", 50)
	s, said := open(t, dir)
	holds(t, s, 100, "+-", "a", "b")
	if len(said) > 0 {
		t.Fatalf("said %q", said)
	}
}

// Whichever byte of a table is flipped, the table is refused or all but one of its values are intact.
func TestAnyFlipInATableIsFound(t *testing.T) {
	s, _ := open(t, t.TempDir())
	put(t, s, 10, "a", "b", "c")
	must(t, s.Close())
	path := tablePath(s.dir, 1)
	table, err := os.ReadFile(path)
	must(t, err)
	for at := range table {
		table[at] ^= 1 << (at % 8)
		must(t, os.WriteFile(path, table, 0o600))
		if values, err := inspectTable(path, new(int64(inspectBytes))); err == nil && values != 1 {
			t.Errorf("a flip at %d of %d is not noticed", at, len(table))
		}
		table[at] ^= 1 << (at % 8)
	}
	table[len(table)-4] = 0x7f
	must(t, os.WriteFile(path, table, 0o600))
	if _, err := Open(s.dir, s.log, nil); err == nil || !strings.Contains(err.Error(), path) {
		t.Fatalf("Open = %v", err)
	}
}

func TestFaultInAMappedFileFailsOnlyTheStore(t *testing.T) {
	s, _ := open(t, t.TempDir())
	put(t, s, 100, "a")
	must(t, s.Close())
	s, _ = open(t, s.dir)
	table, err := os.ReadFile(tablePath(s.dir, 1))
	must(t, errors.Join(err, os.Truncate(tablePath(s.dir, 1), 0)))
	defer func() { must(t, os.WriteFile(tablePath(s.dir, 1), table, 0o600)) }()
	s.Scan("a", "", func(string) bool { return true })
	if _, err := s.Get("a"); !errors.Is(err, ErrDamaged) || s.Err() == nil {
		t.Fatalf("Get = %v, and the store's error is %v", err, s.Err())
	}
}

func TestSpaceComesBackExceptWhatASnapshotKeeps(t *testing.T) {
	s, _ := open(t, t.TempDir())
	put(t, s, 1<<20, "kept")
	snapshot := s.Snapshot()
	s.Delete("kept")
	for range 5 * valueLogBytes >> 22 {
		put(t, s, 4<<20, "passing")
		s.Freed(4 << 20)
	}
	must(t, commit(s))
	_, err := s.reclaim(t.Context())
	must(t, err)
	keys, _, err := snapshot.Next("", "")
	must(t, err)
	exported, err := snapshot.Export(nil, "kept")
	must(t, err)
	if !slices.Equal(keys, []string{"kept"}) {
		t.Fatalf("the snapshot has %q", keys)
	}
	snapshot.Close()
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		must(t, s.Maintain())
		if logs, _ := numbered(s.dir, ".vlog"); len(logs) <= 2 {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("value logs %v are left", logs)
		}
	}
	must(t, s.Import(exported))
	holds(t, s, 1<<20, "+", "kept")
}

func TestReclaimingWaitsForADrainOnlyWhileThatIsSafe(t *testing.T) {
	for _, c := range []struct {
		name                string
		after               time.Duration
		freed, logged, free int64
		want                bool
	}{
		{"a drain", time.Second, busyGarbage, 0, 2 * roomyBytes, false},
		{"a long drain", maxPutOff, busyGarbage, 0, 2 * roomyBytes, true},
		{"a drain on a small disk", time.Second, busyGarbage, 0, roomyBytes / 2, true},
		{"puts beside it", time.Second, busyGarbage, 1, 2 * roomyBytes, true},
		{"the end of a drain", time.Second, 0, 0, 2 * roomyBytes, true},
	} {
		var r reclaimer
		began := time.Now()
		r.garbage.Store(idleGarbage)
		early := r.due(began, c.free, true)
		r.garbage.Add(c.freed)
		r.logged.Add(c.logged)
		if got := r.due(began.Add(c.after), c.free, true); early || got != c.want {
			t.Errorf("%s: due at first %v, and then %v", c.name, early, got)
		}
	}
}

func TestMemoryAgreesWithStore(t *testing.T) {
	s, _ := open(t, t.TempDir())
	random, tables := rand.New(rand.NewPCG(1, 2)), []Table{s, NewMemory()}
	key := func() string { return fmt.Sprint(random.IntN(3), random.IntN(9)) }
	for range 300 {
		set, deleted, from := key(), key(), key()
		var seen [2]string
		for i, table := range tables {
			table.Set(set, []byte(from))
			table.Delete(deleted)
			if i == 0 && random.IntN(8) == 0 {
				must(t, commitToBadger(s))
			} else if i == 0 {
				must(t, commit(s))
			}
			table.Scan(from[:1], from, func(key string) bool { seen[i] += key + ","; return true })
			value, err := table.Get(from)
			seen[i] += fmt.Sprint(string(value), err)
		}
		if seen[0] != seen[1] {
			t.Fatalf("the store has %s and memory has %s", seen[0], seen[1])
		}
	}
}

func FuzzDecoders(f *testing.F) {
	f.Add(appendChange(nil, change{[]byte("key"), []byte("value")}))
	f.Add([]byte("\x40\x00\x09\x01\x00k12345678v\x00\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, b []byte) {
		if e := parseLogEntry(b); e.size > len(b) || e.sound && len(e.key) <= 8 {
			t.Fatalf("entry %+v in %d bytes", e, len(b))
		}
		if records := readRecords(b, 1); len(records) > len(b)/recordHeaderBytes {
			t.Fatalf("%d records in %d bytes", len(records), len(b))
		}
		if changes, err := readChanges(b); err == nil && len(changes) > len(b)/2 {
			t.Fatalf("%d changes in %d bytes", len(changes), len(b))
		}
	})
}
