package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/zeebo/blake3"

	"github.com/postroad-mq/postroad/internal/folder"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/plan"
)

// inboxQueue is a queue with one consumer, whose acknowledgements can be made to fail as a kill would.
type inboxQueue struct {
	tb       testing.TB
	spool    string
	mu       sync.Mutex
	records  []message.Record // by tag; nil once settled
	next     int
	credit   int
	left     int
	rejected []string
	loseAcks bool
	lost     int
}

func (q *inboxQueue) add(h message.Header, body string) {
	h.ID, h.Origin, h.Size = fmt.Sprint("id/", len(q.records)), "shop", int64(len(body))
	if h.Path != "" {
		h.Kind = message.File
	}
	if h.Spooled {
		if h.Hash == (message.Hash{}) {
			h.Hash = blake3.Sum256([]byte(body))
		}
		noFolderError(q.tb, os.WriteFile(filepath.Join(q.spool, fmt.Sprint(len(q.records))), []byte(body), 0o600))
		body = ""
	}
	record, err := message.Encode(&h, []byte(body))
	noFolderError(q.tb, err)
	q.records, q.left = append(q.records, record), q.left+1
}

func (q *inboxQueue) addGroup(name string, members ...message.Header) {
	var body []byte
	for _, h := range members {
		h.Size = 1
		body, _ = message.AppendMember(body, &h)
		body = append(body, 'm')
	}
	q.add(message.Header{Kind: message.Group, Name: name, Members: len(members), Spooled: true}, string(body))
}

func (q *inboxQueue) Grant(n int)              { q.credit += n }
func (q *inboxQueue) Hold(...uint64)           {}
func (q *inboxQueue) LeaseTime() time.Duration { return time.Minute }
func (q *inboxQueue) Close()                   { q.next, q.credit = 0, 0 }

func (q *inboxQueue) Open(tag uint64) (io.ReadSeekCloser, error) {
	return os.Open(filepath.Join(q.spool, fmt.Sprint(tag)))
}

func (q *inboxQueue) Next(ctx context.Context) (batch message.Batch, err error) {
	for ; q.next < len(q.records) && q.credit > 0 && ctx.Err() == nil; q.next++ {
		if record := q.records[q.next]; record != nil {
			batch.Deliveries = append(batch.Deliveries, message.Delivery{Tag: uint64(q.next), Entry: message.Entry{Record: record}})
			q.credit--
		}
	}
	if len(batch.Deliveries) == 0 {
		<-ctx.Done()
		return batch, ctx.Err()
	}
	return batch, nil
}

func (q *inboxQueue) Settle(tags []uint64, outcome message.Outcome, reason string, done func(error)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case outcome == message.Release:
	case outcome == message.Ack && q.loseAcks:
		q.lost++
		done(errors.New("killed"))
		return
	case outcome == message.Reject:
		q.rejected = append(q.rejected, reason)
		fallthrough
	default:
		for _, tag := range tags {
			q.records[tag], q.left = nil, q.left-1
		}
	}
	done(nil)
}

func (q *inboxQueue) await(passes func() bool) {
	q.tb.Helper()
	awaitFolder(q.tb, func() bool {
		q.mu.Lock()
		defer q.mu.Unlock()
		return passes()
	})
}

func newInboxTest(tb testing.TB, template string) (*inboxQueue, InboxOptions) {
	q := &inboxQueue{tb: tb, spool: tb.TempDir()}
	return q, InboxOptions{
		Inbox: plan.Inbox{Dir: filepath.Join(tb.TempDir(), "in"), Path: template}, Queue: plan.Address{Queue: "files", Node: "hq"},
		StateDir: tb.TempDir(), Consume: func() (Consumer, error) { return q, nil }, Logger: slog.New(slog.DiscardHandler),
	}
}

func (q *inboxQueue) drain(opts InboxOptions) {
	q.tb.Helper()
	defer OpenInbox(opts).Close()
	q.await(func() bool { return q.left == 0 })
}

func noFolderError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func awaitFolder(tb testing.TB, passes func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(time.Minute); !passes(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatal("the condition never held")
		}
	}
}

// folderContents returns every file below dir, hidden ones too.
func folderContents(dir string) map[string]string {
	files := map[string]string{}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			content, _ := os.ReadFile(path)
			files[filepath.ToSlash(strings.TrimPrefix(path, dir)[1:])] = string(content)
		}
		return nil
	})
	return files
}

func wantFolder(t *testing.T, dir string, want map[string]string) {
	t.Helper()
	if got := folderContents(dir); !maps.Equal(got, want) {
		t.Errorf("the folder holds %q; want %q", got, want)
	}
}

func TestInboxNamesEveryKind(t *testing.T) {
	q, opts := newInboxTest(t, "{origin}/{name}")
	q.add(message.Header{Path: "sub/{id}.txt"}, "inline")
	q.add(message.Header{Path: "sub/{id}.txt", Spooled: true}, "spooled")
	q.add(message.Header{Name: "named"}, "bytes")
	q.add(message.Header{}, "")
	q.addGroup("batch", message.Header{Kind: message.File, Path: "a/b"}, message.Header{})
	q.drain(opts)
	wantFolder(t, opts.Dir, map[string]string{
		"shop/sub/{id}.txt": "inline", "shop/sub/{id}.1.txt": "spooled", "shop/named": "bytes", "shop/id_3": "",
		"shop/batch/a/b": "m", "shop/batch/id_4.2": "m",
	})
	wantFolder(t, opts.StateDir, nil)

	day := time.Date(2026, 3, 4, 12, 0, 0, 0, time.Local)
	if got := inboxName("{date}/{id}-{name}", &message.Header{ID: "7", Path: "a"}, day); got != "2026-03-04/7-a" {
		t.Errorf("got %s", got)
	}
}

func TestInboxRejectsABadMessageAlone(t *testing.T) {
	q, opts := newInboxTest(t, "{name}")
	q.add(message.Header{Path: "first"}, "1")
	q.add(message.Header{Name: "../out"}, "x")
	q.add(message.Header{Path: "first/below-a-file"}, "x")
	q.add(message.Header{Path: "flipped", Spooled: true, Hash: message.Hash{1}}, "x")
	q.addGroup("batch", message.Header{Kind: message.File, Path: "ok"}, message.Header{Kind: message.File, Path: strings.Repeat("x", 256)})
	q.add(message.Header{Path: "last"}, "2")
	q.drain(opts)
	wantFolder(t, filepath.Dir(opts.Dir), map[string]string{"in/first": "1", "in/last": "2"})
	if len(q.rejected) != 4 || !slices.ContainsFunc(q.rejected, func(r string) bool { return strings.Contains(r, "too long") }) {
		t.Errorf("rejected %q", q.rejected)
	}
}

func TestInboxLandsOnceThoughTheFileWasTaken(t *testing.T) {
	q, opts := newInboxTest(t, "{name}")
	q.add(message.Header{Path: "a"}, "1")
	q.loseAcks = true
	in := OpenInbox(opts)
	q.await(func() bool { return q.lost > 0 })
	in.Close()
	noFolderError(t, os.Remove(filepath.Join(opts.Dir, "a")))

	q.loseAcks = false
	q.add(message.Header{Path: "a"}, "2")
	q.drain(opts)
	wantFolder(t, opts.Dir, map[string]string{"a": "2"})
}

func TestInboxRedoesWhatAKillLeftUnnamed(t *testing.T) {
	q, opts := newInboxTest(t, "{name}")
	q.add(message.Header{Path: "a"}, "whole")
	q.loseAcks = true
	in := OpenInbox(opts)
	q.await(func() bool { return q.lost > 0 })
	in.Close()
	// Back to the moment between the journal and the rename, with a half-written part and another inbox's beside it.
	j, err := openJournal(opts.StateDir, in.owner)
	noFolderError(t, err)
	for _, entry := range j.entries {
		noFolderError(t, os.Rename(filepath.Join(opts.Dir, "a"), entry.Part))
	}
	for _, token := range []string{in.owner + "-torn", "other"} {
		noFolderError(t, os.WriteFile(filepath.Join(opts.Dir, folder.PartName(token)), nil, 0o600))
	}

	q.loseAcks = false
	q.drain(opts)
	wantFolder(t, opts.Dir, map[string]string{"a": "whole", folder.PartName("other"): ""})
}

func TestInboxWaitsForItsFolder(t *testing.T) {
	q, opts := newInboxTest(t, "{name}")
	q.add(message.Header{Path: "a"}, "1")
	noFolderError(t, os.WriteFile(opts.Dir, nil, 0o600))
	in := OpenInbox(opts)
	defer in.Close()
	awaitFolder(t, func() bool { return len(in.Problems()) == 1 })
	if p := in.Problems()[0]; !p.Blocked || !strings.Contains(p.What, opts.Dir) {
		t.Errorf("problem %+v", p)
	}
	noFolderError(t, os.Remove(opts.Dir))
	awaitFolder(t, func() bool { return len(in.Problems()) == 0 })
	q.await(func() bool { return q.left == 0 })
	wantFolder(t, opts.Dir, map[string]string{"a": "1"})
}

func BenchmarkInbox(b *testing.B) {
	for name, c := range map[string]struct{ files, size int }{"10000x4KiB": {10_000, 4 << 10}, "1x256MiB": {1, 256 << 20}} {
		b.Run(name, func(b *testing.B) {
			body := strings.Repeat("x", c.size)
			for b.Loop() {
				b.StopTimer()
				q, opts := newInboxTest(b, "{name}")
				for n := range c.files {
					q.add(message.Header{Path: fmt.Sprint(n), ModTime: time.Now(), Spooled: c.size > message.MaxInline}, body)
				}
				b.StartTimer()
				q.drain(opts)
			}
		})
	}
}
