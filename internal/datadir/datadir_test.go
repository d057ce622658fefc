package datadir

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, dir, node, want string) {
	t.Helper()
	if _, err := Open(dir, node); err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("Open = %v, want %q", err, want)
	}
}

func TestIdentityLastsAndStartsCount(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data", "hq")
	first, err := Open(dir, "hq")
	must(t, err)
	must(t, errors.Join(os.MkdirAll(first.UnitDir("b"), 0o700), os.MkdirAll(first.UnitDir("a"), 0o700), first.Close()))
	second, err := Open(dir, "hq")
	must(t, err)
	defer second.Close()
	units, err := second.Units()
	must(t, err)
	if second.Store != first.Store || second.ResetKey != first.ResetKey || second.Starts != 2 || second.Restored() ||
		!slices.Equal(units, []string{"a", "b"}) {
		t.Fatalf("first %+v, then %+v with the units %q", first, second, units)
	}
}

func TestRefusals(t *testing.T) {
	dir := t.TempDir()
	d, err := Open(dir, "hq")
	must(t, err)
	refused(t, dir, "hq", "in use by another process")
	must(t, errors.Join(os.MkdirAll(d.UnitDir("default"), 0o700), d.Close()))
	refused(t, dir, "shop", `belongs to node "hq"`)
	label := filepath.Join(dir, labelName)
	for text, want := range map[string]string{`{"format": 9, "store": []}`: "has format 9", `{"format": 1`: "is damaged"} {
		must(t, os.WriteFile(label, []byte(text), 0o600))
		refused(t, dir, "hq", want)
	}
	must(t, os.Remove(label))
	refused(t, dir, "hq", "has units but no node.json")
}

func TestRestoredUntilCleared(t *testing.T) {
	dir := t.TempDir()
	must(t, Restore(dir, "hq", func(*Dir) error { return nil }))
	for start, want := range []bool{true, true, false} {
		d, err := Open(dir, "hq")
		must(t, err)
		if d.Restored() != want {
			t.Fatalf("at start %d, Restored = %v", start, !want)
		}
		if start == 1 {
			must(t, d.ClearRestored())
		}
		must(t, d.Close())
	}
}
