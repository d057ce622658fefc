package transfer

import (
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
)

// outboxTest stores puts as a node does, dropping a repeated id.
type outboxTest struct {
	OutboxOptions
	t      *testing.T
	mu     sync.Mutex
	ids    []string
	stored []string // name=content

	beforeRead func()
	answer     error // given after storing, as if the confirmation were lost
}

func newOutboxTest(t *testing.T) *outboxTest {
	o := &outboxTest{t: t}
	o.OutboxOptions = OutboxOptions{Outbox: *plan.NewOutbox(t.TempDir()), Queue: "files", Put: o.put, Logger: slog.New(slog.DiscardHandler)}
	o.Settle = 0
	return o
}

func (o *outboxTest) put(_ context.Context, h *message.Header, body io.Reader, done func(error)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if change := o.beforeRead; change != nil {
		o.beforeRead = nil
		change()
	}
	content, err := io.ReadAll(body)
	if err != nil {
		done(err)
		return
	}
	if !slices.Contains(o.ids, h.ID) {
		o.ids, o.stored = append(o.ids, h.ID), append(o.stored, h.Path+"="+string(content))
	}
	done(o.answer)
}

// drop writes a file, always with the same modification time, as cp -p would.
func (o *outboxTest) drop(name, content string) string {
	path := filepath.Join(o.Dir, name)
	noFolderError(o.t, os.MkdirAll(filepath.Dir(path), 0o777))
	noFolderError(o.t, os.WriteFile(path, []byte(content), 0o666))
	noFolderError(o.t, os.Chtimes(path, time.Time{}, time.Unix(1e9, 0)))
	return path
}

// rounds runs an outbox from its start, for a number of scans.
func (o *outboxTest) rounds(n int) *Outbox {
	box := &Outbox{OutboxOptions: o.OutboxOptions}
	for range n {
		_, err := box.round(o.t.Context())
		box.report(err)
	}
	return box
}

func (o *outboxTest) want(stored ...string) {
	o.t.Helper()
	if !slices.Equal(o.stored, stored) {
		o.t.Errorf("stored %q; want %q", o.stored, stored)
	}
}

func TestOutboxSendsWhatIsNotIgnored(t *testing.T) {
	o := newOutboxTest(t)
	ignored := map[string]string{".hidden": "x", "b.tmp": "x", ".git/config": "x"}
	for name, content := range ignored {
		o.drop(name, content)
	}
	o.drop("sub/empty", "")
	noFolderError(t, os.Link(o.drop("a", "1"), filepath.Join(o.Dir, "hard")))
	noFolderError(t, os.Symlink(filepath.Join(o.Dir, ".hidden"), filepath.Join(o.Dir, "link")))
	o.rounds(3)
	o.want("a=1", "hard=1", "sub/empty=")
	wantFolder(t, o.Dir, ignored)
}

func TestOutboxWaitsUntilAFileHasSettled(t *testing.T) {
	o := newOutboxTest(t)
	o.Settle = time.Hour
	o.drop("a", "half")
	o.drop("b", "whole")
	box := o.rounds(2)
	o.want()
	for _, f := range box.files {
		f.since = f.since.Add(-time.Hour)
	}
	o.drop("a", "half, and more")
	_, err := box.round(t.Context())
	noFolderError(t, err)
	o.want("b=whole")
}

func TestOutboxReadySuffix(t *testing.T) {
	o := newOutboxTest(t)
	o.Settle, o.ReadySuffix = time.Hour, ".ok"
	for _, name := range []string{"a", "a.ok", "b", "c.ok"} {
		o.drop(name, "x")
	}
	o.rounds(2)
	o.want("a=x")
	wantFolder(t, o.Dir, map[string]string{"b": "x", "c.ok": "x"})
}

func TestOutboxFinishesARemovalThatAKillCut(t *testing.T) {
	o := newOutboxTest(t)
	o.ReadySuffix = ".ok"
	for _, name := range []string{"a", "b"} {
		info, err := os.Stat(o.drop(name, name+" was sent"))
		noFolderError(t, err)
		token := folder.VersionOf(info).Token()
		o.drop(folder.PartName(markerToken+token), "")
		if name == "b" {
			noFolderError(t, os.Rename(filepath.Join(o.Dir, name), filepath.Join(o.Dir, folder.PartName(sentToken+token))))
		}
	}
	o.rounds(2)
	o.want()
	wantFolder(t, o.Dir, nil)
}

func TestOutboxSendsEachDropOnce(t *testing.T) {
	o := newOutboxTest(t)
	o.drop("a", "1")
	o.answer = fault.New(fault.Internal, "killed")
	if problems := o.rounds(2).Problems(); len(problems) != 1 || !strings.Contains(problems[0].What, `"a": killed`) {
		t.Errorf("problems %+v", problems)
	}
	wantFolder(t, o.Dir, map[string]string{"a": "1"})

	o.answer = nil
	o.Settle = 20 * time.Millisecond // two drops within one tick of the file system's clock could be the same version
	defer OpenOutbox(o.OutboxOptions).Close()
	for range 2 {
		awaitFolder(t, func() bool { return len(folderContents(o.Dir)) == 0 })
		noFolderError(t, os.Rename(o.drop(".new", "1"), filepath.Join(o.Dir, "a")))
	}
	awaitFolder(t, func() bool { return len(folderContents(o.Dir)) == 0 })
	o.mu.Lock()
	defer o.mu.Unlock()
	o.want("a=1", "a=1", "a=1")
}

func TestOutboxNeverSendsABlend(t *testing.T) {
	o := newOutboxTest(t)
	o.drop("a", "first")
	o.beforeRead = func() { o.drop("a", "the second") }
	if problems := o.rounds(4).Problems(); problems != nil {
		t.Errorf("problems %+v", problems)
	}
	o.want("a=the second")
}
