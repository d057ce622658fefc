package kv

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// residentIn returns the resident bytes of the mapped files in dir, and the flags of its write-ahead log.
func residentIn(t *testing.T, dir string) (resident int, logFlags string) {
	smaps, err := os.ReadFile("/proc/self/smaps")
	must(t, err)
	for _, mapping := range strings.Split(string(smaps), dir+"/")[1:] {
		_, rest, _ := strings.Cut(mapping, "\nRss:")
		var kB int
		_, err := fmt.Sscan(rest, &kB)
		must(t, err)
		resident += kB << 10
		if name, _, _ := strings.Cut(mapping, "\n"); strings.HasSuffix(name, ".mem") {
			_, rest, _ = strings.Cut(rest, "VmFlags:")
			logFlags, _, _ = strings.Cut(rest, "\n")
		}
	}
	return resident, logFlags
}

func TestMappedPagesDoNotStayResident(t *testing.T) {
	s, _ := open(t, t.TempDir())
	check := func() {
		t.Helper()
		if resident, flags := residentIn(t, s.opts.Dir); resident > 2*shedBytes || !strings.Contains(flags, " rr") {
			t.Fatalf("%d bytes are resident, and the log's flags are %q", resident, flags)
		}
	}
	const values = 4 * shedBytes >> 20
	for i := range values {
		put(t, s, 1<<20, fmt.Sprint(i))
	}
	check()
	for i := range values {
		holds(t, s, 1<<20, "+", fmt.Sprint(i))
	}
	check()
}

func TestDiskThatFillsDuringOpenIsNamedAsTheCause(t *testing.T) {
	disk := t.TempDir()
	if err := unix.Mount("tmpfs", disk, "tmpfs", 0, "size=48m"); err != nil {
		t.Skipf("needs: the right to mount a tmpfs (%v)", err)
	}
	t.Cleanup(func() { _ = unix.Unmount(disk, unix.MNT_DETACH) })
	s, _ := open(t, disk)
	put(t, s, 100, "a", "b", "c")
	left := killed(t, s)
	must(t, s.Close())
	flip(t, left, ".mem", "<b>", 50) // its report comes between the look at the disk and Badger's first write
	log, err := os.ReadFile(memPath(left, 1))
	must(t, err)
	dir, filler := filepath.Join(disk, "copy"), filepath.Join(disk, "filler")
	must(t, errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(memPath(dir, 1), log[:4096], 0o600),
		os.Link(filepath.Join(disk, "COMMITTED"), filepath.Join(dir, "COMMITTED"))))

	_, err = Open(testOptions(dir, func(string) {
		_ = os.WriteFile(filler, make([]byte, 48<<20), 0o600) // as much as fits
	}))
	if !errors.Is(err, ErrDiskFull) {
		t.Fatalf("got %v", err)
	}
	must(t, os.Remove(filler))
	s, _ = open(t, dir)
	holds(t, s, 100, "+!+", "a", "b", "c")
}

func TestOpeningWithTooFewDescriptorsCanBeTriedAgain(t *testing.T) {
	s, _ := open(t, t.TempDir())
	put(t, s, 5000, "a")
	must(t, s.Close())
	var usual unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &usual))
	for limit := uint64(3); ; limit++ {
		must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: usual.Max}))
		again, err := Open(s.opts)
		must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &usual))
		if err == nil {
			holds(t, again, 5000, "+", "a")
			must(t, again.Close())
			return
		}
		if !strings.Contains(err.Error(), "too many open files") || limit > 200 {
			t.Fatalf("with a limit of %d: %v", limit, err)
		}
	}
}
