package outbox

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/test/rig"
)

func TestListKeepsTheOldestOfTooMany(t *testing.T) {
	l := fileList{limit: 20}
	l.rebuild(func(found func(string, folder.Version)) {
		for _, n := range rand.New(rand.NewPCG(1, 1)).Perm(1000) {
			found(fmt.Sprint(n), folder.Version{ModNanos: int64(n)})
			if len(l.list) > 25 {
				t.Fatalf("it holds %d files", len(l.list))
			}
		}
	})
	l.list[0].gone, l.list[2].gone = true, true
	l.dropGone(4)
	var names []string
	for _, f := range l.list {
		names = append(names, f.name)
	}
	rig.SameLines(t, names, slices.Concat([]string{"1"}, rig.Numbered("", 20)[3:]))
}

func TestLargeIdleFolderIsScannedOnlyWhenItChanges(t *testing.T) {
	dir := t.TempDir()
	rig.Must(t, os.Chtimes(dir, time.Time{}, time.Unix(1e9, 0)))
	info, err := os.Stat(dir)
	rig.Must(t, err)
	stamps := []stamp{newStamp(dir, info)}
	due := func(backlog bool) bool {
		var s schedule
		s.scanned(time.Now().Add(-time.Second))
		s.stampsAt = time.Time{}
		return s.due(stamps, backlog)
	}
	if due(false) {
		t.Error("a scan is due though nothing has changed")
	}
	rig.Must(t, os.WriteFile(filepath.Join(dir, "new"), nil, 0o600))
	if !due(false) || due(true) {
		t.Error("a new file must cause a scan, unless older ones are ready to go")
	}
}
