package commitlog

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/postroad-mq/postroad/internal/disktest"
)

var must = disktest.Must

func open(t *testing.T, dir string) *Log {
	t.Helper()
	l, err := Open(dir)
	must(t, err)
	t.Cleanup(func() { must(t, l.Close()) })
	return l
}

func entry(index, term uint64, size int) Entry {
	return Entry{index, term, append(fmt.Appendf(nil, "<%d/%d>", index, term), make([]byte, size)...)}
}

// contents lists the entries, with ! for one that is damaged.
func contents(t *testing.T, l *Log) (text string) {
	t.Helper()
	first, last := l.Bounds()
	for index := first; index <= last; index++ {
		if e, err := l.Read(index); errors.Is(err, ErrDamaged) {
			text += "!"
		} else {
			must(t, err)
			text += strings.TrimRight(string(e.Data), "\x00")
		}
	}
	return text
}

func holds(t *testing.T, l *Log, want string) {
	t.Helper()
	for _, l := range []*Log{l, open(t, l.dir)} {
		if got := contents(t, l); got != want {
			t.Fatalf("the log holds %s, want %s", got, want)
		}
	}
}

func TestAnEntryReplacesThoseFromItsIndexOn(t *testing.T) {
	l := open(t, t.TempDir())
	must(t, l.Append(entry(1, 1, 10), entry(2, 1, 10), entry(3, 1, fileBytes)))
	must(t, l.Append(entry(2, 2, 10)))
	holds(t, l, "<1/1><2/2>")
	if l.Synced() != 2 || l.Append(entry(4, 2, 0)) == nil {
		t.Fatalf("synced up to %d, and a gap was taken", l.Synced())
	}
}

func TestReusedFilesShowNoOldEntries(t *testing.T) {
	l := open(t, t.TempDir())
	for index := uint64(1); index <= 9; index++ {
		must(t, l.Append(entry(index, 1, fileBytes/2)))
		must(t, l.Trim(index-1))
	}
	holds(t, l, "<9/1>")
	if files := disktest.Files(t, l.dir, ".log"); len(files) != 2 {
		t.Fatalf("the files are %v", files)
	}
	if _, err := l.Read(8); !errors.Is(err, ErrAbsent) {
		t.Fatalf("Read = %v", err)
	}
	must(t, errors.Join(l.Reset(20), l.Append(entry(21, 2, 0))))
	holds(t, l, "<21/2>")
}

func TestAnyFlipIsFound(t *testing.T) {
	l := open(t, t.TempDir())
	must(t, l.Append(entry(1, 1, 5), entry(2, 1, 5)))
	path, whole := l.newest().path(l.dir), contents(t, l)
	content, err := os.ReadFile(path)
	must(t, err)
	for at := range l.newest().end {
		disktest.Overwrite(t, path, at, []byte{content[at] ^ 1<<(at%8)})
		if contents(t, l) == whole || contents(t, open(t, l.dir)) == whole {
			t.Errorf("a flip at %d is not noticed", at)
		}
		disktest.Overwrite(t, path, at, content[at:at+1])
	}
}

func TestDataCannotPassForARecord(t *testing.T) {
	l := open(t, t.TempDir())
	must(t, l.Append(entry(1, 1, 0)))
	f := l.newest()
	forged, _ := appendHeader(nil, f.salt+1, l.lastSum, entry(2, 1, 0))
	disktest.Overwrite(t, f.path(l.dir), f.end, forged)
	holds(t, l, "<1/1>")
}

func TestEntriesBehindALostOneAreNotUsed(t *testing.T) {
	l := open(t, t.TempDir())
	must(t, l.Append(entry(1, 1, 0), entry(2, 1, 0)))
	must(t, l.Append(entry(2, 2, fileBytes)))
	must(t, l.Append(entry(3, 2, 0)))
	disktest.Flip(t, l.dir, ".log", "<2/2>", -1)
	if again := open(t, l.dir); contents(t, again) != "<1/1><2/1>" || again.Synced() != 3 {
		t.Fatalf("the log holds %s, and was synced up to %d", contents(t, again), again.Synced())
	}
}
