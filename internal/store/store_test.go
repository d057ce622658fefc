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
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/postroad-mq/postroad/internal/disktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var must, flip = disktest.Must, disktest.Flip

var quiet = slog.New(slog.DiscardHandler)

// A subject is a store that the test's end closes, and what it said about damage.
type subject struct {
	*Store
	t     *testing.T
	dir   string
	said  []string
	close func() error
}

func open(t *testing.T, dir string) *subject {
	t.Helper()
	s := &subject{t: t, dir: dir}
	store, err := Open(dir, quiet, func(text string) { s.said = append(s.said, text) })
	must(t, err)
	s.Store, s.close = store, sync.OnceValue(store.Close)
	t.Cleanup(func() { must(t, s.close()) })
	return s
}

func (s *subject) killed() string { return disktest.Killed(s.t, s.dir) }

func (s *subject) commit() error {
	s.Seal()
	defer s.Settle()
	return s.Commit()
}

func valueOf(key string, size int) []byte {
	return append([]byte("<"+key+">"), bytes.Repeat([]byte{'.'}, size)...)
}

// put commits each key alone.
func (s *subject) put(size int, keys ...string) {
	s.t.Helper()
	for _, key := range keys {
		s.Set(key, valueOf(key, size))
		must(s.t, s.commit())
	}
}

// holds checks each key in turn: + is intact, ! is reported as damaged, - is absent.
func (s *subject) holds(size int, want string, keys ...string) {
	s.t.Helper()
	got := ""
	for _, key := range keys {
		switch value, err := s.Get(key); {
		case errors.Is(err, ErrDamaged):
			got += "!"
		case bytes.Equal(value, valueOf(key, size)):
			got += "+"
		default:
			got += "-" + string(value)
		}
	}
	if got != want || s.Err() != nil {
		s.t.Fatalf("the keys are %s, want %s; the store's error is %v", got, want, s.Err())
	}
}

func (s *subject) says(want string) {
	s.t.Helper()
	if said := strings.Join(s.said, "\n"); len(s.said) > 1 || !strings.Contains(said, want) || want == "" && said != "" {
		s.t.Fatalf("said %q, want %q", s.said, want)
	}
}

// logged returns a store with the key "old" in Badger, and these keys only in its log.
func logged(t *testing.T, keys ...string) *subject {
	s := open(t, t.TempDir())
	s.put(100, "old")
	must(t, s.engine.Flush())
	s.put(100, keys...)
	return s
}

func TestReadsSeeEveryStageOfABatch(t *testing.T) {
	s := logged(t, "ka", "kb")
	s.Delete("ka")
	s.Set("kc", valueOf("kc", 100))
	s.holds(100, "-++", "ka", "kb", "kc")
	s.Seal()
	s.Delete("kb")
	s.holds(100, "--+", "ka", "kb", "kc")
	must(t, s.Commit())
	s.Settle()
	var keys []string
	s.Scan("k", "", func(key string) bool { keys = append(keys, key); return true })
	if !slices.Equal(keys, []string{"kc"}) {
		t.Fatalf("scanned %q", keys)
	}
	open(t, s.killed()).holds(100, "-+++", "ka", "kb", "kc", "old")
}

func TestLogIsTrimmedAndOutlastsAKill(t *testing.T) {
	s := logged(t)
	const size = 1 << 20
	for i := range 40 {
		s.Delete(fmt.Sprint(i - 2))
		s.put(size, fmt.Sprint(i))
		if i%5 == 0 {
			must(t, s.engine.Flush())
		}
	}
	if files := disktest.Files(t, s.dir, ".log"); len(files) > 4 {
		t.Errorf("the log has the files %v", files)
	}
	again := open(t, s.killed())
	again.holds(size, "-++", "37", "38", "39")
	again.says("")
}

func TestDamageInTheLogIsReportedAndKept(t *testing.T) {
	for _, c := range []struct {
		name       string
		distance   int
		want, said string
	}{
		{"a value", 50, "++!+", "is damaged"},
		{"a header", -10, "++--", "the last 2 commits"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := logged(t, "a", "b", "c").killed()
			flip(t, dir, ".log", "<b>", c.distance)
			s := open(t, dir)
			s.holds(100, c.want, "old", "a", "b", "c")
			s.says(c.said)
			if len(disktest.Files(t, s.DamagedDir(), ".log")) != 1 {
				t.Fatal("the log was not kept")
			}

			// What was given up does not come back behind a new record of the same size.
			s.put(100, "d")
			s = open(t, s.killed())
			s.holds(100, c.want+"+", "old", "a", "b", "c", "d")
			s.says("")
		})
	}
}

func TestLogMakesUpForWhatBadgerLost(t *testing.T) {
	dir := logged(t, "a").killed()
	flip(t, dir, ".mem", "<old>", -13)
	s := open(t, dir)
	s.holds(100, "++", "old", "a")
	s.says("")
}

func TestCommitsThatBothLostAreReported(t *testing.T) {
	s := logged(t)
	s.put(5<<20, "fills a file")
	s.put(100, "a")
	must(t, s.engine.Flush())
	dir := s.killed()
	flip(t, dir, ".mem", "<old>", -13)
	s = open(t, dir)
	s.holds(100, "--", "old", "a")
	s.says("the last 3 commits")
}

func TestTornCommitIsDroppedQuietly(t *testing.T) {
	s := logged(t, "a")
	witness, err := os.ReadFile(filepath.Join(s.dir, logName, "COMMITTED"))
	must(t, err)
	s.put(100, "b")
	dir := s.killed()
	must(t, os.WriteFile(filepath.Join(dir, logName, "COMMITTED"), witness, 0o600))
	flip(t, dir, ".log", "<b>", 50)
	s = open(t, dir)
	s.holds(100, "+-", "a", "b")
	s.says("")
}

func TestBatchThatBadgerHasInPartIsCompleted(t *testing.T) {
	s := logged(t)
	for i := range 20_000 {
		s.Set(fmt.Sprint(i), valueOf(fmt.Sprint(i), 100))
	}
	s.Delete("old")
	must(t, s.commit())
	must(t, s.engine.Flush())
	cut := func() string { // as a kill before Badger's last transaction
		dir := s.killed()
		flip(t, dir, ".mem", "<9999>", -14)
		return dir
	}
	open(t, cut()).holds(100, "++-", "0", "9999", "old")

	dir := cut()
	flip(t, dir, ".log", "<old>", -10)
	if _, err := Open(dir, quiet, func(string) {}); !errors.Is(err, ErrDamaged) {
		t.Fatalf("with the log damaged too, Open = %v", err)
	}
}

func TestNothingIsCommittedAfterAFailedRead(t *testing.T) {
	s := logged(t)
	s.put(50_000, "a")
	must(t, s.close())
	s = open(t, s.dir)
	mend := disktest.CutShort(t, disktest.Files(t, s.dir, ".vlog")[0])
	_, cause := s.Get("a")
	s.Delete("a")
	if cause == nil || errors.Is(cause, ErrDamaged) || s.commit() == nil || !s.Seal() {
		t.Fatalf("Get = %v, and the store went on", cause)
	}
	must(t, s.close())
	if Probe(s.dir, quiet, nil, cause) == nil {
		t.Fatal("the probe passes while the read still fails")
	}
	mend()
	must(t, Probe(s.dir, quiet, nil, cause))
	open(t, s.dir).holds(50_000, "+", "a")
}

func TestSnapshotKeepsWhatOnlyTheLogHad(t *testing.T) {
	s := logged(t, "a", "b")
	s.Delete("old")
	must(t, s.commit())
	snapshot := s.Snapshot()
	defer snapshot.Close()
	s.Delete("a")
	s.put(100, "c")
	must(t, s.engine.Flush())
	keys, _, err := snapshot.Next("", "")
	must(t, err)
	if !slices.Equal(keys, []string{"a", "b"}) {
		t.Fatalf("the snapshot has %q", keys)
	}
	exported, err := snapshot.Export(nil, "a")
	must(t, errors.Join(err, s.Import(exported)))
	s.holds(100, "+++-", "a", "b", "c", "old")
}

func TestMemoryAgreesWithStore(t *testing.T) {
	s := open(t, t.TempDir())
	random, tables := rand.New(rand.NewPCG(1, 2)), []Table{s, NewMemory()}
	key := func() string { return fmt.Sprint(random.IntN(3), random.IntN(9)) }
	for range 300 {
		set, deleted, from := key(), key(), key()
		var seen [2]string
		for i, table := range tables {
			table.Set(set, []byte(from))
			table.Delete(deleted)
			must(t, s.commit())
			if random.IntN(16) == 0 {
				must(t, s.engine.Flush())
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
