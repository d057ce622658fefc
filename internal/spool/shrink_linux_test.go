package spool

import (
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyAFileThatNoOneElseHasIsShrunk(t *testing.T) {
	const size = 3 * shrinkBytes
	for name, c := range map[string]struct {
		share func(path string) (io.Closer, error)
		want  int64
	}{
		"unused": {func(string) (io.Closer, error) { return io.NopCloser(nil), nil }, shrinkBytes},
		"open":   {func(path string) (io.Closer, error) { return os.Open(path) }, size},
		"linked": {func(path string) (io.Closer, error) { return io.NopCloser(nil), os.Link(path, path+".copy") }, size},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "body")
			if err := os.WriteFile(path, make([]byte, size), 0o600); err != nil {
				t.Fatal(err)
			}
			other, err := c.share(path)
			if err != nil {
				t.Fatal(err)
			}
			defer other.Close()
			shrink(path, nil)
			if info, err := os.Stat(path); err != nil || info.Size() != c.want {
				t.Fatalf("the file is %+v, %v; want %d bytes", info, err, c.want)
			}
		})
	}
}
