// Package disktest does to a folder what a kill or a failing disk would, for tests.
package disktest

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
)

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// SkipOnWindows skips a test that cannot be staged there.
func SkipOnWindows(t testing.TB, why string) {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("not on Windows: " + why)
	}
}

// Killed returns a copy of an idle store's folder, as a kill would leave it.
func Killed(t testing.TB, dir string) string {
	t.Helper()
	// A log that Badger replayed at its start becomes a table in the background, which a copy must not catch halfway.
	for deadline := time.Now().Add(time.Minute); len(Files(t, dir, ".mem")) > 1; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the store still has the logs %v", Files(t, dir, ".mem"))
		}
	}
	copied := t.TempDir()
	for _, path := range Files(t, dir, "") {
		if name := filepath.Base(path); name == "BALLAST" || name == "LOCK" { // Windows lets no one read the lock.
			continue
		}
		data, err := os.ReadFile(path)
		Must(t, err)
		to, end := filepath.Join(copied, strings.TrimPrefix(path, dir)), len(data)
		for zeros := make([]byte, 64<<10); bytes.HasSuffix(data[:end], zeros); {
			end -= len(zeros)
		}
		Must(t, os.MkdirAll(filepath.Dir(to), 0o700))
		Must(t, os.WriteFile(to, data[:end], 0o600))
		Must(t, os.Truncate(to, int64(len(data))))
	}
	return copied
}

// Files returns the sorted paths of the files under dir whose names have the suffix.
func Files(t testing.TB, dir, suffix string) (paths []string) {
	t.Helper()
	Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.HasSuffix(path, suffix) {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

// Flip changes the byte at a distance from the marker, in the first file with the suffix that has it.
func Flip(t testing.TB, dir, suffix, marker string, distance int) {
	t.Helper()
	for _, path := range Files(t, dir, suffix) {
		data, err := os.ReadFile(path)
		Must(t, err)
		if at := bytes.Index(data, []byte(marker)); at >= 0 {
			Overwrite(t, path, int64(at+distance), []byte{data[at+distance] ^ 0x55})
			return
		}
	}
	t.Fatalf("no %s file has %q", suffix, marker)
}

// Overwrite writes into a file in place, so that a process which has it open sees the change.
func Overwrite(t testing.TB, path string, offset int64, data []byte) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	Must(t, err)
	_, err = f.WriteAt(data, offset)
	Must(t, err)
	Must(t, f.Close())
}

// CutShort makes reads of a file fail beyond its first page, until mend is called.
func CutShort(t testing.TB, path string) (mend func()) {
	t.Helper()
	SkipOnWindows(t, "it cuts no file short that is mapped")
	content, err := os.ReadFile(path)
	Must(t, err)
	Must(t, os.Truncate(path, 4096))
	return func() { Overwrite(t, path, 0, content) }
}
