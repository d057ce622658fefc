package durable

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestWriteFileReplacesAndLeavesNothingElse(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "b")
	path := filepath.Join(dir, "file")
	if err := errors.Join(MkdirAll(dir, 0o700), WriteFile(path, []byte("longer"), 0o600), WriteFile(path, []byte("new"), 0o600)); err != nil {
		t.Fatal(err)
	}
	entries, _ := os.ReadDir(dir)
	if text, err := os.ReadFile(path); string(text) != "new" || len(entries) != 1 {
		t.Fatalf("read %q, %v from a folder of %d", text, err, len(entries))
	}
	if MkdirAll(filepath.Join(path, "below"), 0o700) == nil {
		t.Fatal("a folder was made below a file")
	}
}
