package kv

import (
	"path/filepath"
	"testing"
)

func TestTheViewOfEachLogIsFound(t *testing.T) {
	dir := t.TempDir()
	s, _ := open(t, dir)
	put(t, s, ValueThreshold, "a")
	for _, path := range []string{memPath(dir, 1), valueLogPath(dir, 1)} {
		if len(mappedViews()[filepath.Base(path)]) == 0 {
			t.Errorf("no view of %s would be flushed", path)
		}
	}
}
