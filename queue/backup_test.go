package queue

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/archive"
	"github.com/postroad-mq/postroad/internal/datadir"
	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
)

// interrupted runs during once, in the middle of a backup.
type interrupted struct {
	bytes.Buffer
	during func()
}

func (w *interrupted) Write(p []byte) (int, error) {
	if during := w.during; during != nil {
		w.during = nil
		during()
	}
	return w.Buffer.Write(p)
}

func openDir(t *testing.T, path string) *datadir.Dir {
	dir, err := datadir.Open(path, "hq")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = dir.Close() })
	return dir
}

func TestBackupOfABusyUnitIsOfOneMoment(t *testing.T) {
	dir := openDir(t, t.TempDir())
	r := newRig(t, func(r *rig) { r.dir = dir.UnitDir("default") })
	file, release := r.spooled(message.Header{ID: "file", Priority: 9}, []byte("content"))
	r.must(r.offer(orders, StepPut, file, r.draft(message.Header{Delay: time.Hour}, nil)))
	release()
	r.must(r.fill(orders, 3000, message.Header{}, make([]byte, 1000)))
	r.must(os.MkdirAll(dir.StateDir("inbox"), 0o700))
	r.must(os.WriteFile(filepath.Join(dir.StateDir("inbox"), "journal"), []byte("state"), 0o600))
	out := &interrupted{during: func() {
		r.drain(orders)
		r.put(orders, message.Header{ID: "later"})
	}}
	r.must(Backup(t.Context(), out, dir, []*Unit{r.Unit}))

	path := t.TempDir()
	r.must(Restore(out, &plan.Node{Name: "hq", DataDir: path}))
	restored := openDir(t, path)
	equal(t, "marked as restored", restored.Restored(), true)
	state, err := os.ReadFile(filepath.Join(restored.StateDir("inbox"), "journal"))
	r.must(err)
	equal(t, "state", string(state), "state")
	r = newRig(t, func(r *rig) { r.dir = restored.UnitDir("default") })
	c := r.consume(orders, everything)
	body, err := c.Open(r.take(c, 1)[0].Tag)
	r.must(err)
	content, err := io.ReadAll(body)
	r.must(errors.Join(err, body.Close()))
	equal(t, "content", string(content), "content")
	equal(t, "due", len(r.drain(orders)), 3000)
	c.Close()
	r.advance(2 * time.Hour)
	equal(t, "left", len(r.drain(orders)), 2)
}

func TestRestoreRefuses(t *testing.T) {
	dir := openDir(t, t.TempDir())
	r := newRig(t, func(r *rig) { r.dir = dir.UnitDir("default") })
	r.put(orders, message.Header{ID: "a"})
	var out bytes.Buffer
	equal(t, "a backup without a unit", fault.CodeOf(Backup(t.Context(), &out, dir, nil)), fault.Damaged)
	r.must(Backup(t.Context(), &out, dir, []*Unit{r.Unit}))
	good, flipped := out.Bytes(), bytes.Clone(out.Bytes())
	flipped[len(flipped)-20] ^= 1
	made := func(frames ...string) []byte {
		var b bytes.Buffer
		w := archive.NewWriter(&b)
		for _, frame := range frames {
			r.must(w.Write(frame[0], []byte(frame[1:])))
		}
		r.must(w.Close())
		return b.Bytes()
	}
	path := t.TempDir()
	for want, input := range map[string][]byte{
		"cut short":             good[:len(good)-9],
		"is damaged":            flipped,
		"not an archive":        []byte("hello"),
		"has format 9":          made("N\x09hq"),
		`is of node "shop"`:     made("N\x01shop"),
		"invalid unit name":     made("N\x01hq", "U../up"),
		`the file "state/../x"`: made("N\x01hq", "Fstate/../x"),
		`the file "node.json"`:  made("N\x01hq", "Fnode.json"),
	} {
		if err := Restore(bytes.NewReader(input), &plan.Node{Name: "hq", DataDir: path}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Restore = %v, want %q", err, want)
		}
	}
	r.must(Restore(bytes.NewReader(good), &plan.Node{Name: "hq", DataDir: path}))
	if err := Restore(bytes.NewReader(good), &plan.Node{Name: "hq", DataDir: path}); err == nil || !strings.Contains(err.Error(), "not empty") {
		t.Fatalf("a second Restore = %v", err)
	}
}
