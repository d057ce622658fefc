package kv

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/postroad-mq/postroad/internal/disktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func testOptions(dir string, damaged func(string)) Options {
	return Options{Dir: dir, Log: slog.New(slog.DiscardHandler), Damaged: damaged, Flushed: func(uint64) error { return nil }}
}

// open returns an engine that the test's end closes, and what it said about damage.
func open(t *testing.T, dir string) (s *Engine, said []string) {
	t.Helper()
	s, err := Open(testOptions(dir, func(text string) { said = append(said, text) }))
	must(t, err)
	t.Cleanup(func() {
		if !s.db.badger.IsClosed() {
			must(t, s.Close())
		}
	})
	return s, said
}

// commit applies a batch and takes it to Badger.
func commit(s *Engine, changes ...Change) error {
	s.Apply(s.applied+1, Batch{Changes: changes})
	return s.Flush()
}

func valueOf(key string, size int) []byte {
	return append([]byte("<"+key+">"), bytes.Repeat([]byte{'.'}, size)...)
}

// put commits each key alone.
func put(t *testing.T, s *Engine, size int, keys ...string) {
	t.Helper()
	for _, key := range keys {
		must(t, commit(s, Set(key, valueOf(key, size))))
	}
}

// holds checks each key in turn: + is intact, ! is reported as damaged, - is absent.
func holds(t *testing.T, s *Engine, size int, want string, keys ...string) {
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

var must, flip = disktest.Must, disktest.Flip

func killed(t *testing.T, s *Engine) string { return disktest.Killed(t, s.opts.Dir) }

func TestLoggedErrorStopsCommits(t *testing.T) {
	s, _ := open(t, t.TempDir())
	s.db.badger.Opts().Logger.Errorf("Error while curlf sync: %v\n", errors.New("input/output error"))
	_, upkeepErr := s.Maintain()
	if err := s.AwaitRoom(1); err == nil || !strings.Contains(err.Error(), "input/output error") || upkeepErr == nil {
		t.Fatalf("AwaitRoom = %v, Maintain = %v", err, upkeepErr)
	}
}

func TestEachNewLogIsNoticed(t *testing.T) {
	s, _ := open(t, t.TempDir())
	for round := 0; s.db.files.next != [2]string{memPath(s.opts.Dir, 3), valueLogPath(s.opts.Dir, 3)}; round++ {
		changes := []Change{Set(fmt.Sprint(round), make([]byte, 1<<20))}
		for i := range 500 {
			changes = append(changes, Set(fmt.Sprint(round, "/", i), make([]byte, 1400)))
		}
		must(t, commit(s, changes...))
		for _, path := range s.db.files.next {
			if _, err := os.Stat(path); err == nil || round > 30 {
				t.Fatalf("in round %d, the folder was not synced for %s", round, path)
			}
		}
	}
}

// Badger maps a value log at twice its size, and would remap it under its readers to fit a larger transaction.
func TestLargeBatchIsWrittenInBoundedTransactions(t *testing.T) {
	s, _ := open(t, t.TempDir())
	put(t, s, valueLogBytes-1<<20, "nearly full")
	var changes []Change
	for i := range 80 {
		changes = append(changes, Set(fmt.Sprint(i), valueOf(fmt.Sprint(i), 256<<10)))
	}
	for i := range 30_000 {
		changes = append(changes, Set(fmt.Sprint("small", i), nil))
	}
	must(t, commit(s, changes...))
	holds(t, s, 256<<10, "++", "0", "79")
	logs := disktest.Files(t, s.opts.Dir, ".vlog")
	for _, path := range logs[:len(logs)-1] {
		info, err := os.Stat(path)
		must(t, err)
		if info.Size() > valueLogBytes+maxTransactionBytes+1<<20 {
			t.Errorf("%s has %d bytes", path, info.Size())
		}
	}
}

func TestFailedReadConcludesNothing(t *testing.T) {
	s, _ := open(t, t.TempDir())
	put(t, s, 50_000, "a")
	must(t, s.Close())
	for _, read := range []func(*Engine) error{
		func(s *Engine) error { _, err := s.Get("a"); return err },
		func(s *Engine) error {
			snapshot := s.Snapshot()
			defer snapshot.Close()
			_, err := snapshot.Export(nil, "a")
			return err
		},
	} {
		s, _ = open(t, s.opts.Dir)
		holds(t, s, 50_000, "+", "a")
		mend := disktest.CutShort(t, valueLogPath(s.opts.Dir, 1))
		if err := read(s); err == nil || errors.Is(err, ErrDamaged) || s.Err() == nil || s.AwaitRoom(1) == nil {
			t.Fatalf("the read gave %v, and the engine's error is %v", err, s.Err())
		}
		mend()
		must(t, s.Close())
	}
	s, _ = open(t, s.opts.Dir)
	holds(t, s, 50_000, "+", "a")
}

func TestDamagedBytesAreKeptAside(t *testing.T) {
	s, _ := open(t, t.TempDir())
	put(t, s, 5000, "a")
	flip(t, s.opts.Dir, ".vlog", "<a>", 50)
	_, err := s.Get("a")
	kept := disktest.Files(t, s.DamagedDir(), "")
	if len(kept) != 1 || !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), kept[0]) {
		t.Fatalf("Get = %v, and kept are %v", err, kept)
	}
	if content, err := os.ReadFile(kept[0]); !bytes.HasPrefix(content, valueOf("a", 40)) {
		t.Fatalf("kept %.60q: %v", content, err)
	}
}

func TestValueThatDiesInMemoryNeverReachesBadger(t *testing.T) {
	s, _ := open(t, t.TempDir())
	s.Apply(1, Batch{Changes: []Change{Set("a", valueOf("a", 1<<20))}})
	holds(t, s, 1<<20, "+", "a")
	s.Apply(2, Batch{Changes: []Change{{Key: "a"}}, Freed: 1 << 20})
	must(t, s.Flush())
	if logged, garbage := s.reclaimer.logged.Load(), s.reclaimer.garbage.Load(); logged+garbage > 0 || s.Position() != (Position{2, 2}) {
		t.Fatalf("%d bytes were logged and %d are garbage, at %v", logged, garbage, s.Position())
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

func TestCutListOfDeadBytesCostsNothing(t *testing.T) {
	for _, size := range []int64{0, 7, 16} {
		s, _ := open(t, t.TempDir())
		put(t, s, 5000, "a", "b", "b")
		must(t, s.Close())
		must(t, os.Truncate(filepath.Join(s.opts.Dir, discardName), size))
		s, _ = open(t, s.opts.Dir)
		put(t, s, 5000, "b")
		_, err := s.reclaim(t.Context())
		must(t, err)
		holds(t, s, 5000, "++", "a", "b")
	}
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
	t.Run("in a value", func(t *testing.T) { collectPast(t, 50) })
	t.Run("in a length", func(t *testing.T) { collectPast(t, -11) })
}

func collectPast(t *testing.T, distance int) {
	s, _ := open(t, t.TempDir())
	put(t, s, 5000, "a", "b", "c")
	put(t, s, valueLogBytes/2, "dead", "dead")
	must(t, commit(s, Change{Key: "dead"}))
	flip(t, s.opts.Dir, ".vlog", "<b>", distance)
	_, err := s.reclaim(t.Context())
	must(t, err)
	if _, err := os.Stat(valueLogPath(s.opts.Dir, 1)); err == nil {
		t.Fatal("the value log was not collected")
	}
	holds(t, s, 5000, "+!+", "a", "b", "c")
}

func TestCutInMidLogIsReported(t *testing.T) {
	s, _ := open(t, t.TempDir())
	put(t, s, 100, "a", "b", "c")
	dir := killed(t, s)
	flip(t, dir, ".mem", "<b>", -11) // the value's length
	s, _ = open(t, dir)
	holds(t, s, 100, "+--", "a", "b", "c")
	if s.LostWrites() != 2 || s.Position() != (Position{1, 1}) {
		t.Fatalf("%d writes are lost, at %v", s.LostWrites(), s.Position())
	}
	if again, _ := open(t, killed(t, s)); again.LostWrites() > 0 {
		t.Fatal("the loss is reported again")
	}
}

func TestChangesBeingFlushedLieBehindNewerOnes(t *testing.T) {
	r := newRecent()
	for _, key := range []string{"j", "k1", "k2", "k4", "k6", "l"} {
		r.add(Change{key, []byte("-old ")})
	}
	r = recent{newChangeSet(), r.waiting}
	for _, key := range []string{"k2", "k3", "k5", "m"} {
		r.add(Change{key, []byte("-new ")})
	}
	var seen string
	r.ascend("k", "", func(c Change) bool { seen += c.Key + string(c.Stored); return true })
	if seen != "k1-old k2-new k3-new k4-old k5-new k6-old " {
		t.Fatal(seen)
	}
}

func TestTornCommitIsDroppedQuietly(t *testing.T) {
	s, _ := open(t, t.TempDir())
	put(t, s, 100, "a")
	witness, err := os.ReadFile(filepath.Join(s.opts.Dir, "COMMITTED"))
	must(t, err)
	put(t, s, 100, "b")
	dir := killed(t, s)
	must(t, os.WriteFile(filepath.Join(dir, "COMMITTED"), witness, 0o600))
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
	path := tablePath(s.opts.Dir, 1)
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
	if _, err := Open(testOptions(s.opts.Dir, nil)); err == nil || !strings.Contains(err.Error(), path) {
		t.Fatalf("Open = %v", err)
	}
}

func TestFaultInAMappedFileFailsOnlyTheStore(t *testing.T) {
	disktest.SkipOnWindows(t, "it cuts no file short that is mapped")
	s, _ := open(t, t.TempDir())
	put(t, s, 100, "a")
	must(t, s.Close())
	s, _ = open(t, s.opts.Dir)
	table, err := os.ReadFile(tablePath(s.opts.Dir, 1))
	must(t, errors.Join(err, os.Truncate(tablePath(s.opts.Dir, 1), 0)))
	defer func() { must(t, os.WriteFile(tablePath(s.opts.Dir, 1), table, 0o600)) }()
	s.Scan("a", "", func(string) bool { return true })
	if _, err := s.Get("a"); err == nil || errors.Is(err, ErrDamaged) || s.Err() == nil || !strings.Contains(err.Error(), "a mapped file") {
		t.Fatalf("Get = %v, and the store's error is %v", err, s.Err())
	}
}

func TestSpaceComesBackExceptWhatASnapshotKeeps(t *testing.T) {
	s, _ := open(t, t.TempDir())
	put(t, s, 1<<20, "kept")
	snapshot := s.Snapshot()
	must(t, commit(s, Change{Key: "kept"}))
	for range 5 * valueLogBytes >> 22 {
		put(t, s, 4<<20, "passing")
		s.reclaimer.garbage.Add(4 << 20)
	}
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
		_, err := s.Maintain()
		must(t, err)
		if logs, _ := numbered(s.opts.Dir, ".vlog"); len(logs) <= 2 {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("value logs %v are left", logs)
		}
	}
	changes, err := ParseChanges(exported)
	must(t, errors.Join(err, commit(s, changes...)))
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

func FuzzDecoders(f *testing.F) {
	f.Add(Batch{Changes: []Change{Set("key", []byte("value"))}}.Append(nil))
	f.Add([]byte("\x40\x00\x09\x01\x00k12345678v\x00\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, b []byte) {
		if e := parseLogEntry(b); e.size > len(b) || e.size > 0 && len(e.key) <= versionBytes {
			t.Fatalf("entry %+v in %d bytes", e, len(b))
		}
		if batch, err := ParseBatch(b); err == nil && len(batch.Changes) > len(b)/2 {
			t.Fatalf("%d changes in %d bytes", len(batch.Changes), len(b))
		}
	})
}
